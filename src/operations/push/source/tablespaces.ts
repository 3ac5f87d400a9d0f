// What CREATE TABLESPACE and SET TABLESPACE do to the backup of a running server.

import { join } from 'node:path';
import { BackupError } from '../../../common/errors.js';
import { linkStatus, listNames } from '../../../common/live-files.js';
import type { BackupStart } from '../../../postgres/client/backup-protocol.js';
import type { Session } from '../../../postgres/client/session.js';
import type { Tablespace } from '../../../postgres/cluster-info.js';
import type { DataDirectory } from '../../../postgres/data-directory.js';
import { tablespaceLinks, versionDirectoryName } from '../../../postgres/tablespace-links.js';

/**
 * Finds the tablespaces whose CREATE TABLESPACE may lie in a backup's WAL. Replay links such a tablespace to the path
 * in that record, wherever a restore has put it. When in doubt a tablespace counts as new.
 */
export class NewTablespaces {
  readonly #session: Session;
  readonly #dir: string;
  readonly #role: 'primary' | 'standby';
  /** Created for certain before the point at which replay starts. */
  readonly #old = new Set<number>();
  readonly #seen = new Map<number, Tablespace>();

  constructor(session: Session, dir: string, role: 'primary' | 'standby') {
    this.#session = session;
    this.#dir = dir;
    this.#role = role;
  }

  /** Runs `start`, and works out which tablespaces are older than the backup that it starts. */
  async around(start: () => Promise<BackupStart>): Promise<BackupStart> {
    // A link appears before its WAL record, so only a committed row proves that the record is written. A primary's
    // checkpoint is yet to come; a standby starts from one that it has already replayed.
    if (this.#role === 'primary') await this.#addOld('SELECT oid FROM pg_tablespace');
    else await this.#addOld(OLDER_THAN_CHECKPOINT);
    const started = await start();
    if (this.#role === 'standby') {
      await this.#addOld(`${OLDER_THAN_CHECKPOINT} AND redo_lsn - '0/0' <= $1`, [String(started.lsn)]);
    }
    return started;
  }

  /** Notes the links that are there now. Call it often, and once after the backup has stopped. */
  look(): void {
    for (const link of tablespaceLinks(this.#dir)) this.#seen.set(link.oid, link);
  }

  /** `copied` may hold one that came and went between two looks. */
  list(copied: readonly Tablespace[]): Tablespace[] {
    const all = [...this.#seen.values(), ...copied.filter(({ oid }) => !this.#seen.has(oid))];
    return all.filter(({ oid }) => !this.#old.has(oid));
  }

  async #addOld(sql: string, parameters: string[] = []): Promise<void> {
    for (const { oid } of await this.#session.query<{ oid: number }>(sql, parameters)) this.#old.add(oid);
  }
}

// Rows written by a transaction that had ended when the latest checkpoint began. A shutdown checkpoint records no
// oldest active transaction, and the age of a row that was frozen long ago can be negative.
const OLDER_THAN_CHECKPOINT = `
  SELECT t.oid FROM pg_tablespace t, pg_control_checkpoint()
  WHERE age(t.xmin) NOT BETWEEN 0
    AND age(coalesce(nullif(oldest_active_xid::text, '0'), split_part(next_xid, ':', 2))::xid)`;

/**
 * Notes where each database lives, before a backup starts. Call the result when all files are read: it fails if one
 * has moved. Replay of ALTER DATABASE SET TABLESPACE deletes the new directory and copies the old one again, so it
 * loses every file that the server had removed before the backup came to it.
 */
export function watchDatabaseLocations(cluster: DataDirectory): () => void {
  const before = locationsOf(cluster);
  return () => {
    for (const [oid, location] of locationsOf(cluster)) {
      if ((before.get(oid) ?? location) === location) continue;
      throw new BackupError(
        'CLUSTER_CHANGED',
        `the database with OID ${oid} was moved or replaced during the backup, which makes the copy unusable`,
        { hint: 'run the backup again, and keep ALTER DATABASE … SET TABLESPACE apart from backups' },
      );
    }
  };
}

/** Only a database's default tablespace has its PG_VERSION. The file's identity tells of a move there and back. */
function locationsOf(cluster: DataDirectory): Map<string, string> {
  const namesIn = (path: string): string[] => (listNames(join(cluster.dir, path)) ?? []).filter((n) => /^\d+$/.test(n));
  const tablespaces = namesIn('pg_tblspc').map((oid) => `pg_tblspc/${oid}/${versionDirectoryName(cluster)}`);
  const locations = new Map<string, string>();
  for (const parent of ['base', ...tablespaces]) {
    for (const oid of namesIn(parent)) {
      const status = linkStatus(join(cluster.dir, parent, oid, 'PG_VERSION'));
      if (status) locations.set(oid, `${locations.get(oid) ?? ''}${parent} ${status.ino} ${status.mtimeNs};`);
    }
  }
  return locations;
}
