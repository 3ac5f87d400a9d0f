import { hasCode } from '../common/errors.js';
import { readProcFile } from './kernel-file.js';

/** As proc_pid_stat(5) numbers them. */
const FIELDS = { state: 3, parent: 4, session: 6, nice: 19, startTicks: 22, ignoredSignals: 33 };
/** The name, in brackets, may hold anything, so it ends at the last of them. */
const LINE = /^(\d+) \((.*)\) (.*)$/s;

/** USER_HZ, which is the same on every architecture that Node runs on. */
export const TICKS_PER_SECOND = 100;

export interface ProcessStat {
  /** In the PID namespace that this /proc was mounted for. */
  readonly pid: number;
  readonly name: string;
  /** `R` is running, `D` waiting for a disk, and `Z` dead until its parent asks after it. */
  readonly state: string;
  readonly parent: number;
  readonly session: number;
  readonly nice: number;
  /** Since boot. It tells a process from an earlier one with the same id. */
  readonly startTicks: string;
  /** Signal N is bit N - 1. */
  readonly ignoredSignals: number;
}

/** Of a process or, as `self/task/ID`, a thread. Null if it has ended or is hidden. */
export function readProcessStat(id: number | string): ProcessStat | null {
  const [, pid, name = '', rest = ''] = LINE.exec(readProcFile(`${id}/stat`)) ?? [];
  const words = rest.split(' ');
  const field = (which: keyof typeof FIELDS): string => words[FIELDS[which] - FIELDS.state] ?? '';
  if (field('startTicks') === '') return null;
  return {
    pid: Number(pid),
    name,
    state: field('state'),
    parent: Number(field('parent')),
    session: Number(field('session')),
    nice: Number(field('nice')),
    startTicks: field('startTicks'),
    ignoredSignals: Number(field('ignoredSignals')),
  };
}

/** The real user id. Null if the process has ended or is hidden. */
export function userOf(pid: number): number | null {
  const uid = /^Uid:\s+(\d+)/m.exec(readProcFile(`${pid}/status`))?.[1];
  return uid === undefined ? null : Number(uid);
}

/** True also for a zombie, and for a process that /proc hides. */
export function processExists(pid: number): boolean {
  try {
    return process.kill(pid, 0);
  } catch (error) {
    return !hasCode(error, 'ESRCH');
  }
}
