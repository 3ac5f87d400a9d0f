import { readdir, realpath, rm } from 'node:fs/promises';
import type { PushResult } from '../../src/index.js';
import { parseLsn } from '../../src/postgres/wal/lsn.js';
import { newRepository, startArchiving, walPush } from '../operations/push/source/wal/archive-push-scenario.js';
import type { Cluster } from '../support/cluster.js';
import type { Dice } from '../support/dice.js';
import { BIG, CHANGES, type ChangeName, INHERITED, TABLESPACES } from './changes.js';
import { type Contents, createTableSql, sqlIn, TEMPLATE } from './contents.js';

/** A restore point, and what the cluster held there. */
export interface Moment {
  readonly name: string;
  readonly timeline: number;
  readonly lsn: bigint;
  readonly contents: Contents;
}

export interface Backup {
  readonly result: PushResult;
  /** It restores to one of these. There are several when the cluster changed while the backup ended. */
  readonly moments: readonly Moment[];
}

/** A cluster that archives to a repository, and what should be true of both. */
export class World {
  /** The past of `server`, without what point-in-time restores have undone. */
  history: Moment[] = [];
  /** Those that were not pruned, oldest first. */
  backups: Backup[] = [];
  /** Set while nothing but SQL has happened since this server's last backup, so that no method may fall back. */
  calmServer: Cluster | null = null;
  readonly journal: string[] = [];
  readonly counts: Record<string, number> = {};
  #names = 0;

  private constructor(
    readonly dice: Dice,
    readonly repo: string,
    public server: Cluster,
  ) {}

  static async create(dice: Dice, version: number): Promise<World> {
    const repo = await newRepository();
    const settings = { wal_keep_size: '64MB', ...(version >= 17 && { summarize_wal: 'on' }) };
    const world = new World(dice, repo, await startArchiving(walPush(repo), { version, templates: true, settings }));
    const { server } = world;
    // Nothing changes or checks it, and every restore would write its files.
    await server.sql('ALTER DATABASE template0 IS_TEMPLATE false');
    await server.sql('DROP DATABASE template0');
    for (const name of TABLESPACES) await server.sql(`CREATE TABLESPACE ${name} LOCATION '${await server.ownedDir()}'`);
    for (const table of [BIG, INHERITED]) {
      const extensions = 'CREATE EXTENSION amcheck; CREATE EXTENSION pg_visibility';
      await sqlIn(server, table.database, `${extensions}; ${createTableSql(table)}`);
    }
    for (const database of ['postgres', TEMPLATE]) await sqlIn(server, database, 'VACUUM (FREEZE, ANALYZE)');
    await world.mark({ databases: ['postgres'], tables: [BIG] });
    return world;
  }

  get contents(): Contents {
    return this.history.at(-1).contents;
  }

  count(what: string, details = ''): void {
    this.counts[what] = (this.counts[what] ?? 0) + 1;
    this.journal.push(`${what} ${details}`);
  }

  /** Returns the SQL. */
  async change(name: ChangeName): Promise<string> {
    const { contents, dice, server } = this;
    const freshName = `t${this.#names++}`;
    const { database, sql, after } = CHANGES[name]({ contents, dice, version: server.version, freshName });
    this.count('changes', `in ${database}: ${sql.replace(/\s+/g, ' ')}`);
    await sqlIn(server, database, sql);
    await this.mark(after);
    return sql;
  }

  /** Taking a transaction id makes the server flush the restore point, so that no crash loses it. */
  async mark(contents = this.contents): Promise<void> {
    const name = `m${this.#names++}`;
    const [{ lsn, segment }] = await this.server.sql(
      'SELECT lsn, pg_walfile_name(lsn) AS segment, txid_current() FROM pg_create_restore_point($1) lsn',
      [name],
    );
    this.history.push({ name, timeline: Number.parseInt(segment.slice(0, 8), 16), lsn: parseLsn(lsn), contents });
  }

  /** Call it when the history has a moment after the backup. */
  record(result: PushResult): Backup {
    const { role, startLsn, stopLsn } = result.postgres;
    // A standby's backup is consistent at the last page written out, which may be anywhere on the way.
    const earliest = parseLsn(role === 'standby' ? startLsn : stopLsn);
    const first = this.history.findLastIndex(({ lsn }) => lsn <= earliest);
    const last = this.history.findIndex(({ lsn }) => lsn > parseLsn(stopLsn));
    const backup = { result, moments: this.history.slice(first, last + 1) };
    this.backups.push(backup);
    return backup;
  }
}

export function drawPace(world: Pick<World, 'dice' | 'count'>): 'auto' | 'off' {
  const pace = world.dice.pick(['auto', 'off'] as const);
  world.count(`jobs with --pace ${pace}`);
  return pace;
}

/** Stops a server, and frees the disk that it took. */
export async function discard(server: Cluster): Promise<void> {
  await server.stop('immediate');
  const links = await readdir(`${server.dir}/pg_tblspc`);
  const tablespaces = await Promise.all(links.map((oid) => realpath(`${server.dir}/pg_tblspc/${oid}`)));
  for (const dir of [server.dir, ...tablespaces]) await rm(dir, { recursive: true });
}
