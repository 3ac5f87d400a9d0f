import { readdir } from 'node:fs/promises';
import { join } from 'node:path';
import type pg from 'pg';
import { type ArchivedEvent, init, push, walPush } from '../../../src/index.js';
import { startCluster } from '../../support/cluster.js';
import type { Settings } from '../../support/servers/postgres-server.js';
import { tempDir } from '../../support/temp.js';

export type Expected = Pick<ArchivedEvent, 'xid' | 'database' | 'kind' | 'table' | 'rows'>;

/** A server that keeps its WAL until `archive` is called, which saves starting Node.js for each segment. */
export async function startScenario(options: { version?: number; templates?: boolean; settings?: Settings } = {}) {
  const cluster = await startCluster({
    ...options,
    initdbArgs: ['--wal-segsize=1'],
    settings: { archive_mode: 'on', archive_command: '', autovacuum: 'off', max_wal_size: '1GB', ...options.settings },
  });
  const repo = join(await tempDir(), 'repository');
  await init({ repo });
  const passed = new Set<string>();
  const finishSegment = async () => {
    await cluster.sql('SELECT pg_switch_wal()');
    const statuses = await readdir(join(cluster.dir, 'pg_wal/archive_status'));
    const names = statuses.flatMap((name) => /^(.*)\.ready$/.exec(name)?.[1] ?? []).filter((name) => !passed.has(name));
    for (const name of names) passed.add(name);
    return names.sort();
  };
  return {
    cluster,
    repo,
    push: () => push({ dir: cluster.dir, repo, dbname: cluster.conninfo, pace: 'off' }),
    async archive() {
      for (const name of await finishSegment())
        await walPush({ dir: cluster.dir, repo, path: join(cluster.dir, 'pg_wal', name) });
    },
    /** What has been written since `archive` never gets there. */
    loseWal: finishSegment,
  };
}

/** Begins a transaction, and returns its xid. */
export async function begin(session: pg.Client, sql: string): Promise<number> {
  const results = await session.query(`BEGIN; ${sql}; SELECT txid_current()::int AS xid`);
  return [results].flat().at(-1)?.rows[0].xid;
}

export async function commit(session: pg.Client, sql: string): Promise<number> {
  const xid = await begin(session, sql);
  await session.query('COMMIT');
  return xid;
}

export const filled = (name: string, rows: number) =>
  `CREATE TABLE ${name} (id int, note text); INSERT INTO ${name} SELECT generate_series(1, ${rows})`;

export const brief = ({ xid, database, kind, table, rows }: ArchivedEvent): Expected => ({
  xid,
  database,
  kind,
  table,
  rows,
});
