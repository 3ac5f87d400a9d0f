import { execFileSync } from 'node:child_process';
import { randomBytes } from 'node:crypto';
import { existsSync, readdirSync, readFileSync, renameSync, rmSync } from 'node:fs';
import { appendFile, mkdir, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { cleanUpLater } from '../../support/cleanup.js';
import { OLDEST_VERSIONS } from '../../support/cluster.js';
import { type Fault, startFaultProxy } from '../../support/fault-proxy.js';
import { s3Bucket } from '../../support/s3.js';
import { catchUp, createNumbers, expectNumbers, valueIn } from '../push/scenario.js';
import { archivedFiles, newRepository, startArchiving, walPush } from '../push/source/wal/archive-push-scenario.js';
import { archivingCluster, flipBit, RESTORED, type Scenario, walFetch } from '../wal-push/scenario.js';

const gaveUp = (why: string) => ({
  status: 1,
  stderr: expect.stringMatching(new RegExp(`${why}[^]*the standby goes on without it`)),
});

/** The launcher goes by the files, so a primary's directory can stand in for a standby's. */
async function asStandby(scenario: Scenario, segments = 1) {
  const names = await scenario.finishSegments(segments);
  for (const name of names) await scenario.push(name);
  await writeFile(join(scenario.cluster.dir, 'standby.signal'), '');
  return names;
}

function forgetNotes({ cluster }: Scenario) {
  for (const note of ['down', 'standby'])
    rmSync(join(cluster.dir, `pg_stat_tmp/direct-backup-${note}`), { recursive: true, force: true });
}

test.each(OLDEST_VERSIONS)('PostgreSQL %i is promoted while the repository is gone', async (version) => {
  const repo = await newRepository();
  const primary = await startArchiving(walPush(repo), { version });
  const heir = await primary.standby({ settings: { restore_command: walFetch(repo) } });
  await createNumbers(primary, 'numbers');
  await catchUp(heir, primary);

  renameSync(repo, `${repo}.away`);
  await primary.stop('immediate');

  expect(await valueIn(heir, 'pg_promote()')).toBe(true);
  await expectNumbers(heir, 'numbers');
  // The second is asked for when standby.signal has gone.
  for (const name of ['00000002.history', '00000001.history']) expect(heir.log()).toContain(`gave up on ${name}`);
  expect(heir.log()).not.toContain('could not restore');
});

test('a standby gives up on a store that fails or falls silent, and waits for one that is slow', async () => {
  const proxy = await startFaultProxy(await s3Bucket());
  const scenario = await archivingCluster({ repo: proxy.url });
  await scenario.cluster.sql('CREATE TABLE noise AS SELECT $1::bytea', [randomBytes(700_000)]);
  const names = await asStandby(scenario);
  const sizes = [...(await scenario.archive.list()).files()];
  const { name, bytes } = sizes.toSorted((a, b) => b.bytes - a.bytes)[0];
  expect(names).toContain(name);
  const fetchWith = (fault: Fault) => {
    forgetNotes(scenario);
    proxy.rule = () => fault;
    return scenario.fetch(name, '--prefetch', '0');
  };

  expect(await fetchWith({ status: 503, code: 'SlowDown' })).toMatchObject(gaveUp('tried \\d+ times'));
  expect(await fetchWith({ status: 403, code: 'AccessDenied' })).toMatchObject(gaveUp('error: '));
  expect(await fetchWith('stall-reply')).toMatchObject(gaveUp('nothing came from'));
  // The further calls of a promotion do not wait again. A note from the near future outlasts a slow machine.
  const notes = join(scenario.cluster.dir, 'pg_stat_tmp/direct-backup-down');
  execFileSync('touch', ['-d', '4 seconds', ...readdirSync(notes)], { cwd: notes });
  const asked = proxy.requests.length;
  expect(await scenario.fetch('00000002.history')).toMatchObject(gaveUp('failed a moment ago'));
  expect(proxy.requests).toHaveLength(asked);

  expect(await fetchWith({ bytesPerSecond: bytes / 8 })).toMatchObject({ status: 0, stderr: '' });
  expect(scenario.restoredIs(name)).toBe(true);
});

test('nothing that goes wrong on its host stops a standby', async () => {
  const scenario = await archivingCluster();
  const [first, second, third] = await asStandby(scenario, 3);
  const { cluster, launch, repo } = scenario;
  const fetchThrough = (node: string) =>
    launch(['wal-fetch', '--repo', repo, first, RESTORED], { DIRECT_BACKUP_NODE: node });
  const crashing = join(scenario.scratch, 'crashing');
  await writeFile(crashing, '#!/bin/sh\nkill -KILL $$\n', { mode: 0o755 });

  expect(await fetchThrough('/nowhere/node')).toMatchObject(gaveUp('not found'));
  expect(await fetchThrough(crashing)).toMatchObject(gaveUp(''));
  expect(await scenario.fetch(first, '--no-such-flag')).toMatchObject(gaveUp('no-such-flag'));
  await flipBit(archivedFiles(repo).get(third));
  expect(await scenario.fetch(third)).toMatchObject(gaveUp('damaged'));
  expect(existsSync(join(cluster.dir, RESTORED))).toBe(false);

  expect(await scenario.fetch(second)).toMatchObject({ status: 0 });
  const spools = join(cluster.dir, 'pg_stat_tmp');
  const spool = readdirSync(spools).find((entry) => entry.includes('prefetch'));
  const prefetcher = Number.parseInt(readFileSync(join(spools, spool, 'owner'), 'utf8'), 10);
  process.kill(prefetcher, 'SIGSTOP');
  cleanUpLater(() => process.kill(prefetcher, 'SIGKILL'));
  expect(await scenario.fetch(first)).toMatchObject({ status: 0 });
  expect(scenario.restoredIs(first)).toBe(true);

  // Like a dead mount, a pipe without a writer never lets open(2) return.
  const pipe = join(scenario.scratch, 'key');
  execFileSync('mkfifo', ['-m', '644', pipe]);
  expect(await scenario.fetch(first, '--key-file', pipe)).toMatchObject(gaveUp('nothing came from'));
});

test('a standby still stops at an unknown tablespace, or with a recovery target wherever that is set', async () => {
  const scenario = await archivingCluster();
  await scenario.cluster.sql(`CREATE TABLESPACE extra LOCATION '${await scenario.cluster.ownedDir()}'`);
  await scenario.cluster.sql('DROP TABLESPACE extra');
  const name = await valueIn(scenario.cluster, 'pg_walfile_name(pg_current_wal_lsn())');
  await asStandby(scenario);
  const { dir } = scenario.cluster;
  await writeFile(join(dir, 'plan'), JSON.stringify({ needs: [], staged: [], goesOn: true, tablespaces: [] }));
  expect(await scenario.fetch(name, '--plan', 'plan', '--prefetch', '0')).toMatchObject({
    status: 126,
    stderr: expect.stringContaining('creates tablespace'),
  });

  const statusAfter = async (file: string, text: string) => {
    await appendFile(join(dir, file), text);
    forgetNotes(scenario);
    const args = ['wal-fetch', '--repo', scenario.repo, name, RESTORED];
    return (await scenario.launch(args, { DIRECT_BACKUP_NODE: '/bin/false' })).status;
  };
  await mkdir(join(dir, 'more'), { mode: 0o755 });

  expect(await statusAfter('postgresql.conf', "recovery_target = ''\nrecovery_target_timeline = latest\n")).toBe(1);
  expect(await statusAfter('postgresql.conf', "include_dir 'more'\n#recovery_target_xid = 7\n")).toBe(1);
  expect(await statusAfter('more/a.conf', " Recovery_Target_Name 'it''s' # why\n")).toBe(126);
  expect(await statusAfter('postgresql.auto.conf', "recovery_target_name = ''\n")).toBe(1);
  expect(await statusAfter('postmaster.opts', 'postgres "-c" "recovery_target_lsn=0/1"\n')).toBe(126);

  await writeFile(join(dir, 'postmaster.opts'), '');
  renameSync(join(dir, 'standby.signal'), join(dir, 'recovery.signal'));
  expect(await statusAfter('postmaster.opts', '')).toBe(126);
});
