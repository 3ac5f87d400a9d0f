import { once } from 'node:events';
import { type AddressInfo, connect, createServer } from 'node:net';

/** How much of something was seen, and when. */
export type Tally = { atMs: number; amount: number }[];

export interface Traffic {
  sent: Tally;
  received: Tally;
  /** Requests for an object's bytes. */
  gets: Tally;
}

/** Counts what passes between a client and a plain HTTP server on this machine. */
export async function watchTraffic(serverPort: number): Promise<Traffic & { port: number; close(): void }> {
  const traffic: Traffic = { sent: [], received: [], gets: [] };
  const note = (tally: Tally, amount: number): unknown => tally.push({ atMs: performance.now(), amount });
  const proxy = createServer({ noDelay: true }, (client) => {
    const server = connect({ host: '127.0.0.1', port: serverPort, noDelay: true });
    client.pipe(server).pipe(client);
    client.on('error', () => server.destroy());
    server.on('error', () => client.destroy());
    client.on('data', (chunk) => {
      note(traffic.sent, chunk.length);
      if (/^GET \S*x-id=GetObject/.test(chunk.toString('latin1', 0, 1024))) note(traffic.gets, 1);
    });
    server.on('data', (chunk) => note(traffic.received, chunk.length));
  });
  await once(proxy.listen(0, '127.0.0.1'), 'listening');
  return { ...traffic, port: (proxy.address() as AddressInfo).port, close: () => void proxy.close() };
}

/** The slope of the running total by least squares, which does not depend on where a burst falls against the ends. */
export function ratePerSecond(tally: Tally): number {
  const meanMs = tally.reduce((sum, { atMs }) => sum + atMs, 0) / tally.length;
  let [total, covariance, variance] = [0, 0, 0];
  for (const { atMs, amount } of tally) {
    total += amount;
    covariance += (atMs - meanMs) * total;
    variance += (atMs - meanMs) ** 2;
  }
  return (1000 * covariance) / variance;
}

/** The most in any one second. */
export function busiestSecond(tally: Tally): number {
  let [first, inWindow, most] = [0, 0, 0];
  for (const { atMs, amount } of tally) {
    inWindow += amount;
    for (let old = tally[first]; old && old.atMs <= atMs - 1000; old = tally[++first]) inWindow -= old.amount;
    most = Math.max(most, inWindow);
  }
  return most;
}
