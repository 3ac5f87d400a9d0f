// What the clients of this host's PostgreSQL servers do, by the kernel's counters for their backends. That needs no
// login and no root, and costs the servers nothing.
import { listNames } from '../common/live-files.js';
import { NO_WAITS, type Waits } from '../common/waits.js';
import { procPath, readProcFile, readProcLink } from '../linux/kernel-file.js';
import { readProcessStat } from '../linux/process-stat.js';
import { isServerProcess, unlessHidden } from './running-servers.js';

/** The backends of this process's sessions, by the ids that their servers gave. */
export const ownBackends = new Set<number>();
/** Children of this process that run a private server. */
export const ownServers = new Set<number>();

/** So that looking takes a few percent of one CPU, however many processes there are. */
const PAUSE_MS_PER = { process: 0.1, backend: 1 };
/** The number of the host's own PID namespace is fixed. */
const HOST_PIDS = 'pid:[4026531836]';

/** By the titles that PostgreSQL gives its processes. The first that fits counts. */
const ROLES = [
  ['other', /\bwalsender /],
  ['client', /\[local\]|\S\(\d+\)|\bparallel worker /],
  ['receiver', /\bwalreceiver\b/],
  ['reader', /\bio worker /],
] as const;
type Role = (typeof ROLES)[number][0] | 'own';

/** Since the look before. */
export interface ClientActivity {
  readonly isAtWork: boolean;
  readonly usesDisk: boolean;
  /** For a CPU. */
  readonly waits: Waits;
  /** What our private servers used. */
  readonly ownCpuSeconds: number;
}

interface Counters {
  readonly ranNs: number;
  readonly waitedNs: number;
  readonly turns: number;
  /** Null for another user's process. */
  readonly diskBytes: number | null;
}

interface ServerProcess {
  readonly role: Role;
  /** In its own PID namespace. */
  readonly innerPid: number;
  counters: Counters | null;
}

const NO_COUNTS: Counters = { ranNs: 0, waitedNs: 0, turns: 0, diskBytes: 0 };

export class ClientWatch {
  /** Of the clients that were connected at the start, over their lives until then. */
  readonly waitsBefore: Waits;
  /** The least time from the last look to the next. */
  pauseMs = 0;
  /** Null for a process of another program. */
  readonly #processes = new Map<number, ServerProcess | null>();
  /** A client may be gone by the next look, and only by then is it sure not to be a session of ours. */
  #newcomers: ServerProcess[] = [];
  #dueAtMs = 0;

  constructor() {
    this.waitsBefore = this.look()?.waits ?? NO_WAITS;
    this.#newcomers = [];
  }

  /** No server is to be seen, and one might be out of sight: in another container, or behind `hidepid`. */
  get mayMissServer(): boolean {
    if (this.#pids(({ role }) => role !== 'own').length > 0) return false;
    return readProcLink('self/ns/pid') !== HOST_PIDS || readProcFile('1/comm') === '';
  }

  /** The backends of the clients that are connected. */
  get backends(): number[] {
    return this.#pids(isClient);
  }

  /** The processes of our private servers, but for their postmasters. */
  get own(): number[] {
    return this.#pids(({ role }) => role === 'own');
  }

  /** Of the servers that have a client or follow a primary. Null for one that is another user's. */
  get dataDirectories(): (string | null)[] {
    const pids = this.#pids((each) => isClient(each) || each.role === 'receiver');
    return [...new Set(pids.map((pid) => readProcLink(`${pid}/cwd`) || null))];
  }

  /** Null if it is too soon. */
  look(): ClientActivity | null {
    if (performance.now() < this.#dueAtMs) return null;
    let isAtWork = this.#newcomers.some(isClient);
    this.#newcomers = this.#findProcesses();
    let [usesDisk, backends, count, waitedNs, ownNs] = [false, 0, 0, 0, 0];
    for (const [pid, each] of this.#processes) {
      if (!each || each.role === 'other' || (each.role === 'client' && !isClient(each))) continue;
      backends++;
      const before = each.counters;
      const now = readCounters(pid, before);
      each.counters = now;
      // Where the kernel keeps no count, a client that is connected may be doing anything.
      if (!now && each.role === 'client') [isAtWork, usesDisk] = [true, true];
      if (!now || now === before) continue;
      if (each.role === 'own') {
        ownNs += now.ranNs - (before ?? NO_COUNTS).ranNs;
        continue;
      }
      const hasMovedBytes = now.diskBytes !== (before ?? NO_COUNTS).diskBytes;
      // A receiver wakes by itself, so only what it writes shows that its primary is at work.
      isAtWork ||= before !== null && (each.role === 'client' || (each.role === 'receiver' && hasMovedBytes));
      usesDisk ||= hasMovedBytes || (now.diskBytes === null && each.role === 'client');
      if (each.role !== 'client') continue;
      count += now.turns - (before ?? NO_COUNTS).turns;
      waitedNs += now.waitedNs - (before ?? NO_COUNTS).waitedNs;
    }
    this.pauseMs = this.#processes.size * PAUSE_MS_PER.process + backends * PAUSE_MS_PER.backend;
    this.#dueAtMs = performance.now() + this.pauseMs;
    return { isAtWork, usesDisk, waits: { count, seconds: waitedNs / 1e9 }, ownCpuSeconds: ownNs / 1e9 };
  }

  /** Returns the new ones of any server. */
  #findProcesses(): ServerProcess[] {
    const pids = new Set((unlessHidden(() => listNames(procPath(''))) ?? []).map(Number).filter(Number.isInteger));
    for (const pid of this.#processes.keys()) if (!pids.delete(pid)) this.#processes.delete(pid);
    return [...pids].flatMap((pid) => {
      const found = isServerProcess(pid) ? describe(pid) : null;
      if (found !== undefined) this.#processes.set(pid, found);
      return found ?? [];
    });
  }

  #pids(isWanted: (each: ServerProcess) => boolean): number[] {
    return [...this.#processes].flatMap(([pid, each]) => (each && isWanted(each) ? pid : []));
  }
}

function isClient({ role, innerPid }: ServerProcess): boolean {
  return role === 'client' && !ownBackends.has(innerPid);
}

/** Undefined for a postmaster, since its children look the same until they have given themselves a title. */
function describe(pid: number): ServerProcess | undefined {
  const title = readProcFile(`${pid}/cmdline`);
  if (!title.startsWith('postgres: ')) return undefined;
  const role = isOwn(pid) ? 'own' : (ROLES.find(([, pattern]) => pattern.test(title))?.[0] ?? 'other');
  const innerPid = Number(/^NSpid:.*\s(\d+)$/m.exec(readProcFile(`${pid}/status`))?.[1] ?? pid);
  return { role, innerPid, counters: null };
}

function isOwn(pid: number | undefined): boolean {
  if (!pid || ownServers.size === 0) return false;
  return ownServers.has(pid) || isOwn(readProcessStat(pid)?.parent);
}

/** Returns `before` itself for a process that has not run since. */
function readCounters(pid: number, before: Counters | null): Counters | null {
  const [ranNs, waitedNs, turns] = readProcFile(`${pid}/schedstat`).split(' ').map(Number);
  if (waitedNs === undefined || ranNs === undefined || !turns) return null;
  if (ranNs === before?.ranNs) return before;
  const [, read, written] = /^read_bytes: (\d+)\nwrite_bytes: (\d+)/m.exec(readProcFile(`${pid}/io`)) ?? [];
  return { ranNs, waitedNs, turns, diskBytes: read === undefined ? null : Number(read) + Number(written) };
}
