import * as fs from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { push, restore } from '../../src/index.js';
import { Repository } from '../../src/repository/repository.js';
import { latestIn, namesIn, settle, writePages } from '../operations/push/incremental/story.js';
import { newPath } from '../operations/push/scenario.js';
import { runCli } from '../support/cli.js';
import { startFaultProxy } from '../support/fault-proxy.js';
import { MemoryStorage } from '../support/memory-storage.js';
import { s3Bucket } from '../support/s3.js';
import { describeTree, MIB, noise, treeOf } from '../support/trees.js';

async function twins(files) {
  const [dir, repos] = [await treeOf(files), [new MemoryStorage(), new MemoryStorage()]];
  const { id } = await push({ dir, repos, readers: 1 });
  return { dir, repos, id };
}

async function expectSame(source: string, repo, more = {}) {
  const result = await restore({ dir: await newPath(), repo, readers: 2, ...more });
  expect(describeTree(result.dir)).toEqual(describeTree(source));
  return result;
}

const packOf = (storage, id: string) => [...storage.objects.keys()].find((name) => name.endsWith(id));

/** Flips a bit near the end of an extent, so that all before it is restored first. */
function damage(storage, [pack, offset, bytes]) {
  storage.objects.get(packOf(storage, pack)).data[offset + bytes - 100] ^= 1;
}

const lastExtent = async (storage, path: string) =>
  (await latestIn(storage)).entries[path].spans[0].layers[0].extents.at(-1);

test('damage in different files of two repositories restores, and damage to the same file does not', async () => {
  const { dir, repos } = await twins({ a: noise(3 * MIB, 1), b: noise(3 * MIB, 2), c: noise(3 * MIB, 3), empty: '' });
  damage(repos[0], await lastExtent(repos[0], 'a'));
  damage(repos[1], await lastExtent(repos[1], 'b'));

  const result = await expectSame(dir, repos);
  expect(result.repos).toEqual([
    { url: repos[0].url, bytesRestored: 6 * MIB, error: null },
    { url: repos[1].url, bytesRestored: 3 * MIB, error: null },
  ]);
  for (const repo of repos) {
    expect(result.warnings).toContainEqual(expect.stringMatching(`in ${repo.url}, the stored object data/`));
    expect(namesIn(repo, 'damaged/')).toHaveLength(1);
  }

  damage(repos[1], await lastExtent(repos[1], 'a'));
  await expect(expectSame(dir, repos)).rejects.toMatchObject({ code: 'OBJECT_DAMAGED' });
});

test('a span that is redone keeps its holes, and nothing of the first try', async () => {
  const content = Buffer.concat([noise(2 * MIB), Buffer.alloc(8 * MIB), noise(2 * MIB, 1)]);
  const { dir, repos } = await twins({ sparse: content });
  damage(repos[0], await lastExtent(repos[0], 'sparse'));
  const first = await expectSame(dir, repos);
  expect(fs.statSync(join(first.dir, 'sparse')).blocks * 512).toBeLessThan(5 * MIB);

  // Two repositories may hold a page as it was at different times. Here the second has zeros where the first has data.
  fs.writeFileSync(join(dir, 'sparse'), content.fill(0, 0, 2 * MIB));
  const other = new MemoryStorage();
  await push({ dir, repos: [other], readers: 1 });
  const { manifest } = await latestIn(other);
  await other.delete(namesIn(other, 'backups/'));
  const repository = new Repository(other, new AbortController().signal);
  await repository.mustExist();
  await repository.commit({ ...manifest, summary: { ...manifest.summary, id: first.id } });
  const second = await restore({ dir: await newPath(), repo: [repos[0], other] });
  expect(fs.readFileSync(join(second.dir, 'sparse')).equals(content)).toBe(true);
});

test('a delta restore redoes a span, and refuses beforehand only when no repository has its packs', async () => {
  const { dir, repos } = await twins({ a: noise(20 * MIB, 1), b: noise(20 * MIB, 2) });
  const before = describeTree(dir);
  const spoil = () => {
    for (const path of ['a', 'b']) fs.writeFileSync(join(dir, path), noise(21 * MIB, 3));
  };
  const lose = async (repo, [pack]) => repo.delete([packOf(repo, pack)]);
  spoil();
  damage(repos[0], await lastExtent(repos[0], 'a'));
  await restore({ dir, repo: repos, delta: true });
  expect(describeTree(dir)).toEqual(before);

  spoil();
  damage(repos[0], await lastExtent(repos[0], 'a'));
  await lose(repos[0], (await latestIn(repos[0])).entries.a.spans[0].layers[0].extents[0]);
  await lose(repos[1], await lastExtent(repos[1], 'b'));
  await restore({ dir, repo: repos, delta: true });
  expect(describeTree(dir)).toEqual(before);

  spoil();
  const spoiled = describeTree(dir);
  await lose(repos[0], await lastExtent(repos[0], 'b'));
  await expect(restore({ dir, repo: repos, delta: true })).rejects.toMatchObject({ code: 'OBJECT_DAMAGED' });
  expect(describeTree(dir)).toEqual(spoiled);
});

test('file lists that are damaged in different chunks make up for each other', async () => {
  const { dir, repos } = await twins(Object.fromEntries(Array.from({ length: 900 }, (_, i) => [`file-${i}`, `${i}`])));
  const [first, second] = await Promise.all(repos.map(async (repo) => (await latestIn(repo)).manifest.contents.tree));
  expect(first.length).toBeGreaterThan(2);
  damage(repos[0], first[0]);
  damage(repos[1], second.at(-1));
  await expectSame(dir, repos);

  damage(repos[1], second[0]);
  await expect(expectSame(dir, repos)).rejects.toMatchObject({ code: 'OBJECT_DAMAGED' });
});

test('the latest backup is the latest of all, a damaged manifest is passed over, and a damaged marker for a named backup', async () => {
  const { dir, repos } = await twins({ a: noise(MIB) });
  const [behind, ahead] = repos;
  await settle();
  writePages(dir, 'a', [3], 'new');
  const { id } = await push({ dir, repos: [ahead] });
  expect(await expectSame(dir, repos)).toMatchObject({ id, warnings: [`${behind.url} does not have backup ${id}`] });

  const { id: backup } = await push({ dir, repos });
  behind.objects.get(namesIn(behind, 'backups/').at(-1)).data[60] ^= 1;
  expect((await expectSame(dir, repos)).repos).toMatchObject([{ bytesRestored: 0 }, { bytesRestored: MIB }]);
  behind.objects.get('direct-backup.json').data[5] ^= 1;
  await expect(expectSame(dir, repos)).rejects.toMatchObject({
    hint: expect.stringContaining(`just --repo ${ahead.url}`),
  });
  expect((await expectSame(dir, repos, { backup })).repos).toMatchObject([
    { error: { code: 'OBJECT_DAMAGED' } },
    { error: null },
  ]);
});

test('the command skips repositories that are down or missing, and says why for each when none works', async () => {
  const [dir, sound, missing] = [await treeOf({ a: 'x' }), await newPath(), await newPath()];
  const down = await startFaultProxy(await s3Bucket());
  down.rule = () => ({ status: 503, code: 'SlowDown' });
  const { id } = await push({ dir, repos: [sound] });
  const run = async (...repos: string[]) =>
    runCli(['restore', await newPath(), '--backup', id, ...repos.flatMap((repo) => ['--repo', repo])]);

  const [some, none, twice] = await Promise.all([
    run(down.url, missing, sound),
    run(down.url, missing),
    run(sound, sound),
  ]);
  expect(some.status).toBe(0);
  expect(some.stderr).toContain(`${missing} is skipped`);
  expect(some.stdout).toContain(`1 B from ${sound}`);
  expect(none.status).toBe(1);
  expect(none.stderr).toMatch(/no repository can be read: s3:.*SlowDown.*does not exist/);
  expect(twice.status).toBe(2);
});

test('an outage of the only repository that has the backup is waited out', async () => {
  const [dir, bucket, other] = [await treeOf({ a: 'old' }), await s3Bucket(), await newPath()];
  await push({ dir, repos: [other] });
  await push({ dir, repos: [bucket.url] });
  const proxy = await startFaultProxy(bucket);
  proxy.rule = ({ url }) => (url.includes('/data/') ? 'reset' : undefined);
  const onWarning = (warning: string) => {
    if (warning.includes('no other repository can stand in')) proxy.rule = () => undefined;
  };
  const { repos } = await expectSame(dir, [proxy.url, other], { onWarning, readers: 5 });
  expect(repos[0]).toMatchObject({ bytesRestored: 3, error: null });
});
