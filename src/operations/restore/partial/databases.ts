// `restore --database`: the other databases are holes during replay, and are dropped before the cluster is unlocked.
import { readFile, rm } from 'node:fs/promises';
import { join, resolve } from 'node:path';
import { BackupError, usageError } from '../../../common/errors.js';
import { listNames } from '../../../common/live-files.js';
import { decodePath, encodePath } from '../../../common/paths.js';
import type { Job } from '../../../job/job.js';
import type { MirroredBackup } from '../../../mirrors/backup.js';
import { databaseFileOf, REPLAY_DIRECTORY } from '../../../postgres/file-classes.js';
import { findPrograms, type Programs } from '../../../server/programs.js';
import type { SupervisedServer } from '../../../server/supervised-server.js';
import type { RecoverySetup } from '../recovery/setup.js';
import { readMarker } from '../target/unfinished-marker.js';
import { Holes } from './holes.js';
import { type Named, StoredCatalogs } from './stored-catalogs.js';

/** Programs connect to these by default, and CREATE DATABASE copies them. */
const ALWAYS_KEPT = ['postgres', 'template0', 'template1'];
const LIST_PATH = `${REPLAY_DIRECTORY}/databases`;
const LIST_DATABASES = `COPY (SELECT oid, encode(convert_to(datname, getdatabaseencoding()), 'hex') FROM pg_database) TO PROGRAM 'cat >${LIST_PATH}'\n`;
/** In TwoPhaseFileHeader, of access/xact.h. */
const PREPARED_DATABASE_AT = 12;

interface Options {
  readonly dir: string;
  readonly database?: string | readonly string[] | undefined;
  readonly delta?: boolean | undefined;
  readonly standby?: boolean | undefined;
  readonly noRecover?: boolean | undefined;
  readonly pgBin?: string | undefined;
}

/** It lasts through every try of one restore. */
export class DatabaseChoice {
  /** Replay has shown that one is made of a database that was left out. The next try has that too. */
  hasGrown = false;
  dropped: readonly string[] = [];
  programs: Programs | undefined;
  readonly #names: readonly string[];
  readonly #pgBin: string | undefined;
  /** By their OIDs in the backup, each with a word on why. */
  readonly #sources = new Map<number, string>();
  #stored: readonly Named[] = [];
  #holes: Holes | undefined;

  /** Null if the restore is to keep them all. */
  static async of({ dir, database, delta, standby, noRecover, pgBin }: Options): Promise<DatabaseChoice | null> {
    if (database === undefined) return null;
    const names = [database].flat();
    if (names.length === 0 || names.includes('')) throw usageError('--database names no database', 'give it a name');
    if (standby || noRecover) {
      throw usageError(
        `--database cannot go with ${standby ? '--standby' : '--no-recover'}, since the other databases are dropped after replay`,
        'leave out one of them',
      );
    }
    if (delta && !(await readMarker(resolve(dir)))) {
      throw usageError(
        `--database with --delta would destroy the other databases in ${dir}`,
        'restore into an empty directory, or get one database back with `direct-backup extract`',
      );
    }
    return new DatabaseChoice(names, pgBin);
  }

  private constructor(names: readonly string[], pgBin: string | undefined) {
    this.#names = names;
    this.#pgBin = pgBin;
  }

  async choose(job: Job, stored: MirroredBackup, recovery: RecoverySetup | null): Promise<Holes> {
    const { summary } = stored;
    this.hasGrown = false;
    if (!recovery) throw usageError(`backup ${summary.id} is of a plain directory`, 'leave out --database');
    const { method, replay } = recovery;
    const { version } = replay.backup.cluster;
    const found =
      method.kind === 'server' ? method : await findPrograms({ version, pgBin: this.#pgBin, signal: job.signal });
    if ('why' in found) {
      throw usageError(
        `--database needs a server to drop the other databases, but ${found.why}`,
        `install PostgreSQL ${version}, and let the directory's owner reach it and the directory`,
      );
    }
    this.programs = found;

    this.#stored = await (await StoredCatalogs.of(stored, null, replay.walPath.carried.control.pageSize)).databases();
    for (const name of this.#names.filter((one) => !this.#stored.some((database) => database.name === one))) {
      if (!replay.hasRecords) throw noSuchDatabase(name, this.#stored);
      job.warn(
        `backup ${summary.id} has no database ${JSON.stringify(name)}; the restore fails unless replay makes one`,
      );
    }
    for (const why of this.#sources.values()) job.warn(`${why}, so the restore begins again with that too`);
    const kept = new Set([...this.#stored.filter(this.#isKept).map(({ oid }) => oid), ...this.#sources.keys()]);
    this.#holes = await Holes.in(stored, ({ path }) => {
      const file = databaseFileOf(path);
      return !file?.filenode || kept.has(file.database);
    });
    return this.#holes;
  }

  /** For a server that has stopped at the target. */
  readonly dropOthers = async (server: SupervisedServer, settings: Readonly<Record<string, string>>): Promise<void> => {
    const { dataDir } = server.context;
    const holes = this.#holes as Holes;
    await server.runAlone('its databases cannot be listed', LIST_DATABASES, { settings });
    const lines = (await readFile(encodePath(join(dataDir, LIST_PATH)), 'utf8')).trim().split('\n');
    const all = lines.map((line): Named => {
      const [oid, name = ''] = line.split('\t');
      return { oid: Number(oid), name: decodePath(Buffer.from(name, 'hex')) };
    });
    const absent = this.#names.find((name) => !all.some((database) => database.name === name));
    if (absent !== undefined) throw noSuchDatabase(absent, all);
    const [kept, others] = [all.filter(this.#isKept), all.filter((one) => !this.#isKept(one))];
    this.#requireWhole(kept, holes.originsIn(dataDir));
    holes.requireReplayed((database) => kept.some(({ oid }) => oid === database));

    await forgetPrepared(dataDir, others);
    await server.runAlone('the other databases cannot be dropped', others.map(dropStatements).join(''), { settings });
    this.dropped = others.map(({ name }) => name).sort();
  };

  readonly #isKept = ({ name }: Named): boolean => this.#names.includes(name) || ALWAYS_KEPT.includes(name);

  #requireWhole(kept: readonly Named[], origins: ReadonlyMap<number, number>): void {
    const reasons = kept.flatMap(({ oid, name }) => {
      const origin = origins.get(oid);
      if (origin === undefined) return [];
      const source = this.#stored.findLast((one) => one.oid === origin)?.name ?? String(origin);
      const why = `the database ${JSON.stringify(name)} was renamed or copied from the backup's ${JSON.stringify(source)}`;
      this.hasGrown ||= !this.#sources.has(origin);
      this.#sources.set(origin, why);
      return why;
    });
    if (reasons.length > 0)
      throw new BackupError('RECOVERY_FAILED', reasons.join('; '), { hint: 'restore without --database' });
  }
}

export function noSuchDatabase(name: string, known: readonly Named[]): BackupError {
  const names = [...new Set(known.map((one) => one.name))].filter((one) => one !== name && !/^template[01]$/.test(one));
  return new BackupError('DATABASE_NOT_FOUND', `there is no database ${JSON.stringify(name)} at the target`, {
    hint: `if it was dropped, choose an earlier target, which \`direct-backup events\` shows; the backup or its WAL has ${names.sort().slice(0, 20).join(', ') || 'no other'}`,
  });
}

/** A prepared transaction bars its database's drop, and can be ended only from inside that. Without its file it has aborted. */
async function forgetPrepared(dataDir: string, databases: readonly Named[]): Promise<void> {
  for (const name of listNames(join(dataDir, 'pg_twophase')) ?? []) {
    const path = encodePath(join(dataDir, 'pg_twophase', name));
    const database = (await readFile(path)).readUInt32LE(PREPARED_DATABASE_AT);
    if (databases.some(({ oid }) => oid === database)) await rm(path);
  }
}

/** By OID, since a name may hold anything. Its subscriptions cannot be dropped from outside it either. */
function dropStatements({ oid }: Named): string {
  const name = `direct_backup_left_out_${oid}`;
  const subscriptions = `SELECT oid FROM pg_subscription WHERE subdbid = ${oid}`;
  return [
    'SET search_path = pg_catalog',
    'SET default_transaction_read_only = off',
    `SELECT pg_replication_origin_drop(roname) FROM pg_replication_origin, (${subscriptions}) s WHERE roname ~ ('^pg_' || s.oid || '(_|$)')`,
    `DELETE FROM pg_shdepend WHERE classid = 'pg_subscription'::regclass AND objid IN (${subscriptions})`,
    `DELETE FROM pg_subscription WHERE subdbid = ${oid}`,
    `UPDATE pg_database SET datname = '${name}', datistemplate = false WHERE oid = ${oid}`,
    `DROP DATABASE ${name}\n`,
  ].join('\n');
}
