import { accountName } from '../io/accounts.js';
import { userOf } from '../io/process-stat.js';
import { backupsOf, type FriendlySockets, friendlySockets } from './friends.js';
import { ancestorsOf, type Process, socketsOf, titleOf } from './process-table.js';
import { parseTitle, prefixOf, type Title } from './titles.js';

/** A process of the cluster's service. Its title is not given, since it can hold users' text. */
export interface ClusterProcess {
  readonly pid: number;
  /** Such as `postmaster`, `client backend` or `archiver`. */
  readonly role: string;
  readonly group: 'throttled' | 'immune';
  readonly reason: string;
}

type Verdict = Omit<ClusterProcess, 'pid'>;

const throttled = (role: string, reason: string): Verdict => ({ role, group: 'throttled', reason });
const immune = (role: string, reason: string): Verdict => ({ role, group: 'immune', reason });
const MAYBE_FRIEND = immune('client backend', "it may be a backup's or Patroni's, whose sockets are hidden");
const CLIENT = throttled('client backend', 'it can write WAL');
const UNTITLED = throttled('client backend', 'it has only just started');

/** Decides which group each process of one run of the postmaster belongs in. */
export class Roles {
  readonly #dir: string;
  readonly #postmaster: number;
  readonly #exemptUsers: readonly string[];
  readonly #procfs: string;
  /** By identity. A process keeps its role, so most titles are read only once. */
  #settled = new Map<string, Verdict>();
  #prefix: string | undefined;

  constructor(dir: string, postmaster: number, exemptUsers: readonly string[], procfs: string) {
    this.#procfs = procfs;
    this.#dir = dir;
    this.#postmaster = postmaster;
    this.#exemptUsers = exemptUsers;
  }

  sort(table: ReadonlyMap<number, Process>): ClusterProcess[] {
    const processes = [...table.values()];
    // A postmaster that is a container's first process also adopts orphans, such as an archiver's daemon.
    const isServers = ({ parent, name }: Process): boolean =>
      parent === this.#postmaster && name === table.get(parent)?.name;
    const children = processes.filter(isServers);
    const prefix = this.#prefix ?? this.#findPrefix(children);
    const childOf = (one: Process): Process | undefined => [one, ...ancestorsOf(one, table)].find(isServers);
    let friends: FriendlySockets | undefined;
    const findFriends = (): FriendlySockets => {
      if (friends) return friends;
      const others = processes.filter((one) => one.pid !== this.#postmaster && !childOf(one));
      friends = friendlySockets([...others.map(({ pid }) => pid), ...backupsOf(this.#dir, this.#procfs)], this.#procfs);
      return friends;
    };

    const settled = new Map<string, Verdict>();
    const verdictOn = (one: Process): Verdict => {
      const { pid, identity } = one;
      const known = settled.get(identity) ?? this.#settled.get(identity);
      const title = known ? null : parseTitle(titleOf(pid, this.#procfs), prefix);
      const leader = title?.kind === 'parallel worker' && title.leader !== pid ? table.get(title.leader) : undefined;
      const verdict = known ?? this.#judge(one, title as Title, findFriends, leader && verdictOn(leader));
      // What passes for a walsender may yet show itself to be a user of that name.
      if (![UNTITLED, MAYBE_FRIEND].includes(verdict) && verdict.role !== 'walsender' && this.#prefix)
        settled.set(identity, verdict);
      return verdict;
    };
    const sorted = processes.map((one): ClusterProcess => {
      const { pid } = one;
      const child = childOf(one);
      if (pid === this.#postmaster) return { pid, ...throttled('postmaster', 'new backends are born in its group') };
      if (!child)
        return { pid, ...immune(/patroni/.test(one.name) ? 'patroni' : 'other', 'it is no part of the server') };
      const verdict = verdictOn(child);
      return { pid, ...verdict, ...(child !== one && { role: `child of the ${verdict.role}` }) };
    });
    this.#settled = settled;
    return sorted;
  }

  #findPrefix(children: readonly Process[]): string {
    const titles = children.map(({ pid }) => titleOf(pid, this.#procfs));
    const prefix = prefixOf(titles);
    const has = (role: string): boolean => titles.some((title) => title.startsWith(prefix + role));
    if (has('checkpointer') && has('background writer')) this.#prefix = prefix;
    return prefix;
  }

  #judge(
    { pid, ignoresSigusr2 }: Process,
    title: Title,
    findFriends: () => FriendlySockets,
    leader: Verdict | undefined,
  ): Verdict {
    if (title.kind === 'untitled') return UNTITLED;
    if (title.kind === 'parallel worker') return { ...(leader ?? CLIENT), role: title.kind };
    if (title.kind === 'server') {
      const { role, isImmune } = title;
      return isImmune ? immune(role, 'the server or its archive depends on it') : throttled(role, 'it can write WAL');
    }
    const { who, port } = title;
    // A user named walsender has the title of one. But a walsender handles SIGUSR2, and a client ignores it.
    if (who.startsWith('walsender ') && !ignoresSigusr2) return immune('walsender', 'replication is never slowed');
    if (this.#exemptUsers.some((user) => who.startsWith(`${user} `))) return immune(CLIENT.role, 'its user is exempt');
    const { ports, peers, isIncomplete } = findFriends();
    const isFriend =
      (port === null ? peers.size > 0 : ports.has(port)) && socketsOf(pid, this.#procfs).some((one) => peers.has(one));
    if (isFriend) return immune(CLIENT.role, 'it is from a backup, or from Patroni or another part of the service');
    // Both connect as the cluster's owner unless they are told otherwise.
    const mayBeFriend =
      isIncomplete && who.startsWith(`${accountName('user', userOf(this.#postmaster, this.#procfs) ?? 0)} `);
    return mayBeFriend ? MAYBE_FRIEND : CLIENT;
  }
}
