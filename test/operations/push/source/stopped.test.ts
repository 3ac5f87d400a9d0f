import { spawnSync } from 'node:child_process';
import { readdir, readFile, rm, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { describe, expect, test } from 'vitest';
import { SAMPLED_VERSIONS, startCluster } from '../../../support/cluster.js';
import { caughtUp, collect, copySource, failureOf, open, scalar, until } from './copy-source.js';

const initdbArgs = ['--wal-segsize=1'];
const isSegment = (path: string) => /(^|\/)[0-9A-F]{24}$/.test(path);

describe.each(SAMPLED_VERSIONS)('PostgreSQL %i', (version) => {
  test('a stopped primary keeps its unlogged tables and sheds its recycled WAL; a stopped standby starts too', async () => {
    const primary = await startCluster({ version, initdbArgs });
    const standby = await primary.standby();
    await primary.sql('CREATE TABLE t AS SELECT generate_series(1, 60000) n; CREATE UNLOGGED TABLE u AS SELECT 7 n');
    await caughtUp(standby, primary);
    await standby.stop();
    await primary.stop();

    const backup = await copySource(primary.dir);
    expect(backup.info).toMatchObject({ version, role: 'stopped', stopLsn: backup.info?.startLsn });
    expect(backup.paths).not.toContain('backup_label');
    expect(backup.paths.filter(isSegment).length).toBeLessThanOrEqual(2);
    expect((await readdir(join(primary.dir, 'pg_wal'))).filter(isSegment).length).toBeGreaterThan(2);
    expect(await scalar(await backup.start(), 'SELECT n FROM u')).toBe(7);

    const restored = await (await copySource(standby.dir)).start();
    expect(await restored.sql('SELECT count(*)::int, pg_is_in_recovery() FROM t')).toEqual([
      { count: 60_000, pg_is_in_recovery: false },
    ]);
  });
});

test('a standby stopped just after it followed a promotion restores with the rows of both timelines', async () => {
  const primary = await startCluster({ initdbArgs, settings: { wal_keep_size: '64MB', checkpoint_timeout: '1h' } });
  const heir = await primary.standby();
  const standby = await heir.standby();
  await primary.sql('CREATE TABLE t AS SELECT generate_series(1, 60000) n');
  await caughtUp(heir, primary);
  await heir.sql('SELECT pg_promote()');
  await heir.sql('INSERT INTO t VALUES (0)');
  await caughtUp(standby, heir);
  await standby.stop();

  const backup = await copySource(standby.dir);

  expect(backup.info?.timeline).toBe(2);
  expect(await scalar(await backup.start(), 'SELECT count(*)::int FROM t')).toBe(60_001);
});

test('WAL that was not archived yet is kept, with its marker', async () => {
  const cluster = await startCluster({ initdbArgs, settings: { archive_mode: 'on', archive_command: '' } });
  await cluster.sql('CREATE TABLE t AS SELECT generate_series(1, 60000) n');
  await until(cluster, 'SELECT count(*) > 2 FROM pg_ls_archive_statusdir()');
  await cluster.stop();
  const { paths } = await copySource(cluster.dir);
  for (const marker of await readdir(join(cluster.dir, 'pg_wal/archive_status'))) {
    expect(paths).toContain(`pg_wal/archive_status/${marker}`);
    expect(paths).toContain(`pg_wal/${marker.replace('.ready', '')}`);
  }
});

test('a cluster that is started during the backup fails it, even if it is stopped again', async () => {
  const cluster = await startCluster({ initdbArgs });
  await cluster.stop();
  const [{ source }, { source: watching }] = [await open(cluster.dir), await open(cluster.dir)];
  await watching.begin();
  await collect(source.closingEntries());
  await cluster.start();
  expect(await failureOf(watching)).toMatchObject({ code: 'CLUSTER_CHANGED' });
  await cluster.stop();
  await expect(source.finish()).rejects.toMatchObject({ code: 'CLUSTER_CHANGED' });
});

test('a crashed cluster is refused, with or without its stale postmaster.pid', async () => {
  const cluster = await startCluster({ initdbArgs });
  const pidFile = join(cluster.dir, 'postmaster.pid');
  const text = await readFile(pidFile, 'utf8');
  await cluster.stop('immediate');
  await expect(open(cluster.dir)).rejects.toMatchObject({
    code: 'CLUSTER_NOT_CLEAN',
    message: expect.stringContaining('in production'),
  });
  await writeFile(pidFile, text.replace(/^\d+/, String(spawnSync('true').pid)));
  await expect(open(cluster.dir)).rejects.toMatchObject({
    code: 'CLUSTER_NOT_CLEAN',
    message: expect.stringContaining('its process is gone'),
  });
});

test('a damaged cluster is refused, never copied as plain files', async () => {
  const cluster = await startCluster({ initdbArgs });
  await cluster.stop();
  const refusedAs = (code: string) => expect(open(cluster.dir)).rejects.toMatchObject({ code });
  const control = join(cluster.dir, 'global/pg_control');

  await rm(join(cluster.dir, 'pg_wal'), { recursive: true });
  await refusedAs('WAL_MISSING');
  await writeFile(control, (await readFile(control)).fill(0xff, 100, 101));
  await refusedAs('CONTROL_FILE_DAMAGED');
  await writeFile(join(cluster.dir, 'PG_VERSION'), '12\n');
  await refusedAs('POSTGRES_UNSUPPORTED');
  await rm(control);
  await refusedAs('CONTROL_FILE_DAMAGED');
});
