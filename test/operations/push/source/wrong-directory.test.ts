import * as fs from 'node:fs';
import { dirname, join } from 'node:path';
import { expect, test } from 'vitest';
import { list, push } from '../../../../src/index.js';
import { startCluster } from '../../../support/cluster.js';
import { MemoryStorage } from '../../../support/memory-storage.js';
import { treeOf } from '../../../support/trees.js';
import { createNumbers, expectNumbers, newPath, restoreAndStart } from '../scenario.js';

const unsuitable = (text: string) => ({ code: 'SOURCE_UNSUITABLE', message: expect.stringContaining(text) });
const CLUSTER = { 'a/b/PG_VERSION': '18\n', 'a/b/global/pg_control': 'control' };

test.for([
  ['nothing', {}, [], 'no files'],
  ['only empty directories', {}, ['a/b', 'c'], 'no files'],
  ['only lost+found', { 'lost+found/#12': 'orphan' }, [], 'no files'],
  ['the remains of a cluster', { 'base/5/1259': 'rows', 'global/1262': 'rows' }, [], 'no PG_VERSION'],
  ['other remains', { 'pg_wal/000000010000000000000001': 'wal' }, ['base'], 'no PG_VERSION'],
  ['a running cluster', { ...CLUSTER, 'a/b/postmaster.pid': '1\n/elsewhere\n' }, [], 'running server'],
] as const)('a directory with %s is refused, and no repository is made', async ([, files, directories, text]) => {
  const [dir, repo] = [await treeOf(files), await newPath()];
  for (const directory of directories) fs.mkdirSync(join(dir, directory), { recursive: true });
  await expect(push({ dir, repos: [repo] })).rejects.toMatchObject(unsuitable(text));
  expect(fs.existsSync(repo)).toBe(false);
});

test.for([
  ['one empty file', { 'a/.keep': '' }],
  ['directories that merely have the names base and global', { 'base/app.yaml': 'a', 'global/dns.yaml': 'b' }],
  ['a stopped cluster', CLUSTER],
] as const)('a directory with %s is backed up', async ([, files]) => {
  const result = await push({ dir: await treeOf(files), repos: [new MemoryStorage()] });
  expect(result.files).toBe(Object.keys(files).length);
});

test.for([
  ['is emptied', 'copying', (dir: string) => fs.rmSync(join(dir, 'a'), { recursive: true }), 'no files'],
  [
    'holds a cluster that runs',
    'finishing',
    (dir: string) => fs.utimesSync(join(dir, 'a/b/global/pg_control'), 1, 1),
    'ran during',
  ],
] as const)('nothing is committed of a directory that %s meanwhile', async ([, when, change, text]) => {
  const [dir, repo] = [await treeOf(CLUSTER), new MemoryStorage()];
  let isDone = false;
  const onProgress = ({ phase }) => {
    if (phase !== when || isDone) return;
    isDone = true;
    change(dir);
  };
  await expect(push({ dir, repos: [repo], onProgress })).rejects.toMatchObject(unsuitable(text));
  expect((await list({ repo })).backups).toEqual([]);
});

test('neither what is above a running cluster nor what takes its place passes for its backup', async () => {
  const [cluster, repo, other] = [await startCluster(), await newPath(), await newPath()];
  await createNumbers(cluster, 'numbers');
  const { source } = await push({ dir: cluster.dir, repos: [repo] });
  await expect(push({ dir: dirname(cluster.dir), repos: [repo] })).rejects.toMatchObject(unsuitable(cluster.dir));

  await cluster.stop();
  fs.renameSync(cluster.dir, `${cluster.dir}-unmounted`);
  fs.mkdirSync(cluster.dir);
  fs.writeFileSync(join(cluster.dir, 'NOT_MOUNTED'), 'left on the mount point');
  await expect(push({ dir: cluster.dir, repos: [other, repo] })).rejects.toMatchObject({
    ...unsuitable('is none now'),
    hint: expect.stringContaining(`forget --source ${source}`),
  });
  expect(fs.existsSync(other)).toBe(false);
  await expectNumbers(await restoreAndStart(cluster, repo), 'numbers');
});
