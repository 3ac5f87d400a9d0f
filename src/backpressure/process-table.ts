import { readdirSync, readlinkSync } from 'node:fs';
import { constants } from 'node:os';
import { readKernelFile } from '../io/kernel-file.js';
import { readProcessStat } from '../io/process-stat.js';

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
export function readProcess(pid: number, procfs: string): Process | null {
  const stat = readProcessStat(pid, procfs);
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

export function readProcesses(pids: readonly number[], procfs: string): Map<number, Process> {
  return new Map(pids.flatMap((pid) => readProcess(pid, procfs) ?? []).map((process) => [process.pid, process]));
}

export function allPids(procfs: string): number[] {
  return readdirSync(procfs).map(Number).filter(Number.isInteger);
}

/** Its parent, its parent's parent and so on, as far as `table` has them. */
export function ancestorsOf({ parent }: Process, table: ReadonlyMap<number, Process>): Process[] {
  const ancestors: Process[] = [];
  for (let next = table.get(parent); next && !ancestors.includes(next); next = table.get(next.parent))
    ancestors.push(next);
  return ancestors;
}

export function titleOf(pid: number, procfs: string): string {
  return readKernelFile(`${procfs}/${pid}/cmdline`).replaceAll('\0', ' ').trimEnd();
}

/** Null if it has ended or is another user's. */
function linkOf(pid: number, name: string, procfs: string): string | null {
  try {
    return readlinkSync(`${procfs}/${pid}/${name}`);
  } catch {
    return null;
  }
}

/** The inodes of its sockets. Empty if it has ended or is another user's. */
export function socketsOf(pid: number, procfs: string): number[] {
  try {
    const links = readdirSync(`${procfs}/${pid}/fd`).map((fd) => linkOf(pid, `fd/${fd}`, procfs) ?? '');
    return links.flatMap((link) => /^socket:\[(\d+)\]$/.exec(link)?.[1] ?? []).map(Number);
  } catch {
    return [];
  }
}
