import { readdirSync, rmSync, truncateSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, test } from 'vitest';
import { startBackup, stopBackup } from '../../../src/postgres/client/backup-protocol.js';
import { Session } from '../../../src/postgres/client/session.js';
import { inspectDataDirectory } from '../../../src/postgres/data-directory.js';
import { readChangedBlocks } from '../../../src/postgres/summaries/changed-blocks.js';
import { formatLsn } from '../../../src/postgres/wal/lsn.js';
import { catchUp, valueIn, waitUntil } from '../../operations/push/scenario.js';
import { flipBit } from '../../operations/wal-push/scenario.js';
import { cleanUpLater } from '../../support/cleanup.js';
import { type Cluster, POSTGRES_VERSIONS, startCluster } from '../../support/cluster.js';

const PAGE = 8192;
const SEGMENT_BYTES = 2 ** 30;

/** Starts a backup as a role that may do nothing else, and ends it again. */
async function backupOf(server: Cluster) {
  const { signal } = new AbortController();
  const login = { host: server.socketDir, port: server.port, user: 'humble', database: 'postgres' };
  const session = await Session.open(login, signal);
  cleanUpLater(() => session.close());
  const start = await startBackup(session, server.version, 'fast');
  await stopBackup(session, server.version, start);
  const cluster = await inspectDataDirectory(server.dir);
  const since = (earlier, more = {}) =>
    readChangedBlocks({ session, cluster, from: earlier.start, to: start, signal, ...more });
  return { start, cluster, since };
}

async function summarizing(version: number, settings = {}) {
  const summarize = version >= 17 ? { summarize_wal: 'on' } : {};
  const server = await startCluster({
    version,
    templates: true,
    settings: { ...summarize, autovacuum: 'off', ...settings },
  });
  const functions = version >= 15 ? 'pg_backup_start, pg_backup_stop' : 'pg_start_backup, pg_stop_backup(bool, bool)';
  await server.sql(`CREATE ROLE humble LOGIN; GRANT EXECUTE ON FUNCTION ${functions} TO humble`);
  await createPages(server, 'pages', 20);
  return server;
}

/** Row n is alone on page n, with room for updates. */
async function createPages(server: Cluster, table: string, count: number, tablespace = 'pg_default') {
  await server.sql(`
    CREATE TABLE ${table} WITH (fillfactor = 10) TABLESPACE ${tablespace}
      AS SELECT n, repeat('x', 500) AS pad FROM generate_series(0, ${count - 1}) n`);
  // The first scan sets hint bits, which logs every page.
  await server.sql(`SELECT count(*) FROM ${table}`);
}

const touch = (server: Cluster, n: number) => server.sql(`UPDATE pages SET n = n WHERE ctid = '(${n},1)'`);

async function pagesOf(changed, server: Cluster, table: string, count = 20) {
  expect(changed.unusable).toBeUndefined();
  return pagesIn(changed.rangesOf(await valueIn(server, `pg_relation_filepath('${table}')`), 0, count * PAGE));
}

function pagesIn(ranges) {
  return ranges.flatMap(([offset, bytes]) => Array.from({ length: bytes / PAGE }, (_, n) => offset / PAGE + n));
}

/** Runs `work` while the summarizer is held still. */
async function withoutSummarizer(server: Cluster, work: () => Promise<void>) {
  await waitUntil(server, "SELECT wait_event = 'WalSummarizerWal' FROM pg_stat_activity WHERE backend_type ~ 'summar'");
  const pid = await valueIn(server, 'SELECT summarizer_pid FROM pg_get_wal_summarizer_state()');
  process.kill(pid, 'SIGSTOP');
  await work().finally(() => process.kill(pid, 'SIGCONT'));
}

test('a server before PostgreSQL 17 has no summaries', async () => {
  const backup = await backupOf(await summarizing(Math.min(...POSTGRES_VERSIONS)));
  const cluster = { ...backup.cluster, version: Math.min(backup.cluster.version, 16) };
  expect(await backup.since(backup, { cluster })).toEqual({ unusable: 'WAL summaries need PostgreSQL 17 or later' });
});

describe.each(POSTGRES_VERSIONS.filter((version) => version >= 17))('PostgreSQL %i', (version) => {
  test('summaries wait their turn, and one that the spare memory cannot hold is not read', async () => {
    const server = await summarizing(version);
    const first = await backupOf(server);
    await touch(server, 7);
    const second = await backupOf(server);
    const admitted = [];
    const tight = { spareBytes: 0, admit: async (bytes) => admitted.push(bytes) };
    expect(await pagesOf(await second.since(first, tight), server, 'pages')).toEqual([7]);
    expect(admitted).not.toEqual([]);

    const summaries = join(server.dir, 'pg_wal/summaries');
    for (const name of readdirSync(summaries).filter((one) => /^\w{40}\./.test(one)))
      truncateSync(join(summaries, name), 5 * 2 ** 20);
    expect((await second.since(first, tight)).unusable).toMatch(/longer than 4194304 bytes/);
  });

  test('the changed blocks are those that pg_wal_summary_contents names', async () => {
    const server = await summarizing(version);
    await server.sql(`CREATE TABLESPACE far LOCATION '${await server.ownedDir()}'`);
    await createPages(server, 'dense', 4500);
    await createPages(server, 'distant', 20, 'far');
    await createPages(server, 'shrunk', 20);
    const first = await backupOf(server);
    await server.sql('UPDATE dense SET n = n WHERE n % 20 > 0; UPDATE distant SET n = n WHERE n IN (4, 5)');
    await touch(server, 7);
    await server.sql('CHECKPOINT; DELETE FROM shrunk WHERE n >= 15');
    await touch(server, 3);
    await server.sql('VACUUM shrunk');
    await server.sql('CREATE DATABASE copied STRATEGY file_copy');
    const second = await backupOf(server);

    const changed = await second.since(first);

    expect(await pagesOf(changed, server, 'pages')).toEqual([3, 7]);
    expect(await pagesOf(changed, server, 'distant')).toEqual([4, 5]);
    expect(await pagesOf(changed, server, 'dense', 4500)).toHaveLength(4275);
    expect((await pagesOf(changed, server, 'shrunk')).slice(-5)).toEqual([15, 16, 17, 18, 19]);
    const copied = await valueIn(server, "SELECT oid FROM pg_database WHERE datname = 'copied'");
    expect(changed.rangesOf(`base/${copied}/1259`, 0, PAGE)).toBeNull();
    const relations = await server.sql(
      `SELECT pg_relation_filepath(c.oid) AS path, coalesce(min(relblocknumber) FILTER (WHERE is_limit_block), 5000)::int AS limit,
         coalesce(array_agg(relblocknumber::int) FILTER (WHERE NOT is_limit_block), '{}') AS blocks
       FROM pg_class c LEFT JOIN (
         SELECT b.* FROM pg_available_wal_summaries() s, pg_wal_summary_contents(tli, start_lsn, end_lsn) b
         WHERE start_lsn >= $1 AND end_lsn <= $2 AND relforknumber = 0 AND reldatabase IN (0, 5)
       ) b ON b.relfilenode = pg_relation_filenode(c.oid)
       WHERE pg_relation_filenode(c.oid) IS NOT NULL GROUP BY c.oid`,
      [formatLsn(first.start.lsn), formatLsn(second.start.lsn)],
    );
    expect(relations.filter(({ path, blocks }) => path.startsWith('global/') && blocks.length > 0)).not.toEqual([]);
    for (const { path, limit, blocks } of relations) {
      const named = new Set(blocks);
      const expected = [...Array(5000).keys()].filter((n) => n >= limit || named.has(n));
      expect(pagesIn(changed.rangesOf(path, 0, 5000 * PAGE)), path).toEqual(expected);
    }
    expect((await second.since(second)).rangesOf('global/1262', 0, SEGMENT_BYTES)).toEqual([]);
  });

  test("a standby's summarizer is woken from its nap, and summaries lead across its promotion", async () => {
    const primary = await summarizing(version);
    const standby = await primary.standby();
    const checkpointed = async () => {
      await primary.sql('CHECKPOINT');
      await catchUp(standby, primary);
      return backupOf(standby);
    };
    const first = await checkpointed();
    // Each waking that finds no WAL doubles the nap, up to 30 seconds.
    for (let n = 0; n < 12; n++) await standby.sql('SELECT pg_reload_conf(), pg_sleep(0.05)');
    await touch(primary, 1);
    const second = await checkpointed();
    expect(await pagesOf(await second.since(first, { waitMs: 10_000 }), standby, 'pages')).toEqual([1]);

    await touch(primary, 2);
    await catchUp(standby, primary);
    await standby.sql('SELECT pg_promote()');
    await touch(standby, 3);
    await touch(primary, 4);
    const stray = await backupOf(primary);
    const third = await backupOf(standby);

    expect(third.start.timeline).toBe(2);
    expect(await pagesOf(await third.since(first), standby, 'pages')).toEqual([1, 2, 3]);
    expect((await third.since(stray)).unusable).toMatch(/on timeline 1, is not in this server's past$/);
  });

  test('summaries lead across a crash, and across a promotion at the edge of a segment', async () => {
    const primary = await summarizing(version, { wal_keep_size: '128MB' });
    const standby = await primary.standby();
    const first = await backupOf(primary);
    await touch(primary, 1);
    await primary.sql('SELECT pg_switch_wal()');
    await catchUp(standby, primary);
    await primary.stop('immediate');
    await standby.sql('SELECT pg_promote()');
    await touch(standby, 2);
    await standby.stop('immediate');
    await standby.start();
    await touch(standby, 3);

    expect(await pagesOf(await (await backupOf(standby)).since(first), standby, 'pages')).toEqual([1, 2, 3]);
  });

  test('a damaged summary, a missing one and a summarizer that is behind make the answer unusable', async () => {
    const server = await summarizing(version);
    const first = await backupOf(server);
    const second = await backupOf(server);
    await touch(server, 1);
    let third: typeof first;
    await withoutSummarizer(server, async () => {
      third = await backupOf(server);
      expect((await third.since(second, { waitMs: 100 })).unusable).toMatch(/^the WAL summarizer is behind/);
      await expect(third.since(second, { signal: AbortSignal.timeout(50) })).rejects.toMatchObject({ code: 'ABORTED' });
    });
    expect(await pagesOf(await third.since(first), server, 'pages')).toEqual([1]);
    const dir = join(server.dir, 'pg_wal/summaries');
    const path = join(dir, readdirSync(dir).sort().at(-2));

    await flipBit(path);
    expect(await third.since(first)).toEqual({ unusable: `the WAL summary ${path} is damaged: its checksum is wrong` });
    rmSync(path);
    expect((await third.since(first)).unusable).toMatch(`no WAL summary begins at ${formatLsn(first.start.lsn)} on`);
    expect(await pagesOf(await third.since(second), server, 'pages')).toEqual([1]);
  });

  test('WAL that was recycled while summarize_wal was off is not waited for', async () => {
    const server = await summarizing(version, { summarize_wal: 'off' });
    const first = await backupOf(server);
    await backupOf(server);
    expect(await (await backupOf(server)).since(first)).toEqual({ unusable: 'summarize_wal is off' });
    await server.sql('ALTER SYSTEM SET summarize_wal = on');
    await server.sql('SELECT pg_reload_conf()');

    await withoutSummarizer(server, async () => {
      const last = await backupOf(server);
      rmSync(join(server.dir, 'pg_wal/summaries'), { recursive: true });
      expect((await last.since(first)).unusable).toMatch(/^no WAL summary begins at/);
    });
  });
});
