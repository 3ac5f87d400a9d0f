// A commit waits behind whatever the disk has been given, so on a disk that queries use, our writes are cut short. That
// holds for every thread of the process, since any of them may be the one that writes a pack.
import { fstatSync } from 'node:fs';
import { getEnvironmentData, setEnvironmentData } from 'node:worker_threads';

const KEY = 'direct-backup short writes';
const DEVICES_MAX = 64;

/** The longest write, and then the file systems that it is for. */
const memory =
  (getEnvironmentData(KEY) as Float64Array | undefined) ??
  new Float64Array(new SharedArrayBuffer((1 + DEVICES_MAX) * Float64Array.BYTES_PER_ELEMENT));
// Every thread that starts from here on inherits it.
setEnvironmentData(KEY, memory);

const wishes = new Map<object, readonly number[]>();

/** Replaces what `job` asked for before. `devices` are as `stat` gives them. */
export function shortenWrites(job: object, devices: readonly number[], bytes: number): void {
  if (devices.length > 0) wishes.set(job, devices);
  else if (!wishes.delete(job)) return;
  const all = [...new Set([...wishes.values()].flat())].slice(0, DEVICES_MAX);
  memory.set(all, 1);
  memory.fill(0, 1 + all.length);
  if (devices.length > 0) memory[0] = bytes;
}

export function writeBytesMax(fd: number): number {
  return memory[1] && memory.includes(fstatSync(fd).dev, 1) ? (memory[0] as number) : Number.POSITIVE_INFINITY;
}
