import { type BigIntStats, chmodSync, opendirSync, rmdirSync, truncateSync, unlinkSync } from 'node:fs';
import { basename, dirname, join } from 'node:path';
import { setImmediate as nextTurn } from 'node:timers/promises';
import { BackupError } from '../../../common/errors.js';
import { linkStatus, realPath } from '../../../common/live-files.js';
import { decodePath, encodePath, isWithin } from '../../../common/paths.js';
import { alignUp } from '../../../io/aligned-buffer.js';
import { syncDirectory } from '../../../io/whole-file.js';
import type { Job } from '../../../job/job.js';
import { CONTROL_FILE_PATH } from '../../../postgres/control-file.js';
import type { Entry, FileEntry } from '../../../repository/spans/file-list.js';
import { WAL_NAME } from '../cluster/wal-directory.js';
import type { DeltaPlan } from '../target/destination.js';
import { UNFINISHED_MARKER } from '../target/unfinished-marker.js';

const TURN_MS = 20;

/** A directory of the backup whose entries are still coming. */
interface Level {
  readonly path: string;
  /** Real. Null when it is not on disk. */
  readonly location: string | null;
  /** The names on disk that stay. */
  readonly kept: Set<string>;
  /** Which other names may go, in a directory that is not the cluster's alone. */
  readonly owns?: (name: string) => boolean;
}

/**
 * Leaves only the directories, and the files with a single name, that the backup has in the same place, so that what
 * is written afterwards can go through no link. It holds the names of one directory at each depth, never the tree.
 */
export class Sweep {
  readonly #job: Job;
  readonly #plan: DeltaPlan;
  readonly #open: Level[] = [];
  /** Linked places can lie inside the data directory. They are swept by way of their links, and not when met there. */
  readonly #linked: readonly string[];
  #turnEndsAtMs = 0;

  constructor(job: Job, plan: DeltaPlan) {
    this.#job = job;
    this.#plan = plan;
    const { cluster } = plan;
    const spaces = [...(cluster?.tablespaces.map(({ location }) => location) ?? []), ...(cluster?.obsolete ?? [])];
    this.#linked = [
      ...spaces.flatMap((location) => [join(location, cluster?.versionName ?? ''), join(location, UNFINISHED_MARKER)]),
      ...(cluster?.linkedWal ? [cluster.linkedWal] : []),
    ].filter((location) => isWithin(location, plan.dir));
  }

  async run(): Promise<void> {
    const { cluster } = this.#plan;
    if (cluster) {
      await this.#removeControlFile();
      // Before their links go, or a restore that resumes this one would not find them.
      for (const location of cluster.obsolete) {
        await this.#remove(join(location, cluster.versionName), { evenLinked: true });
        await syncDirectory(location);
      }
    }
    for await (const entry of this.#plan.tree()) await this.#visit(entry);
    while (this.#open.length > 0) await this.#leave();
  }

  /** From here on no server starts from the directory, whatever becomes of the restore. */
  async #removeControlFile(): Promise<void> {
    const control = join(this.#plan.dir, CONTROL_FILE_PATH);
    const location = linkStatus(dirname(control))?.isDirectory() ? control : dirname(control);
    await this.#remove(location);
    await syncDirectory(dirname(location));
  }

  async #visit(entry: Entry): Promise<void> {
    await this.#pause();
    const { path } = entry;
    if (path === '') {
      this.#enter({ path, location: this.#plan.dir, kept: new Set([UNFINISHED_MARKER]) });
      return;
    }
    const parentPath = path.slice(0, Math.max(0, path.lastIndexOf('/')));
    while (this.#open.length > 1 && this.#open.at(-1)?.path !== parentPath) await this.#leave();
    const parent = this.#open.at(-1);
    if (parent?.path !== parentPath) throw outOfPlace(path);
    if (entry.type === 'file') this.#keepFile(parent, entry);
    if (entry.type === 'directory') this.#enterDirectory(parent, path);
  }

  #enterDirectory(parent: Level, path: string): void {
    const { cluster } = this.#plan;
    const kept = new Set<string>();
    const tablespace = cluster?.tablespaces.find(({ oid }) => path === `pg_tblspc/${oid}`);
    if (tablespace) {
      this.#enter({ path, location: tablespace.location, kept, owns: (name) => name === cluster?.versionName });
      return;
    }
    const name = basename(path);
    const location = parent.location && join(parent.location, name);
    const stats = location === null ? null : linkStatus(location);
    const linkedWal = path === 'pg_wal' ? cluster?.linkedWal : null;
    const level: Level = linkedWal
      ? { path, location: linkedWal, kept, owns: (each) => WAL_NAME.test(each) }
      : { path, location: stats?.isDirectory() ? location : null, kept };
    const stays = linkedWal ? location !== null && realPath(location) === linkedWal : level.location !== null;
    if (stays) parent.kept.add(name);
    else if (stats?.isSymbolicLink() && cluster) {
      const successor = linkedWal ? `one to ${linkedWal}` : 'a directory';
      this.#job.warn(`the link ${location} is replaced by ${successor}, and what it led to is left as it is`);
    }
    this.#enter(level);
    if (path === 'pg_wal') for (const file of cluster?.carriedWal ?? []) this.#keepFile(level, file);
  }

  #enter(level: Level): void {
    const stats = level.location === null ? null : linkStatus(level.location);
    if (level.location !== null && stats) makeAccessible(level.location, stats);
    this.#open.push(level);
  }

  #keepFile(parent: Level, { path, size }: FileEntry): void {
    const name = basename(path);
    if (parent.location === null || parent.kept.has(name)) return;
    const location = join(parent.location, name);
    const stats = linkStatus(location);
    // A write would show under the file's other names, and only its owner can set its mode and time.
    if (!stats?.isFile() || stats.nlink > 1n || ![0, Number(stats.uid)].includes(process.geteuid?.() ?? 0)) return;
    makeAccessible(location, stats);
    // The space may be needed before this file's turn comes.
    if (stats.size > alignUp(size)) truncateSync(encodePath(location), alignUp(size));
    parent.kept.add(name);
  }

  async #leave(): Promise<void> {
    const { location, kept, owns } = this.#open.pop() ?? {};
    if (!location) return;
    for (const name of namesIn(location)) {
      if (kept?.has(name) || owns?.(name) === false) continue;
      await this.#remove(join(location, name), { evenLinked: owns !== undefined });
    }
  }

  /** Follows no link. Returns false if something had to stay. */
  async #remove(location: string, { evenLinked = false } = {}): Promise<boolean> {
    await this.#pause();
    if (!evenLinked && this.#linked.some((linked) => isWithin(location, linked))) return false;
    const stats = linkStatus(location);
    if (!stats?.isDirectory()) {
      if (stats) unlinkSync(encodePath(location));
      return true;
    }
    if (basename(location) === 'lost+found') return false;
    if (stats.dev !== linkStatus(dirname(location))?.dev) {
      this.#job.warn(`${location} is not in the backup, but is left as it is: another file system is mounted there`);
      return false;
    }
    makeAccessible(location, stats);
    let isEmpty = true;
    for (const name of namesIn(location))
      if (!(await this.#remove(join(location, name), { evenLinked }))) isEmpty = false;
    if (isEmpty) rmdirSync(encodePath(location));
    return isEmpty;
  }

  // The calls are synchronous because a trip through the thread pool costs more than most of them.
  async #pause(): Promise<void> {
    if (performance.now() < this.#turnEndsAtMs) return;
    await nextTurn();
    this.#job.signal.throwIfAborted();
    this.#turnEndsAtMs = performance.now() + TURN_MS;
  }
}

/** The names in a directory, a few at a time. */
export function* namesIn(location: string): Generator<string> {
  // Node's types leave out the encoding that gives a name's bytes.
  const directory = opendirSync(encodePath(location), { encoding: 'buffer' as BufferEncoding });
  try {
    for (let entry = directory.readSync(); entry; entry = directory.readSync())
      yield decodePath(Buffer.from(entry.name));
  } finally {
    directory.closeSync();
  }
}

function makeAccessible(location: string, stats: BigIntStats): void {
  const needed = stats.isDirectory() ? 0o700 : 0o600;
  if ((Number(stats.mode) & needed) !== needed) chmodSync(encodePath(location), needed);
}

export function outOfPlace(path: string): BackupError {
  return new BackupError('OBJECT_DAMAGED', `the backup's file list has ${JSON.stringify(path)} out of place`, {
    hint: 'the repository was damaged or altered; use another backup',
  });
}
