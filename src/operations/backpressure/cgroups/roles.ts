import { statSync } from 'node:fs';
import { addon } from '../../../common/addon.js';
import { encodePath } from '../../../common/paths.js';
import { accountName } from '../../../linux/accounts.js';
import { procPath, readProcFile } from '../../../linux/kernel-file.js';
import { holdersIn } from '../../../linux/lock-holder.js';
import { userOf } from '../../../linux/process-stat.js';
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
const MAYBE_PEER = immune('client backend', "it may be a backup's or Patroni's, whose sockets are hidden");
const CLIENT = throttled('client backend', 'it can write WAL');
const UNTITLED = throttled('client backend', 'it has only just started');

/** Decides which group each process of one run of the postmaster belongs in. */
export class Roles {
  readonly #dir: string;
  readonly #postmaster: number;
  readonly #exemptUsers: readonly string[];
  /** By identity. A process keeps its role, so most titles are read only once. */
  #settled = new Map<string, Verdict>();
  #prefix: string | undefined;

  constructor(dir: string, postmaster: number, exemptUsers: readonly string[]) {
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
    let socketPeers: SocketPeers | undefined;
    const findPeers = (): SocketPeers => {
      if (socketPeers) return socketPeers;
      const others = processes.filter((one) => one.pid !== this.#postmaster && !childOf(one));
      socketPeers = socketPeersOf([...others.map(({ pid }) => pid), ...backupsOf(this.#dir)]);
      return socketPeers;
    };

    const settled = new Map<string, Verdict>();
    const verdictOn = (one: Process): Verdict => {
      const { pid, identity } = one;
      const known = settled.get(identity) ?? this.#settled.get(identity);
      const title = known ? null : parseTitle(titleOf(pid), prefix);
      const leader = title?.kind === 'parallel worker' && title.leader !== pid ? table.get(title.leader) : undefined;
      const verdict = known ?? this.#judge(one, title as Title, findPeers, leader && verdictOn(leader));
      // What passes for a walsender may yet show itself to be a user of that name.
      if (![UNTITLED, MAYBE_PEER].includes(verdict) && verdict.role !== 'walsender' && this.#prefix)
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
    const titles = children.map(({ pid }) => titleOf(pid));
    const prefix = prefixOf(titles);
    const has = (role: string): boolean => titles.some((title) => title.startsWith(prefix + role));
    if (has('checkpointer') && has('background writer')) this.#prefix = prefix;
    return prefix;
  }

  #judge(
    { pid, ignoresSigusr2 }: Process,
    title: Title,
    findPeers: () => SocketPeers,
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
    const { ports, peers, isIncomplete } = findPeers();
    const isPeer = (port === null ? peers.size > 0 : ports.has(port)) && socketsOf(pid).some((one) => peers.has(one));
    if (isPeer) return immune(CLIENT.role, 'it is from a backup, or from Patroni or another part of the service');
    // Both connect as the cluster's owner unless they are told otherwise.
    const mayBePeer = isIncomplete && who.startsWith(`${accountName('user', userOf(this.#postmaster) ?? 0)} `);
    return mayBePeer ? MAYBE_PEER : CLIENT;
  }
}

// A title does not say which program a connection is from, but the other end of its socket does.

const TCP_FIELDS = { local: 1, remote: 2, state: 3, inode: 9 };
const ESTABLISHED = '01';
/** In /proc/net/unix: a stream socket that is connected. */
const CONNECTED_UNIX = /^\S+ \S+ \S+ \S+ 0001 03 +(\d+)/gm;

/** The connections of programs that must not be slowed. */
interface SocketPeers {
  /** The inodes at the server's ends. A port would not do: a remote client can have the same one. */
  readonly peers: ReadonlySet<number>;
  /** Their own ends' TCP ports, which rule out most connections without a look at their sockets. */
  readonly ports: ReadonlySet<number>;
  /** Some of those could not be found out. */
  readonly isIncomplete: boolean;
}

/** The jobs that have the cluster locked, which a backup does for as long as it is connected. */
function backupsOf(dir: string): number[] {
  const stats = statSync(encodePath(dir), { bigint: true, throwIfNoEntry: false });
  return stats ? holdersIn(readProcFile('locks'), stats) : [];
}

function socketPeersOf(pids: readonly number[]): SocketPeers {
  const each = pids.map((pid) => socketsOf(pid));
  const inodes = new Set(each.flat());
  const table = (name: string): string => (inodes.size > 0 ? readProcFile(`net/${name}`) : '');
  const tcp = `${table('tcp')}\n${table('tcp6')}`
    .split('\n')
    .map((line) => line.trim().split(/\s+/))
    .filter((fields) => fields[TCP_FIELDS.state] === ESTABLISHED);
  const own = tcp.filter((fields) => inodes.has(Number(fields[TCP_FIELDS.inode])));
  const ports = own.map((fields) => Number.parseInt(fields[TCP_FIELDS.local]?.split(':')[1] ?? '', 16));
  const ends = new Set(own.map((fields) => `${fields[TCP_FIELDS.local]} ${fields[TCP_FIELDS.remote]}`));
  const tcpPeers = tcp
    .filter((fields) => ends.has(`${fields[TCP_FIELDS.remote]} ${fields[TCP_FIELDS.local]}`))
    .map((fields) => Number(fields[TCP_FIELDS.inode]));
  const peers = [...table('unix').matchAll(CONNECTED_UNIX)]
    .map(([, inode]) => Number(inode))
    .filter((inode) => inodes.has(inode))
    .map((inode) => addon<{ unixPeer(inode: number): number }>().unixPeer(inode));
  const isHidden = pids.some((pid, i) => each[i]?.length === 0 && isAnotherUsers(pid));
  return {
    ports: new Set(ports),
    peers: new Set([...peers, ...tcpPeers]),
    isIncomplete: isHidden || peers.some((peer) => peer < 0),
  };
}

function isAnotherUsers(pid: number): boolean {
  const uid = process.geteuid?.();
  return uid !== 0 && (statSync(procPath(`${pid}`), { throwIfNoEntry: false })?.uid ?? uid) !== uid;
}
