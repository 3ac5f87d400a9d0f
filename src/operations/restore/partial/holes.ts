// A restore of some of a cluster. The other relations are holes of their full sizes, in which replay writes what it can.
// They are never filled afterwards, which would bring back rows from before a truncation: who needs one begins again.
import { closeSync, openSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { basename, dirname, join } from 'node:path';
import { linkStatus, listNames } from '../../../common/live-files.js';
import { encodePath } from '../../../common/paths.js';
import type { MirroredBackup } from '../../../mirrors/backup.js';
import { databaseFileOf } from '../../../postgres/file-classes.js';
import type { Entry, FileEntry } from '../../../repository/spans/file-list.js';
import { ServerFailure } from '../../../server/failure.js';
import { makeHole } from '../target/hole.js';
import { type Attributes, applyAttributes } from '../worker/file-writer.js';

/**
 * Lies beside the PG_VERSION of each database that has holes, and holds its OID. Replay of CREATE DATABASE may copy a
 * directory, holes and all, and only this file then tells where they came from.
 */
const ORIGIN_FILE = 'direct-backup.origin';
const INVALID_PAGE = /^WARNING: {2}page \d+ of relation (\S+) (?:is uninitialized|does not exist)/;

/** Whether a file of the backup has to be fetched. */
export type Need = (file: FileEntry) => boolean;

/** What is left of a backup without its holes. */
interface Rest {
  readonly summary: { readonly files: number; readonly bytesTotal: number };
  entries(): AsyncIterable<Entry>;
}

export class Holes {
  readonly rest: Rest;
  readonly settings = {
    // WAL without full-page images changes pages that are not there. `requireReplayed` makes up for the lost check.
    ignore_invalid_pages: 'on',
    // A recycled segment would keep rows of what was left out.
    wal_recycle: 'off',
  };
  readonly #isNeeded: Need;
  /** The file numbers that were left out, by the database's OID in the backup. */
  readonly #filenodes = new Map<number, Set<number>>();
  readonly #homes: { database: number; directory: string; attributes: Attributes }[] = [];
  /** What replay said of each file that lacked a page, by the file's path. */
  readonly #invalid = new Map<string, string>();

  static async in(backup: MirroredBackup, isNeeded: Need): Promise<Holes> {
    async function* entries(): AsyncGenerator<FileEntry> {
      for await (const entry of backup.entries()) if (entry.type === 'file' && isNeeded(entry)) yield entry;
    }
    const summary = { files: 0, bytesTotal: 0 };
    for await (const { size } of entries()) {
      summary.files++;
      summary.bytesTotal += size;
    }
    return new Holes({ summary, entries }, isNeeded);
  }

  private constructor(rest: Rest, isNeeded: Need) {
    this.rest = rest;
    this.#isNeeded = isNeeded;
  }

  /** Hears of every file, and makes a hole for one that is not needed. */
  standsIn(file: FileEntry, location: string, attributes: Attributes): boolean {
    const { database, filenode = null } = databaseFileOf(file.path) ?? {};
    if (database !== undefined && basename(file.path) === 'PG_VERSION')
      this.#homes.push({ database, directory: dirname(location), attributes });
    if (this.#isNeeded(file)) return false;
    // An earlier try may have left one.
    rmSync(encodePath(location), { force: true });
    makeHole(location, file.size, attributes);
    if (database !== undefined && filenode !== null && file.size > 0)
      this.#filenodes.set(database, (this.#filenodes.get(database) ?? new Set<number>()).add(filenode));
    return true;
  }

  /** Call when every file is written. */
  markDatabases(): void {
    for (const { database, directory, attributes } of this.#homes) {
      if (!this.#filenodes.has(database)) continue;
      const fd = openSync(encodePath(join(directory, ORIGIN_FILE)), 'w');
      try {
        writeFileSync(fd, String(database));
        applyAttributes(fd, attributes);
      } finally {
        closeSync(fd);
      }
    }
  }

  /** For the log of the server that replays. */
  readonly hear = (line: string): void => {
    const [, path] = INVALID_PAGE.exec(line) ?? [];
    if (path !== undefined) this.#invalid.set(path, line);
  };

  /** Fails as replay itself would have, if a file that `isUsed` lacked a page. */
  requireReplayed(isUsed: (database: number, filenode: number) => boolean): void {
    for (const [path, said] of this.#invalid) {
      const file = databaseFileOf(path);
      if (!file || isUsed(file.database, file.filenode ?? 0)) throw new ServerFailure('it does not recover', said);
    }
  }

  /** After replay: for each database that has holes, the OID of the one in the backup that they are of. */
  originsIn(dataDir: string): Map<number, number> {
    const marked = databaseDirectories(dataDir).filter((one) => linkStatus(join(one, ORIGIN_FILE)));
    return new Map(
      marked.map((one) => [Number(basename(one)), Number(readFileSync(encodePath(join(one, ORIGIN_FILE)), 'utf8'))]),
    );
  }

  /** Whether a relation of the backup's database `origin` was left out. */
  has(origin: number | undefined, filenode: number): boolean {
    return origin !== undefined && Boolean(this.#filenodes.get(origin)?.has(filenode));
  }

  /** After replay. A hole would read as a table with no rows, but a missing file is an error. */
  removeFrom(dataDir: string): void {
    const origins = this.originsIn(dataDir);
    for (const directory of databaseDirectories(dataDir)) {
      const origin = origins.get(Number(basename(directory)));
      for (const name of listNames(directory) ?? [])
        if (this.has(origin, Number.parseInt(name, 10))) rmSync(encodePath(join(directory, name)));
    }
  }
}

function databaseDirectories(dataDir: string): string[] {
  const inside = (parent: string, pattern: RegExp): string[] =>
    (listNames(parent) ?? []).filter((name) => pattern.test(name)).map((name) => join(parent, name));
  const versions = inside(join(dataDir, 'pg_tblspc'), /^\d+$/).flatMap((one) => inside(one, /^PG_\d+_\d+$/));
  return [join(dataDir, 'base'), ...versions].flatMap((one) => inside(one, /^\d+$/));
}
