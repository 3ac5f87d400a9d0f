import { join, relative } from 'node:path';
import { readKernelFile } from '../io/kernel-file.js';
import { listMounts } from '../io/mounts.js';
import { isWithin } from '../io/path-bytes.js';

export interface Cgroup {
  /** Its place in the hierarchy, such as `/system.slice/cron.service`. */
  readonly path: string;
  /** Where its files are. */
  readonly directory: string;
  /** Where the hierarchy is mounted. */
  readonly mountPoint: string;
}

/** A process's cgroup v2. Null where v1 has the controllers, or where that part of the hierarchy is not mounted. */
export function findCgroup(pid: number | 'self' = 'self', procfs = '/proc'): Cgroup | null {
  const memberships = readKernelFile(join(procfs, `${pid}/cgroup`));
  const path = /^0::(.*)$/m.exec(memberships)?.[1];
  // The hybrid layout has a v2 hierarchy too, but one that can limit nothing.
  if (path === undefined || /^\d+:([^:]*,)?(memory|blkio)[,:]/m.test(memberships)) return null;
  if (path.split('/').includes('..')) return null;
  const mount = listMounts(procfs).findLast(({ type, root }) => type === 'cgroup2' && isWithin(path, root));
  return mount ? { path, directory: join(mount.point, relative(mount.root, path)), mountPoint: mount.point } : null;
}

/** The numbers in `io.max`, `io.stat` or `io.cost.qos`, by `MAJOR:MINOR` and key. Words such as `max` are left out. */
export function parseDeviceTable(text: string): Map<string, Readonly<Record<string, number>>> {
  const table = new Map<string, Record<string, number>>();
  for (const [, device = '', rest = ''] of text.matchAll(/^(\d+:\d+) (.*)$/gm)) {
    const pairs = [...rest.matchAll(/(\S+)=(\d+(?:\.\d+)?)(?= |$)/g)];
    table.set(device, Object.fromEntries(pairs.map(([, key, value]) => [key, Number(value)])));
  }
  return table;
}

const SAMPLE_INTERVAL_MS = 100;

export interface MemoryPeak {
  readonly bytes: number;
  readonly from: 'memory.peak' | 'memory.current';
}

/** Watches a cgroup's memory until the returned function is called. That gives null without a memory controller. */
export function watchMemoryPeak(directory: string): () => MemoryPeak | null {
  // Linux has memory.peak since 5.19.
  const from = readKernelFile(join(directory, 'memory.peak')) === '' ? 'memory.current' : 'memory.peak';
  let bytes = 0;
  const sample = (): void => {
    bytes = Math.max(bytes, Number(readKernelFile(join(directory, from))));
  };
  sample();
  const timer = from === 'memory.current' ? setInterval(sample, SAMPLE_INTERVAL_MS).unref() : undefined;
  return () => {
    clearInterval(timer);
    sample();
    return bytes > 0 ? { bytes, from } : null;
  };
}
