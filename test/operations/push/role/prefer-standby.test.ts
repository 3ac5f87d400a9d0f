import { afterEach, expect, test, vi } from 'vitest';
import { push } from '../../../../src/index.js';
import { factsOf } from '../../../../src/postgres/versions.js';
import { runCli } from '../../../support/cli.js';
import type { Cluster } from '../../../support/cluster.js';
import { tempDir } from '../../../support/temp.js';
import { catchUp, createNumbers, waitUntil } from '../scenario.js';
import { expectRestorable, newRepository, ownedDir, startArchiving } from '../source/wal/archive-push-scenario.js';

afterEach(() => {
  vi.useRealTimers();
  vi.unstubAllEnvs();
});

/** A primary with the least role that can back it up. Each round has a repository of its own, unless it is given one. */
async function beginCluster(settings = {}) {
  vi.stubEnv('XDG_STATE_HOME', await tempDir());
  const primary = await startArchiving('', { settings: { archive_mode: 'off', ...settings } });
  await primary.sql(`CREATE ROLE modest LOGIN REPLICATION IN ROLE pg_read_all_settings;
    GRANT EXECUTE ON FUNCTION ${factsOf(primary.version).backupFunctions.signatures.join(', ')} TO modest`);
  await createNumbers(primary, 'numbers');
  const run = (node: Cluster, repo: string, more = {}) =>
    push({ dir: node.dir, repos: [repo], dbname: 'user=modest', ifRole: 'prefer-standby', ...more });
  return { primary, run };
}

const skipped = (why: string) => ({ skipped: true, reason: expect.stringContaining(why) });
const backedUp = (role: string) => ({ postgres: { role } });

test('a primary that can keep no note of what it leaves to a standby backs up itself', async () => {
  const { primary, run } = await beginCluster();
  await catchUp(await primary.standby(), primary);
  const repo = await newRepository();
  await push({ dir: primary.dir, repos: [repo] });
  vi.stubEnv('XDG_STATE_HOME', '/dev/null');

  expect(await run(primary, repo)).toMatchObject({
    ...backedUp('primary'),
    warnings: expect.arrayContaining([expect.stringContaining('cannot note what is left to the standbys')]),
  });
});

test('one standby backs up, in whatever order the timers fire', async () => {
  const { primary, run } = await beginCluster();
  const [one, other] = [await primary.standby(), await primary.standby()];
  for (const node of [one, other]) await catchUp(node, primary);
  const repo = await newRepository();
  await push({ dir: primary.dir, repos: [repo] });

  expect(await run(primary, repo)).toMatchObject(skipped('leaves this backup to a standby'));
  expect(await run(one, repo)).toMatchObject(backedUp('standby'));
  expect(await run(other, repo)).toMatchObject(skipped('has just made backup'));
  const flags = ['--repo', repo, '--if-role', 'prefer-standby', '--standby-wait', '35m'];
  expect(await runCli(['push', primary.dir, ...flags])).toMatchObject({
    status: 0,
    stdout: expect.stringMatching(/has\s+just\s+made\s+backup/),
  });
  await expectRestorable(one, repo);

  const together = await newRepository();
  const results = await Promise.all([primary, one, other].map((node) => run(node, together, { standbyWait: '35m' })));
  expect(results.flatMap((result) => result.postgres?.role ?? [])).toEqual(['standby']);

  // An hour later, that backup stands for nothing.
  vi.useFakeTimers({ toFake: ['Date'], now: Date.now() + 3_600_000, shouldAdvanceTime: true });
  expect(await run(other, repo)).toMatchObject(backedUp('standby'));
});

test('the primary steps in for a standby that fails, has no timer, lags or is gone', async () => {
  const { primary, run } = await beginCluster();
  const standby = await primary.standby();
  await catchUp(standby, primary);

  const failing = await newRepository();
  const onProgress = ({ bytesDone, phase }) => {
    if (bytesDone > 0 || phase !== 'starting') throw new Error('broken');
  };
  await expect(run(standby, failing, { onProgress })).rejects.toThrow('broken');
  expect(await run(primary, failing, { standbyWait: '1s' })).toMatchObject(backedUp('primary'));
  expect(await run(standby, failing)).toMatchObject(skipped('has just made backup'));

  const repo = await newRepository();
  expect(await run(primary, repo)).toMatchObject({ skipped: true });
  expect(await run(primary, repo)).toMatchObject({
    ...backedUp('primary'),
    warnings: expect.arrayContaining([expect.stringContaining('no standby took the last backup')]),
  });
  expect(await run(standby, repo)).toMatchObject(backedUp('standby'));
  expect(await run(primary, repo)).toMatchObject({ skipped: true });

  const lagging = await newRepository();
  await standby.sql('SELECT pg_wal_replay_pause()');
  await createNumbers(primary, 'more');
  const patient = { dbname: undefined, standbyWait: '35m' };
  expect(await Promise.all([run(standby, lagging), run(primary, lagging, patient)])).toMatchObject([
    skipped('not caught up'),
    backedUp('primary'),
  ]);

  await standby.stop();
  expect(await run(standby, repo)).toMatchObject({ skipped: true, role: 'stopped' });
  expect(await run(primary, repo, { standbyWait: '35m' })).toMatchObject(backedUp('primary'));
});

test('programs that only receive WAL are no standbys', async () => {
  const { primary, run } = await beginCluster({ wal_level: 'logical' });
  await primary.sql("SELECT pg_create_logical_replication_slot('changes', 'test_decoding')");
  primary.spawn('pg_receivewal', ['--directory', await ownedDir()]);
  primary.spawn('pg_recvlogical', ['--dbname=postgres', '--slot=changes', '--start', '--file=/dev/null']);
  await waitUntil(primary, 'SELECT count(*) = 2 FROM pg_stat_replication');

  for (const dbname of ['user=modest', undefined])
    expect(await run(primary, await newRepository(), { dbname })).toMatchObject(backedUp('primary'));
});
