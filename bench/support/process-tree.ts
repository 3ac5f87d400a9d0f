import { spawn } from 'node:child_process';
import { readdirSync, readFileSync, readlinkSync } from 'node:fs';
import { successOf } from '../../test/support/servers/processes.js';

const SAMPLE_INTERVAL_MS = 50;
/** Longer, because reading hundreds of threads takes CPU from what is measured. */
const THREAD_SAMPLE_INTERVAL_MS = 250;
/** USER_HZ, the unit of the times in /proc. */
const TICKS_PER_SECOND = 100;
const PF_FORKNOEXEC = 0x40;

export interface Command {
  program: string;
  args: string[];
  env?: NodeJS.ProcessEnv;
  cwd?: string;
  user?: { uid: number; gid: number };
  /** A server that forks to do the command's work. The children that it starts meanwhile count as the command's. */
  servedBy?: number;
}

export interface Usage {
  wallSeconds: number;
  cpuSeconds: number;
  /** The highest sampled sum of resident memory over the tree, and at least the peak of its largest process. */
  peakMemoryBytes: number;
  /** Threads of the command's own process, as last sampled. Without `threads`, only the main one is looked at. */
  mainThreadSeconds: number;
  busiestThreadSeconds: number;
  stdout: string;
}

/** Runs a command, which must succeed, and measures it and all its descendants. No other child may exit meanwhile. */
export async function measureCommand(command: Command, { threads = false } = {}): Promise<Usage> {
  const { program, args, env, cwd = '/', user, servedBy } = command;
  const reapers = servedBy === undefined ? ['self'] : ['self', String(servedBy)];
  const reapedTicks = (): number => reapers.reduce((sum, pid) => sum + (readProcess(pid)?.childTicks ?? 0), 0);
  const strangers = new Set(listProcesses());
  const ticksBefore = reapedTicks();
  const startMs = performance.now();
  const options = { uid: user?.uid, gid: user?.gid, cwd, env: { ...process.env, ...env } };
  const child = spawn('setpriv', ['--pdeathsig', 'TERM', program, ...args], options);
  const ticksByMember = new Map([[String(child.pid), 0]]);
  let peakMemoryBytes = 0;
  let mainThreadTicks = 0;

  const sampler = setInterval(() => {
    mainThreadTicks = unlessGone(() => readStat(`${child.pid}/task/${child.pid}`))?.ticks ?? mainThreadTicks;
    let residentBytes = 0;
    for (const pid of listProcesses().filter((listed) => !strangers.has(listed))) {
      const state = readProcess(pid);
      if (!state || !(ticksByMember.has(pid) || ticksByMember.has(state.parent) || state.parent === String(servedBy))) {
        strangers.add(pid);
        continue;
      }
      ticksByMember.set(pid, state.ticks);
      // Until a new process runs its own program, its memory is its parent's.
      if (state.isOnlyForked && state.parent !== String(servedBy)) continue;
      residentBytes += state.residentBytes;
      peakMemoryBytes = Math.max(peakMemoryBytes, residentBytes, state.peakBytes);
    }
  }, SAMPLE_INTERVAL_MS);
  const ticksByThread = new Map<string, number>();
  const threadSampler = threads
    ? setInterval(sampleThreads, THREAD_SAMPLE_INTERVAL_MS, String(child.pid), ticksByThread)
    : undefined;
  const { stdout } = await successOf(child).finally(() => {
    clearInterval(sampler);
    clearInterval(threadSampler);
  });

  const wallSeconds = (performance.now() - startMs) / 1000;
  // The kernel's total is exact but leaves out a process that its parent never waited for; the samples catch those.
  const sampledTicks = [...ticksByMember.values()].reduce((sum, ticks) => sum + ticks, 0);
  return {
    wallSeconds,
    cpuSeconds: Math.max(reapedTicks() - ticksBefore, sampledTicks) / TICKS_PER_SECOND,
    peakMemoryBytes,
    mainThreadSeconds: mainThreadTicks / TICKS_PER_SECOND,
    busiestThreadSeconds: Math.max(mainThreadTicks, ...ticksByThread.values()) / TICKS_PER_SECOND,
    stdout,
  };
}

/** Of the children that this process has waited for, and of whatever works in `dir` now, such as a helper that one left. */
export function cpuSecondsOfCommands(dir: string): number {
  const inDir = listProcesses().filter((pid) => unlessGone(() => readlinkSync(`/proc/${pid}/cwd`)) === dir);
  const ticks = inDir.reduce((sum, pid) => sum + (readProcess(pid)?.ticks ?? 0), readStat('self').childTicks);
  return ticks / TICKS_PER_SECOND;
}

/** Of a process that is running, without its children. */
export function usageSoFar(pid: number): Pick<Usage, 'cpuSeconds' | 'peakMemoryBytes'> {
  const state = readProcess(String(pid));
  if (!state) throw new Error(`process ${pid} has ended`);
  return { cpuSeconds: state.ticks / TICKS_PER_SECOND, peakMemoryBytes: state.peakBytes };
}

/** What this process, and the children that it has waited for, have moved to or from a disk. */
export function kernelIoBytes(count: 'read_bytes' | 'write_bytes'): number {
  return Number(new RegExp(`^${count}: (\\d+)`, 'm').exec(readFileSync('/proc/self/io', 'utf8'))?.[1]);
}

function sampleThreads(pid: string, ticksByThread: Map<string, number>): void {
  for (const thread of unlessGone(() => readdirSync(`/proc/${pid}/task`)) ?? []) {
    const stat = unlessGone(() => readStat(`${pid}/task/${thread}`));
    if (stat) ticksByThread.set(thread, stat.ticks);
  }
}

function listProcesses(): string[] {
  return readdirSync('/proc').filter((name) => /^\d+$/.test(name));
}

interface Stat {
  parent: string;
  ticks: number;
  childTicks: number;
  isOnlyForked: boolean;
}

function readProcess(pid: string): (Stat & { residentBytes: number; peakBytes: number }) | null {
  return unlessGone(() => {
    const status = readFileSync(`/proc/${pid}/status`, 'utf8');
    const bytes = (name: string): number => 1024 * Number(new RegExp(`${name}:\\s+(\\d+)`).exec(status)?.[1] ?? 0);
    return { ...readStat(pid), residentBytes: bytes('VmRSS'), peakBytes: bytes('VmHWM') };
  });
}

/** Of a process, or of one of its threads. Field numbers are those of proc_pid_stat(5). */
function readStat(procPath: string): Stat {
  const stat = readFileSync(`/proc/${procPath}/stat`, 'utf8');
  const fieldsAfterName = stat.slice(stat.lastIndexOf(')') + 2).split(' ');
  const field = (number: number): number => Number(fieldsAfterName[number - 3]);
  return {
    parent: String(field(4)),
    ticks: field(14) + field(15),
    childTicks: field(16) + field(17),
    isOnlyForked: (field(9) & PF_FORKNOEXEC) !== 0,
  };
}

/** A process or a thread can end between being listed and being read. */
function unlessGone<Value>(read: () => Value): Value | null {
  try {
    return read();
  } catch {
    return null;
  }
}
