import { Callers, type Recognise } from './callers.js';
import { knownProgram, lineOf, type ProcessStatus, readStatus, readWords } from './process-table.js';
import { type Connection, type Duty, parseTitle, TITLE_START, titlePrefix } from './process-title.js';

export type Group = 'throttled' | 'immune';

export interface ClusterProcess {
  readonly pid: number;
  /** Such as `client backend`. Never a whole title, which can hold a user's text. */
  readonly role: string;
  readonly group: Group;
  readonly reason: string;
}

export interface SortedProcess extends ClusterProcess {
  /** WAL leaves the disk only while it gets on. */
  readonly drains: boolean;
}

type Verdict = Omit<SortedProcess, 'pid'>;

/** A living process of the service. */
interface Member extends ProcessStatus {
  readonly words: readonly string[];
}

export const CLIENT_ROLE = 'client backend';

const DUTIES: Readonly<Record<Duty, Omit<Verdict, 'role'>>> = {
  drains: { group: 'immune', reason: 'part of the drain path', drains: true },
  replicates: { group: 'immune', reason: 'replication and recovery are never slowed', drains: false },
  serves: { group: 'immune', reason: 'the whole server waits for it', drains: false },
  writes: { group: 'throttled', reason: 'it can write WAL', drains: false },
};

/** Decides which of a service's processes are throttled. */
export class ProcessSorter {
  readonly #postmaster: number;
  readonly #exemptUsers: readonly string[];
  readonly #procfs: string;
  readonly #callers: Callers;
  #prefix: string | null = null;
  /** Clients are the only processes that come in thousands, and what they are never changes. */
  #clients = new Map<number, { member: Member; verdict: Verdict; isSure: boolean }>();

  constructor(postmaster: number, exemptUsers: readonly string[], procfs: string) {
    this.#postmaster = postmaster;
    this.#exemptUsers = exemptUsers;
    this.#procfs = procfs;
    this.#callers = new Callers(postmaster, procfs);
  }

  /** Forgets the clients that were guessed at or whose ids have been used again. Sweeps follow too closely for that. */
  refresh(): void {
    this.#callers.forget();
    for (const [pid, { member, isSure }] of this.#clients) {
      if (!isSure || readStatus(pid, this.#procfs)?.startTicks !== member.startTicks) this.#clients.delete(pid);
    }
  }

  /** Leaves out those that have ended. */
  sort(pids: readonly number[]): SortedProcess[] {
    const members = new Map<number, Member>();
    for (const pid of pids) {
      const member = this.#clients.get(pid)?.member ?? this.#read(pid);
      if (member) members.set(pid, member);
    }
    for (const pid of this.#clients.keys()) if (!members.has(pid)) this.#clients.delete(pid);
    const children = [...members.values()].filter((member) => this.#isServerProcess(member, members));
    this.#prefix ??= titlePrefix(children.map(({ words }) => words[0] ?? ''));

    const servers = new Set(children.map(({ pid }) => pid));
    const ancestry = (pid: number): ProcessStatus[] => lineOf(pid, (id) => members.get(id));
    const companions = new Map<number, string>();
    const verdicts = new Map<number, Verdict>();
    for (const { pid, words } of members.values()) {
      if (servers.has(pid)) continue;
      if (pid === this.#postmaster) {
        verdicts.set(pid, throttled('postmaster', 'so that new connections are born throttled'));
      } else if (pid === process.pid) {
        verdicts.set(pid, immune('direct-backup', 'it lifts the caps'));
      } else if (!ancestry(pid).some((ancestor) => servers.has(ancestor.pid))) {
        const program = knownProgram(words);
        verdicts.set(pid, immune(program ?? 'other', 'in the service, but not under a PostgreSQL process'));
        companions.set(pid, program ?? `process ${pid} of the service`);
      }
    }

    const recognise = this.#callers.recogniser(new Set(pids), companions);
    const leaders = new Map<number, number>();
    for (const child of children) {
      const verdict = this.#clients.get(child.pid)?.verdict ?? this.#judge(child, recognise);
      if ('leader' in verdict) leaders.set(child.pid, verdict.leader);
      else verdicts.set(child.pid, verdict);
    }
    for (const [pid, leader] of leaders) {
      const group = verdicts.get(leader)?.group ?? 'throttled';
      verdicts.set(pid, { role: 'parallel worker', group, reason: `as its leader, ${leader}`, drains: false });
    }

    return [...members.keys()].flatMap((pid) => {
      const own = verdicts.get(pid);
      if (own) return { pid, ...own };
      const origin = verdicts.get(ancestry(pid).find((ancestor) => servers.has(ancestor.pid))?.pid ?? 0);
      return origin ? { pid, ...origin, role: `child of ${origin.role}` } : [];
    });
  }

  #read(pid: number): Member | null {
    const status = readStatus(pid, this.#procfs);
    return status && { ...status, words: readWords(pid, this.#procfs) };
  }

  /** A postmaster that is a container's first process also adopts orphans, such as an archiver's daemon. */
  #isServerProcess({ parent, name }: Member, members: ReadonlyMap<number, Member>): boolean {
    return parent === this.#postmaster && name === members.get(parent)?.name;
  }

  #judge(member: Member, recognise: Recognise): Verdict | { leader: number } {
    const [text = ''] = member.words;
    const prefix = this.#prefix ?? TITLE_START;
    if (!text.startsWith(prefix)) return throttled(CLIENT_ROLE, 'it has no title yet');
    const title = parseTitle(text, prefix);
    if (title.kind === 'parallel worker') return title;
    if (title.kind === 'server') return { role: title.role, ...DUTIES[title.duty] };
    // A user named "walsender" has the same title as one. But a WAL sender handles SIGUSR2, and a client ignores it.
    if (title.names.startsWith('walsender ') && !member.ignoresSigusr2) {
      return { role: 'WAL sender', ...DUTIES.replicates };
    }
    return this.#judgeClient(member, title, recognise);
  }

  #judgeClient(member: Member, connection: Connection, recognise: Recognise): Verdict {
    const user = this.#exemptUsers.find((name) => connection.names.startsWith(`${name} `));
    const exemption =
      user === undefined ? recognise(member.pid, connection) : { reason: `--exempt-user ${user}`, isGuess: false };
    const verdict = exemption ? immune(CLIENT_ROLE, exemption.reason) : { role: CLIENT_ROLE, ...DUTIES.writes };
    // A caller that was missed would have connected to the maintenance database, so those get a second look.
    const isSure = exemption ? !exemption.isGuess : !connection.names.endsWith(' postgres');
    if (this.#prefix !== null) this.#clients.set(member.pid, { member, verdict, isSure });
    return verdict;
  }
}

function throttled(role: string, reason: string): Verdict {
  return { role, group: 'throttled', reason, drains: false };
}

function immune(role: string, reason: string): Verdict {
  return { role, group: 'immune', reason, drains: false };
}
