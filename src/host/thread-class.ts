// On Linux a scheduling class, a nice value and a set of CPUs belong to one thread, and pass with its name to the threads
// that it starts.

import { readdirSync, writeFileSync } from 'node:fs';
import { addon } from '../io/addon.js';
import { readKernelFile } from '../io/kernel-file.js';
import { readProcessStat } from '../io/process-stat.js';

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
    writeFileSync('/proc/thread-self/comm', name);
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
  const limit = /^Max nice priority\s+(\w+)/m.exec(readKernelFile('/proc/self/limits'))?.[1];
  if (limit === 'unlimited' || Number(limit) >= 20 - nice) return true;
  const capabilities = /^CapEff:\s*([\da-f]+)/m.exec(readKernelFile('/proc/self/status'))?.[1] ?? '0';
  // In a user namespace the capability is shown, and does not count.
  const isHostUser = /^0\s+0\s+4294967295$/.test(readKernelFile('/proc/self/uid_map'));
  return isHostUser && (BigInt(`0x${capabilities}`) & CAP_SYS_NICE) !== 0n;
}

function threadIds(): number[] {
  try {
    return readdirSync('/proc/self/task').map(Number);
  } catch {
    return [];
  }
}
