// Sockets as seen from outside the processes that hold them, each named by its inode.
import { readdirSync, readlinkSync } from 'node:fs';
import { hasCode } from '../errors.js';
import { addon } from '../io/addon.js';
import { readKernelFile } from '../io/kernel-file.js';

export interface TcpSocket {
  readonly port: number;
  /** The other end, if that is on this host and has been accepted; else 0. */
  readonly peer: number;
}

/** Null if we may not look. A process that has ended has none. */
export function socketsOf(pid: number, procfs: string): number[] | null {
  const sockets: number[] = [];
  let descriptors: string[];
  try {
    descriptors = readdirSync(`${procfs}/${pid}/fd`);
  } catch (error) {
    return isDenial(error) ? null : [];
  }
  for (const descriptor of descriptors) {
    try {
      const inode = /^socket:\[(\d+)\]$/.exec(readlinkSync(`${procfs}/${pid}/fd/${descriptor}`))?.[1];
      if (inode !== undefined) sockets.push(Number(inode));
    } catch (error) {
      if (isDenial(error)) return null;
    }
  }
  return sockets;
}

/** The other end of a Unix socket, or 0 while it has none. Null for any other socket, and where sock_diag is denied. */
export function unixPeerOf(inode: number): number | null {
  const peer = addon<{ unixSocketPeer(inode: number): number }>().unixSocketPeer(inode);
  return peer < 0 ? null : peer;
}

/** The TCP sockets in the network namespace of `pid`. */
export function readTcpSockets(pid: number, procfs: string): Map<number, TcpSocket> {
  const rows = ['tcp', 'tcp6'].flatMap((table) => [
    ...readKernelFile(`${procfs}/${pid}/net/${table}`).matchAll(/^ *\d+: (\S+) (\S+)(?: +\S+){6} +([1-9]\d*)/gm),
  ]);
  const byEnds = new Map(rows.map(([, local, remote, inode]) => [`${local} ${remote}`, Number(inode)]));
  return new Map(
    rows.map(([, local = '', remote, inode]) => [
      Number(inode),
      { port: Number.parseInt(local.slice(-4), 16), peer: byEnds.get(`${remote} ${local}`) ?? 0 },
    ]),
  );
}

function isDenial(error: unknown): boolean {
  return hasCode(error, 'EACCES', 'EPERM');
}
