// A title does not say which program a connection is from, but the other end of its socket does.
import { statSync } from 'node:fs';
import { holdersIn } from '../host/lock-holder.js';
import { addon } from '../io/addon.js';
import { readKernelFile } from '../io/kernel-file.js';
import { encodePath } from '../io/path-bytes.js';
import { socketsOf } from './process-table.js';

const TCP_FIELDS = { local: 1, state: 3, inode: 9 };
const ESTABLISHED = '01';
/** In /proc/net/unix: a stream socket that is connected. */
const CONNECTED_UNIX = /^\S+ \S+ \S+ \S+ 0001 03 +(\d+)/gm;

/** The connections of programs that must not be slowed. */
export interface FriendlySockets {
  /** Their own ends' TCP ports. */
  readonly ports: ReadonlySet<number>;
  /** The inodes at the server's ends of their Unix sockets. */
  readonly unixPeers: ReadonlySet<number>;
  /** Some of those could not be found out. */
  readonly isIncomplete: boolean;
}

/** The jobs that have the cluster locked, which a backup does for as long as it is connected. */
export function backupsOf(dir: string): number[] {
  const stats = statSync(encodePath(dir), { bigint: true, throwIfNoEntry: false });
  return stats ? holdersIn(readKernelFile('/proc/locks'), stats) : [];
}

export function friendlySockets(pids: readonly number[]): FriendlySockets {
  const each = pids.map(socketsOf);
  const inodes = new Set(each.flat());
  const table = (name: string): string => (inodes.size > 0 ? readKernelFile(`/proc/net/${name}`) : '');
  const ports = `${table('tcp')}\n${table('tcp6')}`
    .split('\n')
    .map((line) => line.trim().split(/\s+/))
    .filter((fields) => fields[TCP_FIELDS.state] === ESTABLISHED && inodes.has(Number(fields[TCP_FIELDS.inode])))
    .map((fields) => Number.parseInt(fields[TCP_FIELDS.local]?.split(':')[1] ?? '', 16));
  const peers = [...table('unix').matchAll(CONNECTED_UNIX)]
    .map(([, inode]) => Number(inode))
    .filter((inode) => inodes.has(inode))
    .map((inode) => addon<{ unixPeer(inode: number): number }>().unixPeer(inode));
  const isHidden = pids.some((pid, i) => each[i]?.length === 0 && isAnotherUsers(pid));
  return { ports: new Set(ports), unixPeers: new Set(peers), isIncomplete: isHidden || peers.some((peer) => peer < 0) };
}

function isAnotherUsers(pid: number): boolean {
  const uid = process.geteuid?.();
  return uid !== 0 && (statSync(`/proc/${pid}`, { throwIfNoEntry: false })?.uid ?? uid) !== uid;
}
