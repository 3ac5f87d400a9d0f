import { execFileSync } from 'node:child_process';
import { copyFile, rm } from 'node:fs/promises';
import { describe, expect, test } from 'vitest';
import type { SourceFile } from '../../../../src/operations/push/source/source.js';
import { SAMPLED_VERSIONS, startCluster } from '../../../support/cluster.js';
import { tempDir } from '../../../support/temp.js';
import { caughtUp, collect, failureOf, leftovers, open, scalar, until } from './copy-source.js';

const initdbArgs = ['--wal-segsize=1'];

describe.each(SAMPLED_VERSIONS)('PostgreSQL %i', (version) => {
  test('an abort during a spread checkpoint leaves neither a slot nor a backend', async () => {
    const cluster = await startCluster({ version, initdbArgs, settings: { checkpoint_timeout: '1h' } });
    await cluster.sql('CREATE TABLE t AS SELECT generate_series(1, 200000) n');
    const abort = new AbortController();
    const { source } = await open(cluster.dir, { checkpoint: 'spread', signal: abort.signal });
    const outcome = source.begin().catch((error) => error);
    await until(cluster, `SELECT count(*) = 1 FROM pg_stat_activity WHERE wait_event = 'CheckpointDone'`);
    expect(await leftovers(cluster)).toHaveLength(2);

    abort.abort();

    expect(await outcome).toMatchObject({ code: 'ABORTED' });
    await source.close();
    expect(await leftovers(cluster)).toEqual([]);
  });

  test('a promotion fails the backup while it is still copying', async () => {
    const standby = await (await startCluster({ version, initdbArgs })).standby();
    const { source } = await open(standby.dir);
    await source.begin();
    await standby.sql('SELECT pg_promote()');
    await expect(collect(source.closingEntries())).rejects.toMatchObject({ code: 'CLUSTER_CHANGED' });
    expect(await failureOf(source)).toMatchObject({
      code: 'CLUSTER_CHANGED',
      message: expect.stringContaining('promoted'),
    });
  });

  test('a slot that outgrows max_slot_wal_keep_size fails the backup and names the setting', async () => {
    const cluster = await startCluster({ version, initdbArgs, settings: { max_slot_wal_keep_size: '1MB' } });
    const { source } = await open(cluster.dir);
    await source.begin();
    await cluster.sql('CREATE TABLE t AS SELECT generate_series(1, 100000) n; CHECKPOINT');
    expect((await failureOf(source)).hint).toContain('max_slot_wal_keep_size (1MB)');
    await expect(collect(source.closingEntries())).rejects.toMatchObject({ code: 'POSTGRES_CONNECTION' });
  });
});

test('a killed connection fails the backup at once', async () => {
  const cluster = await startCluster({ initdbArgs });
  const { source } = await open(cluster.dir);
  await source.begin();
  await cluster.sql(`SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE application_name = 'direct-backup'`);
  expect(await failureOf(source)).toMatchObject({
    code: 'POSTGRES_CONNECTION',
    message: expect.stringContaining('administrator'),
  });
  await source.close();
  expect(await leftovers(cluster)).toEqual([]);
});

test('a standby that moves to another timeline during the backup fails it', async () => {
  const primary = await startCluster({ initdbArgs, settings: { wal_keep_size: '64MB' } });
  const heir = await primary.standby();
  const standby = await heir.standby();
  const { source } = await open(standby.dir);
  await source.begin();
  await heir.sql('SELECT pg_promote()');
  await heir.sql('CREATE TABLE t AS SELECT 1 n');
  await caughtUp(standby, heir);
  await standby.sql('CHECKPOINT');
  await expect(collect(source.closingEntries())).rejects.toMatchObject({
    code: 'CLUSTER_CHANGED',
    message: expect.stringContaining('timeline 1 to 2'),
  });
});

test('a segment that is replaced or removed after it was read fails the backup', async () => {
  const cluster = await startCluster({ initdbArgs });
  const { source } = await open(cluster.dir);
  await source.begin();
  await cluster.sql('CREATE TABLE t AS SELECT generate_series(1, 50000) n');
  const [first, second] = (await collect(source.closingEntries())).filter(
    (entry): entry is SourceFile => entry.type === 'file',
  );
  await copyFile(second.location, first.location);
  await expect(source.finish()).rejects.toMatchObject({ code: 'WAL_INVALID' });
  await rm(first.location);
  await expect(source.finish()).rejects.toMatchObject({ code: 'WAL_MISSING' });
});

test("another cluster, a clone and the directory's own standby are each the wrong server", async () => {
  const cluster = await startCluster({ initdbArgs });
  const others = [
    await startCluster({ checksums: false }),
    await startCluster({ initdbArgs }),
    await cluster.standby(),
  ];
  for (const other of others) {
    await expect(open(cluster.dir, { dbname: other.conninfo })).rejects.toMatchObject({ code: 'WRONG_SERVER' });
    expect(await leftovers(other)).toEqual([]);
  }
});

test('a copy of a running standby, whose postmaster.pid leads to the original, is the wrong directory', async () => {
  const standby = await (await startCluster({ initdbArgs })).standby();
  const copy = await tempDir();
  execFileSync('cp', ['-a', '--parents', 'PG_VERSION', 'postmaster.pid', 'global', 'pg_replslot', copy], {
    cwd: standby.dir,
  });
  const { source } = await open(copy);
  await expect(source.begin()).rejects.toMatchObject({ code: 'WRONG_SERVER' });
});

test('wal_level = minimal is refused', async () => {
  const cluster = await startCluster({ initdbArgs, settings: { wal_level: 'minimal', max_wal_senders: 0 } });
  await expect(open(cluster.dir)).rejects.toMatchObject({
    code: 'POSTGRES_SETTING',
    hint: expect.stringContaining('wal_level = replica'),
  });
});

test('a server without a free slot is refused', async () => {
  const cluster = await startCluster({ initdbArgs, settings: { max_replication_slots: 1 } });
  await scalar(cluster, `SELECT pg_create_physical_replication_slot('taken')`);
  await expect(open(cluster.dir)).rejects.toMatchObject({
    code: 'POSTGRES_SETTING',
    hint: expect.stringContaining('max_replication_slots'),
  });
});

test('a standby whose primary writes no full pages is refused', async () => {
  const primary = await startCluster({ initdbArgs });
  const standby = await primary.standby();
  await primary.sql('ALTER SYSTEM SET full_page_writes = off');
  await primary.sql('SELECT pg_reload_conf()');
  await expect
    .poll(() => scalar(primary, 'CHECKPOINT; SELECT full_page_writes FROM pg_control_checkpoint()'))
    .toBe(false);
  await caughtUp(standby, primary);
  const { source } = await open(standby.dir);
  await expect(source.begin()).rejects.toMatchObject({
    code: 'POSTGRES_SETTING',
    message: expect.stringContaining('full_page_writes'),
  });
});
