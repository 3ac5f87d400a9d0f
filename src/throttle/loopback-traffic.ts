// What this process, on any of its threads, exchanges with object stores on its own host. The kernel's count for the
// loopback device would take in the database's clients too.
import type { Socket } from 'node:net';
import { getEnvironmentData, setEnvironmentData } from 'node:worker_threads';

const KEY = 'direct-backup loopback bytes';
const LOOPBACK_ADDRESS = /^(::ffff:)?127\./;

const SLOTS = { sent: 0, received: 1 };

const totals =
  (getEnvironmentData(KEY) as BigInt64Array | undefined) ??
  new BigInt64Array(new SharedArrayBuffer(2 * BigInt64Array.BYTES_PER_ELEMENT));
// Every thread that starts from here on inherits it.
setEnvironmentData(KEY, totals);

export function loopbackBytes(direction: keyof typeof SLOTS): number {
  return Number(Atomics.load(totals, SLOTS[direction]));
}

/** Counts `bytes` if the other end of `socket` is on this host. */
export function noteTraffic(socket: Socket | null | undefined, direction: keyof typeof SLOTS, bytes: number): void {
  const peer = socket?.remoteAddress;
  if (peer && (peer === socket.localAddress || LOOPBACK_ADDRESS.test(peer)))
    Atomics.add(totals, SLOTS[direction], BigInt(bytes));
}
