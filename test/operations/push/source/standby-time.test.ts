import { setTimeout as sleep } from 'node:timers/promises';
import { describe, expect, test } from 'vitest';
import { push, status } from '../../../../src/index.js';
import { factsOf } from '../../../../src/postgres/versions.js';
import { type Cluster, NEWEST_VERSIONS, startCluster } from '../../../support/cluster.js';
import { catchUp, newPath, valueIn, waitUntil } from '../scenario.js';

const settings = { track_commit_timestamp: 'on', autovacuum: 'off' };
/** Longer than the second in which pg_control gives a checkpoint's time. */
const A_WHILE_MS = 1100;

/** A standby that has replayed a commit of its primary, and a role there that has the least that a backup needs. */
async function pair(version: number) {
  const primary = await startCluster({ version, settings, initdbArgs: ['--wal-segsize=1'] });
  await primary.sql(`CREATE TABLE marks (n int); CREATE ROLE modest LOGIN REPLICATION IN ROLE pg_read_all_settings;
    GRANT EXECUTE ON FUNCTION ${factsOf(version).backupFunctions.signatures.join(', ')} TO modest`);
  const standby = await primary.standby();
  const committedAt = await commit(primary);
  await catchUp(standby, primary);
  return { primary, standby, committedAt };
}

/** Returns the commit's time, rounded up to the millisecond. */
async function commit(primary: Cluster) {
  await primary.sql('INSERT INTO marks VALUES (1)');
  const ms = 'SELECT ceil(extract(epoch FROM max(pg_xact_commit_timestamp(xmin))) * 1000) FROM marks';
  return new Date(Number(await valueIn(primary, ms))).toISOString();
}

async function set(standby: Cluster, name: string, value: string) {
  await standby.sql(`ALTER SYSTEM SET ${name} = '${value}'`);
  await standby.stop();
  await standby.start();
}

async function sendUnreplayedCommit(primary: Cluster, standby: Cluster) {
  await commit(primary);
  await waitUntil(standby, `pg_last_wal_receive_lsn() >= '${await valueIn(primary, 'pg_current_wal_flush_lsn()')}'`);
}

/** With whether `status` counts the backup's age from its data. */
async function backUp(standby: Cluster, user?: string) {
  const repo = await newPath();
  const { postgres, warnings } = await push({
    dir: standby.dir,
    repos: [repo],
    dbname: user && `dbname=postgres user=${user}`,
  });
  const { checkedAt, repos } = await status({ repo });
  const dataAgeSeconds = (Date.parse(checkedAt) - Date.parse(postgres.stopTime)) / 1000;
  const isAsOldAsItsData = repos[0].sources[0].lastBackup.ageSeconds >= dataAgeSeconds;
  return { repo, stopTime: postgres.stopTime, warnings, isAsOldAsItsData };
}

describe.each(NEWEST_VERSIONS)('the backup of a standby of PostgreSQL %i', (version) => {
  test('that streams from an idle primary ends at the last commit, and is current', async () => {
    const { standby, committedAt } = await pair(version);
    for (const user of [undefined, 'modest']) {
      expect(await backUp(standby, user)).toMatchObject({
        stopTime: committedAt,
        warnings: [],
        isAsOldAsItsData: false,
      });
    }
  });

  test('that follows nothing gets a warning, and is as old as its data', async () => {
    const { primary, standby, committedAt } = await pair(version);
    await set(standby, 'primary_conninfo', '');
    await commit(primary);
    await sleep(2000);

    const backup = await backUp(standby, 'modest');

    const warning = /^this standby follows nothing: it streams no WAL and has no restore_command; its data is \d+s old/;
    expect(backup).toMatchObject({ stopTime: committedAt, warnings: [expect.stringMatching(warning)] });
    expect((await status({ repo: backup.repo, maxAge: '2s' })).problems).toMatchObject([
      { check: 'backup-age', message: expect.stringContaining("the last backup's data is") },
      { check: 'stale-standby' },
    ]);
    expect((await status({ repo: backup.repo })).problems).toMatchObject([{ check: 'stale-standby' }]);
    await set(standby, 'restore_command', 'false');
    expect(await backUp(standby)).toMatchObject({ stopTime: committedAt, warnings: [], isAsOldAsItsData: true });
  });

  test.each(['delayed', 'paused'])(
    'that is %s ends before what it has only received, running or stopped',
    async (how) => {
      const { primary, standby, committedAt } = await pair(version);
      if (how === 'paused') await standby.sql('SELECT pg_wal_replay_pause()');
      else await set(standby, 'recovery_min_apply_delay', '1h');
      await sendUnreplayedCommit(primary, standby);

      expect(await backUp(standby)).toMatchObject({ stopTime: committedAt, warnings: [], isAsOldAsItsData: true });
      await standby.stop();
      expect(await backUp(standby)).toMatchObject({
        stopTime: committedAt,
        warnings: [expect.stringContaining('this standby follows nothing: it is shut down')],
        isAsOldAsItsData: true,
      });
    },
  );

  test('that has replayed no commit since it started ends with its checkpoint', async () => {
    const { primary, standby } = await pair(version);
    await primary.sql('SELECT pg_switch_wal()');
    await primary.sql('CHECKPOINT');
    await catchUp(standby, primary);
    const checkpointAt = await valueIn(primary, 'SELECT checkpoint_time FROM pg_control_checkpoint()');
    const stopTime = new Date(checkpointAt.getTime() + 1000).toISOString();
    await standby.sql('CHECKPOINT');
    await sleep(A_WHILE_MS);

    await standby.stop();
    expect(await backUp(standby)).toMatchObject({ stopTime });
    await standby.start();
    await waitUntil(standby, "EXISTS (SELECT FROM pg_stat_wal_receiver WHERE status = 'streaming')");
    expect(await valueIn(standby, 'pg_last_xact_replay_timestamp()')).toBeNull();
    expect(await backUp(standby)).toMatchObject({ stopTime, warnings: [], isAsOldAsItsData: false });
  });

  test('ends with a checkpoint that is later than the last commit', async () => {
    const { primary, standby } = await pair(version);
    await sleep(A_WHILE_MS);
    await primary.sql('CHECKPOINT');
    await catchUp(standby, primary);
    const checkpointAt = await valueIn(primary, 'SELECT checkpoint_time FROM pg_control_checkpoint()');
    expect(await backUp(standby)).toMatchObject({ stopTime: checkpointAt.toISOString() });
  });

  test('that is stopped finds its last commit several segments back', async () => {
    const { primary, standby, committedAt } = await pair(version);
    const writer = await primary.connect();
    await writer.query('BEGIN; INSERT INTO marks SELECT generate_series(1, 60000); SELECT pg_switch_wal()');
    await catchUp(standby, primary);
    await standby.stop();
    await writer.end();
    expect(await backUp(standby)).toMatchObject({ stopTime: committedAt });
  });
});
