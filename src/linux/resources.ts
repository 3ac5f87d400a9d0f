import { availableParallelism, totalmem } from 'node:os';
import { basename, dirname, join, relative } from 'node:path';
import { isWithin } from '../common/paths.js';
import { readKernelFile, readProcFile } from './kernel-file.js';
import { listMounts } from './mounts.js';

/** How the name of the systemd scope that `--confine` makes begins. */
export const OWN_SCOPE_PREFIX = 'direct-backup-confined-';

/** Counted before pacing can keep the process to fewer for a while. */
const ALLOWED_CPUS = availableParallelism();

/** How many CPUs this process can keep busy, given its affinity and its cgroups' quotas. */
export function usableVcpus(): number {
  const quotas = cgroupDirectories('cpu').map((directory) => {
    const read = (name: string): string => readKernelFile(join(directory, name));
    const [quota, period] = (read('cpu.max') || `${read('cpu.cfs_quota_us')} ${read('cpu.cfs_period_us')}`).split(' ');
    return Math.ceil(Number(quota) / Number(period));
  });
  return lowestLimit([ALLOWED_CPUS, ...quotas]);
}

/** The machine's memory, or less where a cgroup would throttle or kill this process sooner. */
export function usableMemoryBytes(): number {
  // Our own scope's limit follows from the budget, so the budget must not follow from it.
  const imposed = cgroupDirectories('memory').filter((path) => !basename(path).startsWith(OWN_SCOPE_PREFIX));
  const limits = imposed.flatMap((directory) =>
    ['memory.max', 'memory.high', 'memory.limit_in_bytes'].map((name) => Number(readKernelFile(join(directory, name)))),
  );
  return lowestLimit([totalmem(), ...limits]);
}

// "No limit" is spelled `max`, `-1` or a missing file; none of them is a positive number.
function lowestLimit(limits: readonly number[]): number {
  return Math.min(...limits.filter((limit) => limit > 0));
}

/** This process's cgroup and its ancestors, in v2 and in the v1 hierarchy of `controller`. A limit on any applies. */
function cgroupDirectories(controller: string): string[] {
  const mounts = listMounts();
  const directories: string[] = [];
  const memberships = readProcFile('self/cgroup').matchAll(/^\d+:([^:]*):(.*)$/gm);
  for (const [, controllers = '', group = ''] of memberships) {
    if (controllers !== '' && !controllers.split(',').includes(controller)) continue;
    const mount = mounts.findLast(({ type, options }) =>
      controllers === '' ? type === 'cgroup2' : type === 'cgroup' && options.includes(controller),
    );
    if (!mount) continue;
    // A container often has only its own part of the tree mounted.
    let directory = isWithin(group, mount.root) ? join(mount.point, relative(mount.root, group)) : mount.point;
    for (; directory !== mount.point && directory !== '/'; directory = dirname(directory)) directories.push(directory);
    directories.push(mount.point);
  }
  return directories;
}

/** How much more this process may map under `ulimit -v`. Infinite without that limit. */
export function spareAddressBytes(): number {
  const limitBytes = /^Max address space\s+(\d+)/m.exec(readProcFile('self/limits'))?.[1];
  if (limitBytes === undefined) return Number.POSITIVE_INFINITY;
  const mappedKib = /^VmSize:\s+(\d+)/m.exec(readProcFile('self/status'))?.[1];
  return Number(limitBytes) - Number(mappedKib ?? 0) * 1024;
}
