import { readdirSync, readlinkSync } from 'node:fs';
import { readKernelFile } from '../io/kernel-file.js';

/** Counted from the field after the name in /proc/PID/stat. */
const STAT_FIELDS = { state: 0, parent: 1, startTicks: 19 };

export interface Process {
  readonly pid: number;
  readonly parent: number;
  readonly name: string;
  /** Tells it from an earlier process with the same id. */
  readonly identity: string;
  readonly isWaitingForDisk: boolean;
}

/** Null if it has ended. */
export function readProcess(pid: number): Process | null {
  const [, name, rest] = /^\d+ \((.*)\) (.*)$/s.exec(readKernelFile(`/proc/${pid}/stat`)) ?? [];
  const fields = rest?.split(' ') ?? [];
  const state = fields[STAT_FIELDS.state];
  if (name === undefined || state === 'Z') return null;
  const identity = `${pid} ${fields[STAT_FIELDS.startTicks]}`;
  return { pid, name, parent: Number(fields[STAT_FIELDS.parent]), identity, isWaitingForDisk: state === 'D' };
}

export function readProcesses(pids: readonly number[]): Map<number, Process> {
  return new Map(pids.flatMap((pid) => readProcess(pid) ?? []).map((process) => [process.pid, process]));
}

export function allPids(): number[] {
  return readdirSync('/proc').map(Number).filter(Number.isInteger);
}

/** Its parent, its parent's parent and so on, as far as `table` has them. */
export function ancestorsOf({ parent }: Process, table: ReadonlyMap<number, Process>): Process[] {
  const ancestors: Process[] = [];
  for (let next = table.get(parent); next && !ancestors.includes(next); next = table.get(next.parent))
    ancestors.push(next);
  return ancestors;
}

export function titleOf(pid: number): string {
  return readKernelFile(`/proc/${pid}/cmdline`).replaceAll('\0', ' ').trimEnd();
}

/** Null if it has ended. */
export function userOf(pid: number): number | null {
  const uid = /^Uid:\s+(\d+)/m.exec(readKernelFile(`/proc/${pid}/status`))?.[1];
  return uid === undefined ? null : Number(uid);
}

/** Null if it has ended or is another user's. */
export function linkOf(pid: number, name: string): string | null {
  try {
    return readlinkSync(`/proc/${pid}/${name}`);
  } catch {
    return null;
  }
}

/** The inodes of its sockets. Empty if it has ended or is another user's. */
export function socketsOf(pid: number): number[] {
  try {
    const links = readdirSync(`/proc/${pid}/fd`).map((fd) => linkOf(pid, `fd/${fd}`) ?? '');
    return links.flatMap((link) => /^socket:\[(\d+)\]$/.exec(link)?.[1] ?? []).map(Number);
  } catch {
    return [];
  }
}
