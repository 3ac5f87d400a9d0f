import { execFileSync } from 'node:child_process';
import { readFileSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { list } from '../../src/index.js';
import { catchUp, valueIn, waitUntil } from '../operations/push/scenario.js';
import { startClusterAt } from '../support/cluster.js';
import { archived, archivingCluster, note, notesIn } from './story.js';

test('after a failover the new timeline is followed, also from a backup of the old primary', async () => {
  const { cluster: primary, repo, backUp, recover } = await archivingCluster();
  const standby = await primary.standby();
  await backUp();
  await note(primary, 'before');
  await archived(primary);
  await note(primary, 'only streamed');
  await catchUp(standby, primary);
  await primary.stop('immediate');
  await standby.sql('SELECT pg_promote()');
  const after = await note(standby, 'after');
  await note(standby, 'later');
  await archived(standby);

  expect(await recover()).toMatchObject({
    recovery: { timeline: 2 },
    notes: ['before', 'only streamed', 'after', 'later'],
  });
  expect((await recover({ toTime: after.time })).notes).toEqual(['before', 'only streamed', 'after']);
  expect((await recover({ timeline: 1 })).notes).toEqual(['before', 'only streamed']);
  expect(await list({ repo })).toMatchObject({ recoverable: [{ timeline: 1 }, { timeline: 2 }], gaps: [] });
});

test('a promoted test copy does not disturb later restores of production', async () => {
  const { cluster: production, backUp, recover } = await archivingCluster();
  await backUp();
  await note(production, 'shared');
  await archived(production);
  const copy = await recover();
  await note(copy.server, 'test');
  await copy.server.sql('SELECT pg_switch_wal()');
  await note(production, 'production');
  await archived(production);
  expect(await recover()).toMatchObject({ recovery: { timeline: 1 }, notes: ['shared', 'production'] });
});

test('when a copy has archived a stray timeline and production went on, restore asks which is meant', async () => {
  const { cluster: production, backUp, recover, dryRun } = await archivingCluster();
  await backUp();
  const copy = await recover({ keepArchiving: true });
  await note(copy.server, 'test');
  await archived(copy.server);
  await note(production, 'production');
  await archived(production);

  await expect(dryRun()).rejects.toMatchObject({
    code: 'TIMELINE_AMBIGUOUS',
    hint: expect.stringContaining('--timeline 1'),
  });
  expect((await recover({ timeline: 1 })).notes).toEqual(['production']);
  expect((await recover({ timeline: 2 })).notes).toEqual(['test']);
});

test('after going back in time, the new timeline wins and the newer backup of the abandoned one is passed over', async () => {
  const { cluster, backUp, recover, dryRun } = await archivingCluster();
  const first = await backUp();
  const good = await note(cluster, 'good');
  const mistake = await note(cluster, 'mistake');
  await note(cluster, 'more');
  const abandoned = await backUp();
  await cluster.stop();
  const { server } = await recover({ toTime: good.time, keepArchiving: true });
  await note(server, 'anew');
  await archived(server);

  expect(await recover()).toMatchObject({ id: first.id, notes: ['good', 'anew'] });
  expect(await dryRun({ backup: abandoned.id })).toMatchObject({ recovery: { timeline: 1 } });
  await expect(dryRun({ backup: abandoned.id, timeline: 2 })).rejects.toMatchObject({ code: 'TARGET_UNREACHABLE' });
  expect((await recover({ toTime: mistake.time, timeline: 2 })).notes).toEqual(['good']);
  expect((await recover({ toTime: mistake.time })).notes).toEqual(['good', 'mistake']);
});

test('a standby stays in recovery, keeps its archive settings and goes on replaying', async () => {
  const { cluster, backUp, recover } = await archivingCluster();
  await backUp();
  const { server, dir } = await recover({ standby: true });
  await note(cluster, 'later');
  await archived(cluster);
  await waitUntil(server, 'EXISTS (SELECT FROM notes)');
  expect(await notesIn(server)).toEqual(['later']);
  expect(await valueIn(server, "pg_is_in_recovery() AND current_setting('archive_mode') = 'on'")).toBe(true);
  expect(readFileSync(join(dir, 'postgresql.auto.conf'), 'utf8')).toContain("recovery_target_timeline = 'latest'");
});

test('backups of a standby and of a stopped cluster roll forward through the archive, or stop at their own end', async () => {
  const { cluster, backUp, recover, dryRun } = await archivingCluster();
  const standby = await cluster.standby();
  await note(cluster, 'a');
  await catchUp(standby, cluster);
  const ofStandby = await backUp(standby);
  await standby.stop();
  await cluster.stop();
  const stopped = await backUp();
  expect((await recover()).notes).toEqual(['a']);
  expect((await dryRun({ keepArchiving: true })).recovery.newTimeline).toBe(2);
  await cluster.start();
  await note(cluster, 'b');
  await archived(cluster);

  for (const { id } of [ofStandby, stopped]) {
    expect((await recover({ backup: id })).notes).toEqual(['a', 'b']);
    expect((await recover({ backup: id, toBackupEnd: true })).notes).toEqual(['a']);
  }
});

test("a clone's backup is restored by itself, never with its original's archived WAL", async () => {
  const { cluster, backUp, recover, dryRun } = await archivingCluster();
  const original = await backUp();
  await cluster.stop();
  const dir = await cluster.ownedDir();
  execFileSync('cp', ['-a', `${cluster.dir}/.`, dir]);
  const clone = await startClusterAt(dir, { settings: { archive_mode: 'off' } });
  await note(clone, 'clone');
  const { id } = await backUp(clone);
  await cluster.start();
  const moments = [];
  for (const text of ['a', 'b', 'c', 'd']) {
    moments.push(await note(cluster, text));
    await archived(cluster);
  }

  await expect(dryRun()).rejects.toMatchObject({ code: 'BACKUP_AMBIGUOUS' });
  await expect(dryRun({ backup: id, keepArchiving: true })).rejects.toMatchObject({ code: 'USAGE' });
  const { notes, warnings } = await recover({ backup: id });
  expect(notes).toEqual(['clone']);
  expect(warnings).toContainEqual(expect.stringContaining('another copy of the cluster'));
  expect(await recover({ toTime: moments[2].time })).toMatchObject({ id: original.id, notes: ['a', 'b', 'c'] });
});

test('after going back twice, the second time further, a backup from between the two targets is passed over', async () => {
  const { cluster, backUp, recover } = await archivingCluster();
  const first = await backUp();
  const early = await note(cluster, 'early');
  await note(cluster, 'mistake');
  await backUp();
  const late = await note(cluster, 'late');
  await note(cluster, 'last');
  await archived(cluster);
  await cluster.stop();
  let notes = [];
  for (const { time } of [late, early]) {
    const { server } = await recover({ toTime: time, keepArchiving: true });
    await note(server, 'anew');
    await archived(server);
    notes = await notesIn(server);
    await server.stop();
  }
  expect(notes).toEqual(['early', 'anew']);
  expect(await recover()).toMatchObject({ id: first.id, recovery: { timeline: 3 }, notes });
});

test('turning archiving on after a restore, as its warning says, continues the archive', async () => {
  const { cluster, backUp, recover } = await archivingCluster();
  await backUp();
  await cluster.stop();
  const { server } = await recover();
  await server.sql("ALTER SYSTEM SET archive_mode = 'on'");
  await server.stop();
  await server.start();
  await note(server, 'after');
  await archived(server);
  expect(await recover()).toMatchObject({ recovery: { timeline: 2 }, notes: ['after'] });
});

test('segments that only the history file tells of are a gap', async () => {
  const { cluster: primary, repo, backUp, dryRun } = await archivingCluster();
  const standby = await primary.standby();
  await backUp();
  await primary.sql("ALTER SYSTEM SET archive_command = 'false'");
  await primary.sql('SELECT pg_reload_conf()');
  await waitUntil(primary, "current_setting('archive_command') = 'false'");
  const unarchived = [];
  for (const text of ['a', 'b']) {
    await note(primary, text);
    unarchived.push(await valueIn(primary, 'pg_walfile_name(pg_switch_wal())'));
  }
  await note(primary, 'c');
  await catchUp(standby, primary);
  await primary.stop('immediate');
  // As a restartpoint would have. What the standby still holds is archived at its promotion.
  for (const name of unarchived) rmSync(join(standby.dir, 'pg_wal', name));
  await standby.sql('SELECT pg_promote()');
  await waitUntil(standby, "pg_stat_file('pg_wal/archive_status/00000002.history.done', true) IS DISTINCT FROM NULL");
  await standby.stop('immediate');

  await expect(dryRun()).rejects.toMatchObject({
    code: 'WAL_GAP',
    message: expect.stringMatching(/would stop at [\d-]+ [\d:.]+\+00 and/),
  });
  expect((await list({ repo })).gaps).toHaveLength(1);
});
