import * as fs from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { init, list, push } from '../../../src/index.js';
import { tempDir } from '../../support/temp.js';
import { treeOf } from '../../support/trees.js';

test('a repository inside the source is refused, even by way of a link, and one beside it is not', async () => {
  const parent = await treeOf({ 'data/file': 'x' });
  const dir = join(parent, 'data');
  fs.symlinkSync(dir, join(parent, 'link'));
  for (const repo of [dir, join(dir, 'repo'), join(parent, 'link/repo')]) {
    await expect(push({ dir, repos: [repo] })).rejects.toMatchObject({ code: 'REPOSITORY_UNSUITABLE' });
  }
  expect(fs.readdirSync(dir)).toEqual(['file']);
  expect((await push({ dir, repos: [join(parent, 'data2')] })).files).toBe(1);
});

test("the default repository is refused early when the backup would crowd the source's disk", async () => {
  const dir = await treeOf({ huge: '' });
  const { bavail, bsize } = fs.statfsSync(dir);
  fs.truncateSync(join(dir, 'huge'), 3 * bavail * bsize);
  await expect(push({ dir })).rejects.toMatchObject({
    code: 'REPOSITORY_UNSUITABLE',
    message: expect.stringContaining('short of space'),
  });
  await expect(list()).rejects.toMatchObject({ code: 'REPOSITORY_NOT_FOUND' });
});

test('a repository that this host has used is not made again, except by init', async () => {
  const [dir, repo] = [await treeOf({ file: 'x' }), join(await tempDir(), 'repo')];
  await push({ dir, repos: [repo] });
  fs.rmSync(repo, { recursive: true });

  const refusal = await push({ dir, repos: [repo] }).catch((error) => error);
  expect(refusal.code).toBe('REPOSITORY_NOT_FOUND');
  expect(fs.existsSync(repo)).toBe(false);
  expect(refusal.hint).toContain('`direct-backup init`');
  expect((await init({ repo })).created).toBe(true);
  expect((await push({ dir, repos: [repo] })).files).toBe(1);
});

test('a repository that init made counts as used', async () => {
  const [dir, repo] = [await treeOf({ file: 'x' }), join(await tempDir(), 'repo')];
  await init({ repo });
  fs.rmSync(repo, { recursive: true });
  await expect(push({ dir, repos: [repo] })).rejects.toMatchObject({ code: 'REPOSITORY_NOT_FOUND' });
});

test('an empty directory is no repository to a command that reads', async () => {
  await expect(list({ repo: await tempDir() })).rejects.toMatchObject({ code: 'REPOSITORY_NOT_FOUND' });
});
