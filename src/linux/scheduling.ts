// How our threads share the CPUs with the database. On Linux a scheduling class, a nice value and a set of CPUs belong
// to one thread, and pass with its name to the threads that it starts.

import { readdirSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { addon } from '../common/addon.js';
import { hasCode } from '../common/errors.js';
import { isWithin } from '../common/paths.js';
import { findCgroup } from './cgroups/cgroup.js';
import { procPath, readKernelFile, readProcFile, readProcLink } from './kernel-file.js';
import { readProcessStat } from './process-stat.js';

/** A `batch` thread never interrupts another when it wakes. An `idle` one also gives way the moment another does. */
export type ThreadClass = 'batch' | 'idle';

export interface Thread {
  readonly id: number;
  readonly name: string;
  readonly nice: number;
}

interface Calls {
  setThreadPolicy(id: number, policy: number, nice: number, sliceNs: number): number;
  setThreadCpus(id: number, mask: Uint8Array): number;
}

/** SCHED_BATCH and SCHED_IDLE. */
const POLICIES = { batch: 3, idle: 5 } as const;
/** The shortest. A thread is safe from being preempted for this long; before Linux 6.12 it has no effect. */
const BRIEF_SLICE_NS = 100_000;
const CAP_SYS_NICE = 1n << 23n;

/** The threads of this process. */
export function listThreads(): Thread[] {
  return threadIds().flatMap((id) => {
    const stat = readProcessStat(`self/task/${id}`);
    return stat ? { id, name: stat.name, nice: stat.nice } : [];
  });
}

/** Names the calling thread. The kernel keeps 15 bytes. */
export function nameThisThread(name: string): void {
  try {
    writeFileSync(procPath('thread-self/comm'), name);
  } catch {
    // Without /proc nothing lists threads either.
  }
}

/** `isBrief` lets others in sooner, and costs throughput. Does nothing if the kernel refuses, or the thread has ended. */
export function setThreadClass(id: number, wanted: ThreadClass, nice: number, isBrief: boolean): void {
  // Only the batch class takes a nice value and a slice, and the idle class keeps them.
  for (const policy of new Set([POLICIES.batch, POLICIES[wanted]]))
    addon<Calls>().setThreadPolicy(id, policy, nice, isBrief ? BRIEF_SLICE_NS : 0);
}

/** Does nothing if the kernel refuses. */
export function setThreadCpus(id: number, cpus: readonly number[]): void {
  const mask = new Uint8Array((Math.max(...cpus) >> 3) + 1);
  for (const cpu of cpus) mask[cpu >> 3] = (mask[cpu >> 3] as number) | (1 << (cpu & 7));
  addon<Calls>().setThreadCpus(id, mask);
}

/** Anyone may lower a priority. To raise it again to `nice` takes CAP_SYS_NICE, or a limit such as systemd's LimitNICE. */
export function canReturnTo(nice: number): boolean {
  const limit = /^Max nice priority\s+(\w+)/m.exec(readProcFile('self/limits'))?.[1];
  if (limit === 'unlimited' || Number(limit) >= 20 - nice) return true;
  const capabilities = /^CapEff:\s*([\da-f]+)/m.exec(readProcFile('self/status'))?.[1] ?? '0';
  // In a user namespace the capability is shown, and does not count.
  const isHostUser = /^0\s+0\s+4294967295$/.test(readProcFile('self/uid_map'));
  return isHostUser && (BigInt(`0x${capabilities}`) & CAP_SYS_NICE) !== 0n;
}

function threadIds(): number[] {
  try {
    return readdirSync(procPath('self/task')).map(Number);
  } catch {
    return [];
  }
}

/** Any cgroup namespace but the host's, whose number is fixed. */
const NESTED_CGROUPS = /^cgroup:\[(?!4026531835\])/;

/**
 * Whether a thread of ours in the idle class gives way at once to `rival`, a process id. Recent kernels compare classes
 * only within one scheduling group. Across groups they still place a waking process on a CPU that runs an idle-class
 * thread, where it then waits for the next tick, so the class does more harm than none.
 */
export function idleClassGivesWay(rival: number | null): boolean {
  const ours = cpuGroupOf('self');
  if (ours.isIdle) return true;
  // A container sees its own group as the root, and those of other containers as above that.
  if (ours.path === '/' && NESTED_CGROUPS.test(readProcLink('self/ns/cgroup')))
    return rival !== null && !cpuGroupOf(rival).path.startsWith('/..');
  // Outside any CPU cgroup, each session can be a group. Every PostgreSQL process starts its own.
  if (ours.path === '/') return readProcFile('sys/kernel/sched_autogroup_enabled') !== '1';
  return rival !== null && isWithin(cpuGroupOf(rival).path, ours.path);
}

/**
 * Sets the weight of this process's session among the others, if it leads that session, as under cron or systemd. False
 * if it must be tried again: the kernel takes ten such changes a second from all unprivileged users together.
 */
export function setOwnSessionNice(nice: number): boolean {
  try {
    if (readProcessStat('self')?.session === process.pid)
      writeFileSync(procPath('self/autogroup'), String(nice), { flag: 'r+' });
    return true;
  } catch (error) {
    return !hasCode(error, 'EAGAIN');
  }
}

/** The innermost cgroup of a process that the CPU controller counts. */
function cpuGroupOf(pid: number | 'self'): { path: string; isIdle: boolean } {
  const inV1 = /^\d+:(?:[^:]*,)?cpu(?:,[^:]*)?:(.*)$/m.exec(readProcFile(`${pid}/cgroup`))?.[1];
  const cgroup = findCgroup(pid);
  if (inV1 !== undefined || !cgroup) return { path: inV1 ?? '/', isIdle: false };
  for (let { path, directory } = cgroup; path !== '/'; path = dirname(path), directory = dirname(directory)) {
    const read = (name: string): string => readKernelFile(join(directory, name));
    if (read('cpu.weight') !== '') return { path, isIdle: read('cpu.idle') === '1' };
  }
  return { path: '/', isIdle: false };
}

// A query that wakes on a CPU that we are using can wait there until the next tick, up to 10 ms. So while a thread is
// being paced, it offers the CPU between the steps of its work, which are a fraction of a millisecond each.

let isGivingWay = false;

/** For the calling thread. */
export function setCourteous(value: boolean): void {
  isGivingWay = value;
}

export function giveWay(): void {
  if (isGivingWay) addon<{ yieldCpu(): void }>().yieldCpu();
}
