import { execFileSync } from 'node:child_process';
import * as fs from 'node:fs';
import { join, resolve } from 'node:path';
import { expect, test } from 'vitest';
import { push, restore, walPush } from '../../../../src/index.js';
import { startCluster } from '../../../support/cluster.js';
import { tempDir } from '../../../support/temp.js';
import { describeTree } from '../../../support/trees.js';
import { catchUp, createNumbers, expectNumbers, newPath, valueIn, waitUntil } from '../../push/scenario.js';

const initdbArgs = ['--wal-segsize=1'];
const settings = { wal_keep_size: '64MB' };

function refusalOf(dir: string, repo: string) {
  return restore({ dir, repo, delta: true }).then(
    () => expect.unreachable('the restore was not refused'),
    (error) => error,
  );
}

function runCommandsOf({ hint }: { hint: string }) {
  const env = { ...process.env, PATH: `${resolve('bin')}:${process.env.PATH}` };
  execFileSync('sh', ['-c', hint.slice(hint.indexOf(': cd ') + 2)], { env, stdio: 'pipe' });
}

test('unarchived WAL is refused, and after the commands of the hint recovery reaches the last commit', async () => {
  const cluster = await startCluster({ initdbArgs, settings });
  const [{ dir }, repo] = [cluster, join(await tempDir(), "the repo's place")];
  await push({ dir, repos: [repo], source: 'main', checkpoint: 'fast' });
  await createNumbers(cluster, 'numbers');
  await cluster.stop('immediate');
  const before = describeTree(dir);

  const refusal = await refusalOf(dir, repo);
  expect(refusal).toMatchObject({ code: 'WAL_UNARCHIVED', hint: expect.stringContaining('never start') });
  expect(describeTree(dir)).toEqual(before);

  runCommandsOf(refusal);
  execFileSync('chmod', ['-R', 'a+rX', repo]);
  await restore({ dir, repo, delta: true, toEnd: true });
  await cluster.start();
  await waitUntil(cluster, 'NOT pg_is_in_recovery()');
  await expectNumbers(cluster, 'numbers');
});

test('a segment that has grown since it was carried or archived counts, and --discard-wal says what goes', async () => {
  const cluster = await startCluster({ initdbArgs });
  const [{ dir }, repo] = [cluster, await newPath()];
  const goOn = async (table: string) => {
    await cluster.start();
    await cluster.sql(`CREATE TABLE ${table} ()`);
    await cluster.stop();
  };
  await cluster.sql('SELECT pg_switch_wal()');
  await cluster.stop();
  await push({ dir, repos: [repo] });
  expect((await restore({ dir, repo, delta: true, keepArchiving: true })).warnings.join()).not.toContain('discarding');

  await goOn('first');
  runCommandsOf(await refusalOf(dir, repo));
  await goOn('second');

  const hint = expect.stringContaining('never overwrites');
  expect(await refusalOf(dir, repo)).toMatchObject({ code: 'WAL_UNARCHIVED', hint });
  const { warnings } = await restore({ dir, repo, delta: true, discardWal: true, toBackupEnd: true });
  expect(warnings).toContainEqual(expect.stringMatching(/^discarding segment 00000001/));
});

test('the WAL that a restore of another backup brought is no loss', async () => {
  const cluster = await startCluster({ initdbArgs });
  const [dir, repo] = [await newPath(), await newPath()];
  await push({ dir: cluster.dir, repos: [repo], checkpoint: 'fast' });
  await restore({ dir, repo });
  const { id } = await push({ dir: cluster.dir, repos: [repo], checkpoint: 'fast' });
  expect(await restore({ dir, repo, delta: true })).toMatchObject({ id });
});

test('a standby’s unfinished segment is no loss once its primary has archived the whole', async () => {
  const primary = await startCluster({ initdbArgs, settings });
  const repo = await newPath();
  await push({ dir: primary.dir, repos: [repo], checkpoint: 'fast' });
  const standby = await primary.standby();
  await primary.sql('CREATE TABLE seen ()');
  await catchUp(standby, primary);
  await standby.stop();
  expect((await refusalOf(standby.dir, repo)).hint).toContain('have its primary archive it');

  await primary.sql('CREATE TABLE unseen ()');
  const last = await valueIn(primary, 'pg_walfile_name(pg_switch_wal())');
  for (const name of fs.readdirSync(join(standby.dir, 'pg_wal')).filter((name) => name <= last)) {
    await walPush({ dir: primary.dir, path: `pg_wal/${name}`, repos: [repo] });
  }
  await restore({ dir: standby.dir, repo, delta: true, toBackupEnd: true });
});
