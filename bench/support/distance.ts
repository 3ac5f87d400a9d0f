// Makes a server on this machine seem far away. It passes bytes on without reading them, so it costs little and works
// under TLS. A reply is whatever the server sends first after the client has sent, so a handshake is delayed too.
import { once } from 'node:events';
import { type AddressInfo, connect, createServer, type Socket } from 'node:net';
import { pipeline } from 'node:stream/promises';
import { setTimeout as sleep } from 'node:timers/promises';

const FIRST_BYTE_MS = 40;
const BYTES_PER_MS = 60_000;
const SLOW = { oneIn: 100, ms: 2000 };
/** Timers are too coarse to wait for less. */
const BURST_MS = 5;

export const DISTANCE = `${FIRST_BYTE_MS} ms to the first byte and ${BYTES_PER_MS / 1000} MB/s a connection`;

export interface Distance {
  readonly port: number;
  /** Whether one reply in a hundred takes 2 s. */
  hasSlowTail: boolean;
  /** By the server. */
  bytesSent: number;
  close(): void;
}

export async function putAtDistance(serverPort: number): Promise<Distance> {
  let replies = 0;
  const delayMs = (): number =>
    distance.hasSlowTail && ++replies % SLOW.oneIn === SLOW.oneIn / 2 ? SLOW.ms : FIRST_BYTE_MS;
  const sockets = new Set<Socket>();
  const proxy = createServer({ noDelay: true, allowHalfOpen: true }, (client) => {
    const server = connect({ host: '127.0.0.1', port: serverPort, noDelay: true });
    let askedAtMs: number | null = null;
    const up = relay(client, server, () => {
      askedAtMs = performance.now();
      return 0;
    });
    const down = relay(server, client, (bytes) => {
      distance.bytesSent += bytes;
      const dueMs = askedAtMs === null ? 0 : askedAtMs + delayMs();
      askedAtMs = null;
      return dueMs;
    });
    sockets.add(client.once('close', () => sockets.delete(client)));
    Promise.all([up, down]).catch(() => [client.destroy(), server.destroy()]);
  });
  await once(proxy.listen(0, '127.0.0.1'), 'listening');
  const distance: Distance = {
    port: (proxy.address() as AddressInfo).port,
    hasSlowTail: false,
    bytesSent: 0,
    close() {
      proxy.close();
      for (const socket of sockets) socket.destroy();
    },
  };
  return distance;
}

/** `notBeforeMs` is asked as each chunk arrives. */
function relay(from: Socket, to: Socket, notBeforeMs: (bytes: number) => number): Promise<void> {
  async function* paced(): AsyncGenerator<Buffer> {
    let freeAtMs = 0;
    for await (const chunk of from.iterator({ destroyOnReturn: false })) {
      const [nowMs, dueMs] = [performance.now(), notBeforeMs(chunk.length)];
      freeAtMs = Math.max(freeAtMs, nowMs - BURST_MS, dueMs) + chunk.length / BYTES_PER_MS;
      if (dueMs > nowMs || freeAtMs > nowMs + BURST_MS) await sleep(freeAtMs - nowMs);
      yield chunk;
    }
  }
  return pipeline(paced, to);
}
