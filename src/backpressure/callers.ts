import { knownProgram, listProcessIds, readStatus, readWords } from './process-table.js';
import type { Connection } from './process-title.js';
import { readTcpSockets, socketsOf, type TcpSocket, unixPeerOf } from './sockets.js';

export interface Recognition {
  readonly reason: string;
  /** The caller could not be seen, and the connection only looks like its own. */
  readonly isGuess: boolean;
}

/** Says whether the connection of the backend `pid` comes from a process that must not be kept waiting. */
export type Recognise = (pid: number, connection: Connection) => Recognition | null;

/** The sockets that those processes hold, with the name of each one's holder. */
interface Holdings {
  readonly holders: ReadonlyMap<number, string>;
  /** One whose sockets we may not see. */
  readonly hidden: string | null;
}

/** Where Patroni and direct-backup connect unless told otherwise. */
const MAINTENANCE_DATABASE = / (postgres|template1)$/;
const INTERPRETER = /^(node|MainThread|patroni|python|platform-python|direct-backup)/;

/**
 * Finds the connections of Patroni, of direct-backup, and of the service's other processes. A title has no
 * application_name, so it follows those few processes' sockets to the backends at their other ends.
 */
export class Callers {
  readonly #postmaster: number;
  readonly #procfs: string;
  /** The host's processes that have been looked at: the program's name, or null for one of no interest. */
  #programs = new Map<number, string | null>();
  /** The callers' sockets; `socket` is null for one that is not TCP. */
  #tcp = new Map<number, { socket: TcpSocket | null; isSettled: boolean }>();

  constructor(postmaster: number, procfs: string) {
    this.#postmaster = postmaster;
    this.#procfs = procfs;
  }

  /** A process id can be used again, and a process can turn into another program. */
  forget(): void {
    this.#programs.clear();
    this.#tcp.clear();
  }

  /**
   * For one sweep, whose backends have been listed already: a caller's socket is older than its backend, so none is
   * missed. `companions` are the service's processes that are not PostgreSQL's. Reads nothing until it is asked.
   */
  recogniser(members: ReadonlySet<number>, companions: ReadonlyMap<number, string>): Recognise {
    const holdings = once(() => this.#holdings(new Map([...companions, ...this.#hostPrograms(members)])));
    const table = once(() => readTcpSockets(this.#postmaster, this.#procfs));
    const localPorts = once(() => new Set([...table().values()].flatMap(({ port, peer }) => (peer ? port : []))));
    const tcpSockets = once(() => this.#tcpSockets([...holdings().holders.keys()], table));

    return (pid, { names, port }) => {
      const { holders, hidden } = holdings();
      const [anyHolder] = holders.values();
      const guess = (caller: string | null | undefined, why: string): Recognition | null =>
        caller && MAINTENANCE_DATABASE.test(names) && (port === null || localPorts().has(port))
          ? { reason: `a local connection to a maintenance database may be ${caller}'s: ${why}`, isGuess: true }
          : null;
      const candidates = port === null ? [] : tcpSockets().filter(([, socket]) => socket.port === port);
      if (port === null ? holders.size > 0 : candidates.length > 0) {
        const own = socketsOf(pid, this.#procfs);
        if (own === null) return guess(anyHolder, "this user may not see the server's sockets");
        const peers =
          port === null
            ? own.flatMap((inode) => unixPeerOf(inode) ?? [])
            : candidates.flatMap(([inode, { peer }]) => (own.includes(peer) ? inode : []));
        const caller = peers.map((peer) => holders.get(peer)).find(Boolean);
        if (caller) return { reason: `a connection of ${caller}`, isGuess: false };
        if (port === null && own.length > 0 && peers.length === 0) {
          return guess(anyHolder, 'the kernel does not tell the peers of Unix sockets (sock_diag)');
        }
      }
      return guess(hidden, 'this user may not see its sockets');
    };
  }

  #hostPrograms(members: ReadonlySet<number>): [number, string][] {
    const outsiders = listProcessIds(this.#procfs).filter((pid) => !members.has(pid) && pid !== process.pid);
    const programs = new Map<number, string | null>();
    for (const pid of outsiders) {
      const known = this.#programs.get(pid);
      programs.set(pid, known === undefined ? this.#programOf(pid) : known);
    }
    // A launcher that was seen before it became Node is found after the next forget().
    this.#programs = programs;
    return [...programs].flatMap(([pid, program]) => (program ? [[pid, program]] : []));
  }

  #programOf(pid: number): string | null {
    // Reading a command line waits for that process's memory, so strangers' are left alone.
    if (!INTERPRETER.test(readStatus(pid, this.#procfs)?.name ?? '')) return null;
    const words = readWords(pid, this.#procfs);
    return words.includes('backpressure') ? null : knownProgram(words);
  }

  #holdings(callers: ReadonlyMap<number, string>): Holdings {
    const holders = new Map<number, string>();
    let hidden: string | null = null;
    for (const [pid, name] of callers) {
      const sockets = socketsOf(pid, this.#procfs);
      if (sockets === null) hidden ??= name;
      for (const inode of sockets ?? []) holders.set(inode, name);
    }
    return { holders, hidden };
  }

  /** The kernel's table is slow to read on a busy server, so that is done only for a socket that is new. */
  #tcpSockets(inodes: readonly number[], table: () => Map<number, TcpSocket>): [number, TcpSocket][] {
    const known = this.#tcp;
    const isStale = inodes.some((inode) => !known.get(inode)?.isSettled);
    this.#tcp = new Map(
      inodes.map((inode) => {
        const socket = (isStale ? table().get(inode) : known.get(inode)?.socket) ?? null;
        // At first sight it may not be connected or accepted yet.
        return [inode, { socket, isSettled: known.has(inode) }];
      }),
    );
    return [...this.#tcp].flatMap(([inode, { socket }]) => (socket ? [[inode, socket]] : []));
  }
}

function once<T>(compute: () => T): () => T {
  let result: { value: T } | undefined;
  return () => {
    result ??= { value: compute() };
    return result.value;
  };
}
