import { writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { hasCode } from '../errors.js';
import { readKernelFile } from '../io/kernel-file.js';
import { isWithin } from '../io/path-bytes.js';
import { readProcessStat } from '../io/process-stat.js';
import { findCgroup } from './cgroup.js';

/**
 * Whether a thread of ours in the idle class gives way at once to `rival`, a process id. Recent kernels compare classes
 * only within one scheduling group. Across groups they still place a waking process on a CPU that runs an idle-class
 * thread, where it then waits for the next tick, so the class does more harm than none.
 */
export function idleClassGivesWay(rival: number | null, procfs = '/proc'): boolean {
  const ours = cpuGroupOf('self', procfs);
  if (ours.isIdle) return true;
  // Outside any CPU cgroup, each session can be a group. Every PostgreSQL process starts its own.
  if (ours.path === '/') return readKernelFile(join(procfs, 'sys/kernel/sched_autogroup_enabled')) !== '1';
  return rival !== null && isWithin(cpuGroupOf(rival, procfs).path, ours.path);
}

/**
 * Sets the weight of this process's session among the others, if it leads that session, as under cron or systemd. False
 * if it must be tried again: the kernel takes ten such changes a second from all unprivileged users together.
 */
export function setOwnSessionNice(nice: number): boolean {
  try {
    if (readProcessStat('self')?.session === process.pid)
      writeFileSync('/proc/self/autogroup', String(nice), { flag: 'r+' });
    return true;
  } catch (error) {
    return !hasCode(error, 'EAGAIN');
  }
}

/** The innermost cgroup of a process that the CPU controller counts. */
function cpuGroupOf(pid: number | 'self', procfs: string): { path: string; isIdle: boolean } {
  const inV1 = /^\d+:(?:[^:]*,)?cpu(?:,[^:]*)?:(.*)$/m.exec(readKernelFile(join(procfs, `${pid}/cgroup`)))?.[1];
  const cgroup = findCgroup(pid, procfs);
  if (inV1 !== undefined || !cgroup) return { path: inV1 ?? '/', isIdle: false };
  for (let { path, directory } = cgroup; path !== '/'; path = dirname(path), directory = dirname(directory)) {
    const read = (name: string): string => readKernelFile(join(directory, name));
    if (read('cpu.weight') !== '') return { path, isIdle: read('cpu.idle') === '1' };
  }
  return { path: '/', isIdle: false };
}
