import { join, relative } from 'node:path';
import { isWithin } from '../../common/paths.js';
import { readKernelFile, readProcFile } from '../kernel-file.js';
import { listMounts } from '../mounts.js';

export interface Cgroup {
  /** Its place in the hierarchy, such as `/system.slice/cron.service`. */
  readonly path: string;
  /** Where its files are. */
  readonly directory: string;
  /** Where the hierarchy is mounted. */
  readonly mountPoint: string;
}

/** A process's cgroup v2. Null where v1 has the controllers, or where that part of the hierarchy is not mounted. */
export function findCgroup(pid: number | 'self' = 'self'): Cgroup | null {
  const memberships = readProcFile(`${pid}/cgroup`);
  const path = /^0::(.*)$/m.exec(memberships)?.[1];
  // The hybrid layout has a v2 hierarchy too, but one that can limit nothing.
  if (path === undefined || /^\d+:([^:]*,)?(memory|blkio)[,:]/m.test(memberships)) return null;
  if (path.split('/').includes('..')) return null;
  const mount = listMounts().findLast(({ type, root }) => type === 'cgroup2' && isWithin(path, root));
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

/** Those that the cgroup in `directory` has been given. */
export function controllersOf(directory: string): string[] {
  return readKernelFile(join(directory, 'cgroup.controllers')).split(' ');
}

/** Whether the kernel's I/O cost model, which makes weights count under any scheduler, is on for this device. */
export function hasIoCost({ mountPoint }: Cgroup, deviceNumber: string): boolean {
  return parseDeviceTable(readKernelFile(join(mountPoint, 'io.cost.qos'))).get(deviceNumber)?.enable === 1;
}
