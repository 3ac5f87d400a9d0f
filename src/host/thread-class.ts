// On Linux a scheduling class and a nice value belong to one thread, and pass with its name to those that it starts.
import { readdirSync, writeFileSync } from 'node:fs';
import { getPriority, setPriority } from 'node:os';
import { addon } from '../io/addon.js';
import { readKernelFile } from '../io/kernel-file.js';

/**
 * An `idle` thread gives way the moment another wakes, and gets next to nothing of a busy CPU. A `low` one never
 * interrupts another, but keeps a third of a normal share.
 */
export type ThreadClass = 'idle' | 'low';

export interface Thread {
  readonly id: number;
  readonly name: string;
  readonly isIdleClass: boolean;
}

/** SCHED_BATCH and SCHED_IDLE. */
const POLICIES = { low: 3, idle: 5 } as const;
/** In /proc/PID/stat, counted from the one after the name. */
const POLICY_FIELD = 38;
const LOW_NICE = 5;
const CAP_SYS_NICE = 1n << 23n;

/** The threads of this process. */
export function listThreads(): Thread[] {
  return threadIds().flatMap((id) => {
    const [, name, rest] = /^\d+ \((.*)\) (.*)$/s.exec(readKernelFile(`/proc/self/task/${id}/stat`)) ?? [];
    if (name === undefined || rest === undefined) return [];
    return { id, name, isIdleClass: Number(rest.split(' ')[POLICY_FIELD]) === POLICIES.idle };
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

/** False if the kernel refuses, or the thread has ended. */
export function setThreadClass(id: number, wanted: ThreadClass): boolean {
  try {
    if (getPriority(id) < LOW_NICE) setPriority(id, LOW_NICE);
  } catch {
    return false;
  }
  return addon<{ setThreadPolicy(id: number, policy: number): number }>().setThreadPolicy(id, POLICIES[wanted]) === 0;
}

/** Anyone may enter the idle class. To leave it takes CAP_SYS_NICE, or a limit such as systemd's LimitNICE. */
export function canLeaveIdleClass(): boolean {
  const limit = /^Max nice priority\s+(\w+)/m.exec(readKernelFile('/proc/self/limits'))?.[1];
  if (limit === 'unlimited' || Number(limit) >= 20 - LOW_NICE) return true;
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
