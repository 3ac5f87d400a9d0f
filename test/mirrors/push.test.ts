import { join } from 'node:path';
import { expect, test, vi } from 'vitest';
import { BackupError, list, push } from '../../src/index.js';
import { expectRestores, latestIn, namesIn, PAGE, settle, writePages } from '../operations/push/incremental/story.js';
import { expectSoundBank, newPath, openBank, restoreAndStart, underLoad } from '../operations/push/scenario.js';
import { runCli } from '../support/cli.js';
import { startCluster } from '../support/cluster.js';
import { MemoryStorage } from '../support/memory-storage.js';
import { s3Bucket } from '../support/s3.js';
import { describeTree, MIB, noise, treeOf } from '../support/trees.js';

const stores = (count: number) => Array.from({ length: count }, () => new MemoryStorage());

test('one read serves repositories with different histories, and each restores alone', async () => {
  const dir = await treeOf({ early: noise(2 * MIB, 1), late: noise(2 * MIB, 2), never: noise(2 * MIB, 3) });
  const [current, twin, behind, fresh] = stores(4);
  await settle();
  await push({ dir, repos: [current, twin, behind] });
  writePages(dir, 'early', [1, 2, 3, 4], 'early');
  await settle();
  await push({ dir, repos: [current, twin] });
  writePages(dir, 'late', [9], 'late');

  const three = await push({ dir, repos: [current, twin, behind] });
  expect(three.bytesRead).toBe(4 * MIB);
  expect(three.repos.map(({ bytesStored }) => Math.floor(bytesStored / PAGE))).toEqual([1, 1, 5]);
  writePages(dir, 'late', [10], 'later');
  const four = await push({ dir, repos: [current, twin, behind, fresh] });
  expect(four).toMatchObject({ bytesRead: 6 * MIB, kind: 'incremental' });
  expect(four.repos.map(({ kind }) => kind)).toEqual(['incremental', 'incremental', 'incremental', 'full']);
  for (const repo of [current, twin, behind, fresh]) await expectRestores(repo, four.id, describeTree(dir));
});

test.each(['direct-backup.json', 'jobs/', 'data/', 'meta/', 'backups/'])(
  'a repository that fails to store %s is named, and the other gets its backup',
  async (prefix) => {
    const [dir, [broken, sound]] = [await treeOf({ a: noise(20 * MIB), b: noise(20 * MIB, 1), c: 'x' }), stores(2)];
    const put = broken.put.bind(broken);
    broken.put = (name, ...rest) =>
      name.startsWith(prefix) ? Promise.reject(new Error('on fire')) : put(name, ...rest);

    const result = await push({ dir, repos: [broken, sound] });
    expect(result.repos).toMatchObject([
      { url: broken.url, ok: false, error: { code: 'STORAGE_FAILED', message: expect.stringContaining('on fire') } },
      { url: sound.url, ok: true },
    ]);
    expect(namesIn(broken, 'backups/')).toEqual([]);
    await expectRestores(sound, result.id, describeTree(dir));

    broken.put = put;
    await expectRestores(broken, (await push({ dir, repos: [broken, sound] })).id, describeTree(dir));
  },
);

test('a repository whose disk is full gets its space back while the other still works', async () => {
  const [dir, [full, slow]] = [await treeOf({ a: noise(40 * MIB) }), stores(2)];
  const [putFull, putSlow] = [full.put.bind(full), slow.put.bind(slow)];
  full.put = async (name, ...rest) => {
    if (namesIn(full, 'data/').length > 0) throw new BackupError('DISK_FULL', 'the disk is full', { hint: '' });
    await putFull(name, ...rest);
  };
  slow.put = async (name, ...rest) => {
    if (name.startsWith('backups/')) await vi.waitFor(() => expect(namesIn(full, 'data/')).toEqual([]), 30_000);
    await putSlow(name, ...rest);
  };
  expect((await push({ dir, repos: [full, slow], readers: 1 })).repos.map(({ ok }) => ok)).toEqual([false, true]);
});

test('a repository that stops answering reads drops out of an incremental', async () => {
  const [dir, [broken, sound]] = [await treeOf({ a: noise(MIB) }), stores(2)];
  await push({ dir, repos: [broken, sound] });
  const [index] = (await latestIn(broken)).entries.a.spans[0].layers[0].index;
  const readInto = broken.readInto.bind(broken);
  broken.readInto = (name, ...rest) =>
    name.endsWith(index) ? Promise.reject(new Error('gone')) : readInto(name, ...rest);
  writePages(dir, 'a', [5], 'new');
  const result = await push({ dir, repos: [broken, sound] });
  expect(result.repos.map(({ ok }) => ok)).toEqual([false, true]);
  await expectRestores(sound, result.id, describeTree(dir));
});

test('the command exits 4 when some repositories fail, 1 when all do, and 2 for one named twice', async () => {
  const [dir, sound] = [await treeOf({ a: 'x' }), await newPath()];
  const [lost, gone] = [join(await newPath(), 'repo'), join(await newPath(), 'repo')];
  const run = (...repos: string[]) => runCli(['push', dir, '--json', ...repos.flatMap((repo) => ['--repo', repo])]);

  const some = await run(lost, sound);
  expect(some.status).toBe(4);
  expect(some.stderr).toContain(`error: ${lost} did not get this backup`);
  expect(JSON.parse(some.stdout).repos).toMatchObject([
    { url: lost, ok: false },
    { url: sound, ok: true },
  ]);
  const all = await run(lost, gone);
  expect(all.status).toBe(1);
  for (const repo of [lost, gone]) expect(all.stderr).toContain(repo);
  expect((await run(sound, `file://${sound}`)).status).toBe(2);
  expect((await list({ repo: sound })).backups).toHaveLength(1);
});

test('a cluster under load restores from a directory and from S3 after they have drifted apart', async () => {
  const cluster = await startCluster();
  const repos = [await newPath(), (await s3Bucket()).url];
  await openBank(cluster);
  await underLoad(cluster, async () => {
    for (const some of [repos, repos.slice(1), repos]) await push({ dir: cluster.dir, repos: some });
  });
  for (const repo of repos) await expectSoundBank(await restoreAndStart(cluster, repo));
});

test('with a greatest pack age, a backup needs no older pack', async () => {
  const [dir, [repo]] = [await treeOf({ a: noise(MIB), b: 'text' }), stores(1)];
  await settle();
  await push({ dir, repos: [repo] });
  expect((await push({ dir, repos: [repo], maxPackAge: '30d' })).bytesStored).toBe(0);
  const old = [...repo.objects.keys()].filter((name) => /^(data|meta)\//.test(name));
  for (const name of old) repo.objects.get(name).modifiedAt = new Date(Date.now() - 31 * 86_400_000);

  const { id, compaction } = await push({ dir, repos: [repo], maxPackAge: '30d' });
  expect(compaction.spans).toBe(2);
  await repo.delete(old);
  await expectRestores(repo, id, describeTree(dir));
});

test('a key written after a plain path is refused, not taken for part of its name', async () => {
  const repos = [`${await newPath()}?key-file=/etc/backup.key`];
  await expect(push({ dir: await treeOf({ a: 'x' }), repos })).rejects.toMatchObject({ code: 'USAGE' });
});
