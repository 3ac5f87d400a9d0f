import { mkdir, readdir, readFile, rename, symlink, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { describe, expect, test } from 'vitest';
import { parseLsn } from '../../../../src/postgres/wal/lsn.js';
import { POSTGRES_VERSIONS, SAMPLED_VERSIONS, startCluster } from '../../../support/cluster.js';
import { caughtUp, copySource, leftovers, open, scalar, until } from './copy-source.js';

const SMALL_WAL = ['--wal-segsize=1'];
const TIGHT_WAL = { min_wal_size: '2MB', max_wal_size: '4MB' };
const segmentsIn = (paths: string[]) => paths.filter((path) => /^pg_wal\/[0-9A-F]{24}$/.test(path));
const markerOf = (segment = '') => `${segment.replace('/', '/archive_status/')}.done`;

describe.each(POSTGRES_VERSIONS)('PostgreSQL %i', (version) => {
  test('a primary restores with what was written during the copy, though checkpoints recycled WAL', async () => {
    const cluster = await startCluster({ version, initdbArgs: SMALL_WAL, settings: TIGHT_WAL });
    const location = await cluster.ownedDir();
    await cluster.sql(`CREATE TABLESPACE far LOCATION '${location}'`);
    await cluster.sql(`CREATE TABLE t TABLESPACE far AS SELECT generate_series(1, 1000) n;
      CREATE UNLOGGED TABLE u AS SELECT 1 n`);
    const [table, unlogged] = await Promise.all(
      ['t', 'u'].map((name) => scalar(cluster, `SELECT pg_relation_filepath('${name}')`)),
    );

    const backup = await copySource(cluster.dir, {
      meanwhile: () => cluster.sql('INSERT INTO t SELECT generate_series(1, 99000); CHECKPOINT; CHECKPOINT'),
    });

    expect(await leftovers(cluster)).toEqual([]);
    expect(backup.warnings).toEqual([]);
    expect(backup.source.roots).toEqual([cluster.dir, location]);
    expect(backup.info).toMatchObject({
      version,
      role: 'primary',
      timeline: 1,
      walSegmentSize: 2 ** 20,
      checksums: true,
      tablespaces: [{ location }],
    });
    expect(backup.entries.get(table)).toMatchObject({ checksums: { pageSize: 8192, firstBlock: 0 } });
    expect(backup.paths.filter((path) => path.startsWith(unlogged))).toEqual([`${unlogged}_init`]);
    expect(await readFile(join(backup.copy, 'tablespace_map'), 'utf8')).toContain(location);
    expect(segmentsIn(backup.paths).length).toBeGreaterThan(4);
    expect(backup.paths).toEqual(expect.arrayContaining(segmentsIn(backup.paths).map(markerOf)));
    const restored = await backup.start();
    expect(await restored.sql('SELECT (SELECT count(*)::int FROM t) t, (SELECT count(*)::int FROM u) u')).toEqual([
      { t: 100_000, u: 0 },
    ]);
  });

  test('a role without superuser is told what to be granted, and then outlasts its own timeouts', async () => {
    const cluster = await startCluster({ version, initdbArgs: SMALL_WAL });
    const timeouts = await cluster.sql(
      `SELECT name FROM pg_settings WHERE name ~ '^(statement|lock|transaction|idle_.*session)_timeout'`,
    );
    await cluster.sql(
      `CREATE ROLE "night shift" LOGIN; ALTER ROLE "night shift" SET default_transaction_read_only = on`,
    );
    const dbname = "user='night shift'";

    const refusal = await open(cluster.dir, { dbname }).catch((error) => error);
    expect(refusal.code).toBe('POSTGRES_PRIVILEGE');
    await cluster.sql(refusal.hint.slice(refusal.hint.indexOf('GRANT')));
    for (const { name } of timeouts)
      await cluster.sql(`ALTER ROLE "night shift" SET ${name} = '${/^(statement|lock)/.test(name) ? 1 : 500}ms'`);

    const backup = await copySource(cluster.dir, { dbname, meanwhile: () => cluster.sql('SELECT pg_sleep(0.7)') });
    expect(backup.info?.config.configFile).toBe(join(cluster.dir, 'postgresql.conf'));
    expect(backup.warnings).toEqual([]);
  });
});

test.each(SAMPLED_VERSIONS)(
  'a standby of PostgreSQL %i restores by itself, when idle and after a promotion',
  async (version) => {
    const primary = await startCluster({
      version,
      initdbArgs: SMALL_WAL,
      settings: { autovacuum: 'off', wal_keep_size: '64MB' },
    });
    await primary.sql('CREATE TABLE t AS SELECT generate_series(1, 1000) n');
    const heir = await primary.standby();
    const standby = await heir.standby();

    const idle = await copySource(standby.dir);
    expect(idle.info).toMatchObject({ role: 'standby', timeline: 1 });
    expect(await scalar(await idle.start(), 'SELECT count(*)::int FROM t')).toBe(1000);

    await primary.stop();
    await heir.sql('SELECT pg_promote()');
    await heir.sql('INSERT INTO t VALUES (0); CHECKPOINT');
    await heir.sql('INSERT INTO t VALUES (0)');
    await caughtUp(standby, heir);
    const followed = await copySource(standby.dir, {
      async meanwhile() {
        await heir.sql('INSERT INTO t SELECT generate_series(1, 30000)');
        await caughtUp(standby, heir);
      },
    });
    expect(followed.info).toMatchObject({ role: 'standby', timeline: 2 });
    expect(followed.paths).toContain('pg_wal/00000002.history');
    expect(followed.paths).not.toContain('standby.signal');
    expect(followed.paths).not.toContain(markerOf(segmentsIn(followed.paths).at(-1)));
    expect(await leftovers(standby)).toEqual([]);
    const restored = await followed.start();
    await until(restored, 'SELECT NOT pg_is_in_recovery()');
    // The backup ends at the standby's last flushed page, which may be before the last transaction.
    expect([1002, 31_002]).toContain(await scalar(restored, 'SELECT count(*)::int FROM t'));
  },
);

test('a stop position at a segment boundary needs only the segment before it', async () => {
  const primary = await startCluster({ initdbArgs: SMALL_WAL, settings: { autovacuum: 'off' } });
  await primary.sql('CREATE TABLE t AS SELECT 1 n');
  const standby = await primary.standby();
  await primary.sql('INSERT INTO t VALUES (2); CHECKPOINT');
  await caughtUp(standby, primary);
  await standby.sql('CHECKPOINT');
  let boundary = '';
  // With no new checkpoint to restart from, a standby records how far it has replayed: here, to the end of a switch.
  await expect
    .poll(
      async () => {
        await primary.sql('INSERT INTO t VALUES (3)');
        await primary.sql('SELECT pg_switch_wal()');
        await caughtUp(standby, primary);
        await standby.sql('CHECKPOINT');
        boundary = await scalar(standby, 'SELECT min_recovery_end_lsn FROM pg_control_recovery()');
        return parseLsn(boundary) % 2n ** 20n;
      },
      { timeout: 60_000 },
    )
    .toBe(0n);
  const rows = await scalar(primary, 'SELECT count(*) FROM t');
  await standby.sql('SELECT pg_wal_replay_pause()');

  const backup = await copySource(standby.dir);

  expect(backup.info?.stopLsn).toBe(boundary);
  expect(backup.paths).toContain(markerOf(segmentsIn(backup.paths).at(-1)));
  expect(await scalar(await backup.start(), 'SELECT count(*) FROM t')).toBe(rows);
});

test('a page is excused only when its LSN lies between the start of the backup and the present', async () => {
  const cluster = await startCluster({ initdbArgs: SMALL_WAL });
  const { source } = await open(cluster.dir);
  const before = parseLsn(await scalar(cluster, 'SELECT pg_current_wal_lsn()'));
  await source.begin();
  await cluster.sql('CREATE TABLE t ()');
  const now = parseLsn(await scalar(cluster, 'SELECT pg_current_wal_lsn()'));
  expect(await source.areBeingWritten([0n, before - 1n, now, now + 2n ** 32n])).toEqual([false, false, true, false]);
});

test('opening and estimating change nothing on the server', async () => {
  const cluster = await startCluster({ initdbArgs: SMALL_WAL, templates: true, settings: { log_checkpoints: 'on' } });
  const { source } = await open(cluster.dir);
  expect((await source.scan()).bytes).toBeGreaterThan(10_000_000);
  expect(await cluster.sql('SELECT FROM pg_replication_slots')).toEqual([]);
  expect(cluster.log()).not.toContain('checkpoint starting');
});

test('a linked pg_wal and configuration from outside are stored, and replace what an earlier restore left', async () => {
  const cluster = await startCluster({ initdbArgs: SMALL_WAL });
  await cluster.stop();
  const outside = await cluster.ownedDir();
  await rename(join(cluster.dir, 'pg_wal'), join(outside, 'wal'));
  await symlink(join(outside, 'wal'), join(cluster.dir, 'pg_wal'));
  await writeFile(join(outside, 'extra.conf'), 'work_mem = 7MB\n');
  await writeFile(join(cluster.dir, 'postgresql.conf'), `include '${outside}/extra.conf'\n`, { flag: 'a' });
  const saved = join('direct-backup.config', outside);
  await mkdir(join(cluster.dir, saved), { recursive: true });
  await writeFile(join(cluster.dir, saved, 'extra.conf'), 'stale');
  await writeFile(join(cluster.dir, saved, 'other.conf'), 'since deleted');
  await cluster.start();

  const backup = await copySource(cluster.dir);

  expect(backup.source.roots).toEqual([cluster.dir, join(outside, 'wal')]);
  expect(backup.entries.get('pg_wal')?.type).toBe('directory');
  expect(await readFile(join(backup.copy, saved, 'extra.conf'), 'utf8')).toBe('work_mem = 7MB\n');
  expect(backup.entries.has(join(saved, 'other.conf'))).toBe(false);
  expect(await scalar(await backup.start(), 'SELECT 1')).toBe(1);
});

test('the tablespace map keeps a path that is not valid text', async () => {
  const cluster = await startCluster({ initdbArgs: SMALL_WAL });
  const location = Buffer.concat([Buffer.from(`${await cluster.ownedDir()}/caf`), Buffer.of(0xe9)]);
  await cluster.sql(`CREATE TABLESPACE model LOCATION '${await cluster.ownedDir()}'`);
  const [versionName] = await readdir(
    await scalar(cluster, 'SELECT max(pg_tablespace_location(oid)) FROM pg_tablespace'),
  );
  await cluster.sql('DROP TABLESPACE model');
  await mkdir(Buffer.concat([location, Buffer.from(`/${versionName}`)]), { recursive: true });
  await symlink(location, join(cluster.dir, 'pg_tblspc/99999'));
  const backup = await copySource(cluster.dir);
  expect(await readFile(join(backup.copy, 'tablespace_map'))).toEqual(
    Buffer.concat([Buffer.from('99999 '), location, Buffer.from('\n')]),
  );
});

test.each(['primary', 'standby'])('a %s copied under pgbench restores with balances that agree', async (role) => {
  const settings = { ...TIGHT_WAL, shared_buffers: '1MB', wal_keep_size: role === 'standby' ? '256MB' : 0 };
  const primary = await startCluster({ initdbArgs: SMALL_WAL, settings });
  await primary.run('pgbench', ['--initialize', '--quiet']);
  const server = role === 'standby' ? await primary.standby({ settings: { wal_keep_size: 0 } }) : primary;
  primary.spawn('pgbench', ['--client=2', '--time=120', '--no-vacuum']);
  await until(server, 'SELECT count(*) > 200 FROM pgbench_history');

  const backup = await copySource(server.dir, { meanwhile: () => server.sql('CHECKPOINT') });
  await primary.stop('immediate');

  const restored = await backup.start();
  await until(restored, 'SELECT NOT pg_is_in_recovery()');
  const [totals] = await restored.sql(`SELECT count(*)::int, sum(delta) AS history,
    (SELECT sum(abalance) FROM pgbench_accounts) AS accounts, (SELECT sum(bbalance) FROM pgbench_branches) AS branches
    FROM pgbench_history`);
  expect(totals).toMatchObject({ accounts: totals.history, branches: totals.history });
  expect(totals.count).toBeGreaterThan(200);
});
