import { readdirSync } from 'node:fs';
import { constants } from 'node:os';
import { kernelRoots, procPath, readProcFile, readProcLink } from '../../../linux/kernel-file.js';
import { readProcessStat } from '../../../linux/process-stat.js';

export interface Process {
  readonly pid: number;
  readonly parent: number;
  readonly name: string;
  /** Tells it from an earlier process with the same id. */
  readonly identity: string;
  readonly isRunning: boolean;
  readonly isWaitingForDisk: boolean;
  readonly ignoresSigusr2: boolean;
}

/** Null if it has ended. */
export function readProcess(pid: number): Process | null {
  const stat = readProcessStat(pid);
  if (!stat || stat.state === 'Z') return null;
  const { name, parent, state, startTicks, ignoredSignals } = stat;
  return {
    pid,
    name,
    parent,
    identity: `${pid} ${startTicks}`,
    ignoresSigusr2: (ignoredSignals & (1 << (constants.signals.SIGUSR2 - 1))) !== 0,
    isRunning: state === 'R',
    isWaitingForDisk: state === 'D',
  };
}

export function readProcesses(pids: readonly number[]): Map<number, Process> {
  return new Map(pids.flatMap((pid) => readProcess(pid) ?? []).map((process) => [process.pid, process]));
}

export function allPids(): number[] {
  return readdirSync(kernelRoots.proc).map(Number).filter(Number.isInteger);
}

/** Its parent, its parent's parent and so on, as far as `table` has them. */
export function ancestorsOf({ parent }: Process, table: ReadonlyMap<number, Process>): Process[] {
  const ancestors: Process[] = [];
  for (let next = table.get(parent); next && !ancestors.includes(next); next = table.get(next.parent))
    ancestors.push(next);
  return ancestors;
}

export function titleOf(pid: number): string {
  return readProcFile(`${pid}/cmdline`).replaceAll('\0', ' ').trimEnd();
}

/** The inodes of its sockets. Empty if it has ended or is another user's. */
export function socketsOf(pid: number): number[] {
  try {
    const links = readdirSync(procPath(`${pid}/fd`)).map((fd) => readProcLink(`${pid}/fd/${fd}`));
    return links.flatMap((link) => /^socket:\[(\d+)\]$/.exec(link)?.[1] ?? []).map(Number);
  } catch {
    return [];
  }
}
