// A title does not say which program a connection is from, but the other end of its socket does.
import { statSync } from 'node:fs';
import { holdersIn } from '../host/lock-holder.js';
import { addon } from '../io/addon.js';
import { readKernelFile } from '../io/kernel-file.js';
import { encodePath } from '../io/path-bytes.js';
import { socketsOf } from './process-table.js';

const TCP_FIELDS = { local: 1, remote: 2, state: 3, inode: 9 };
const ESTABLISHED = '01';
/** In /proc/net/unix: a stream socket that is connected. */
const CONNECTED_UNIX = /^\S+ \S+ \S+ \S+ 0001 03 +(\d+)/gm;

/** The connections of programs that must not be slowed. */
export interface FriendlySockets {
  /** The inodes at the server's ends. A port would not do: a remote client can have the same one. */
  readonly peers: ReadonlySet<number>;
  /** Their own ends' TCP ports, which rule out most connections without a look at their sockets. */
  readonly ports: ReadonlySet<number>;
  /** Some of those could not be found out. */
  readonly isIncomplete: boolean;
}

/** The jobs that have the cluster locked, which a backup does for as long as it is connected. */
export function backupsOf(dir: string, procfs: string): number[] {
  const stats = statSync(encodePath(dir), { bigint: true, throwIfNoEntry: false });
  return stats ? holdersIn(readKernelFile(`${procfs}/locks`), stats) : [];
}

export function friendlySockets(pids: readonly number[], procfs: string): FriendlySockets {
  const each = pids.map((pid) => socketsOf(pid, procfs));
  const inodes = new Set(each.flat());
  const table = (name: string): string => (inodes.size > 0 ? readKernelFile(`${procfs}/net/${name}`) : '');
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
  const isHidden = pids.some((pid, i) => each[i]?.length === 0 && isAnotherUsers(pid, procfs));
  return {
    ports: new Set(ports),
    peers: new Set([...peers, ...tcpPeers]),
    isIncomplete: isHidden || peers.some((peer) => peer < 0),
  };
}

function isAnotherUsers(pid: number, procfs: string): boolean {
  const uid = process.geteuid?.();
  return uid !== 0 && (statSync(`${procfs}/${pid}`, { throwIfNoEntry: false })?.uid ?? uid) !== uid;
}
