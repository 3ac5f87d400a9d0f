import * as fs from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { list, push, restore, verify } from '../../../../src/index.js';
import { cachedBytes } from '../../../../src/io/page-cache.js';
import { MemoryStorage } from '../../../support/memory-storage.js';
import { s3Bucket } from '../../../support/s3.js';
import { tempDir } from '../../../support/temp.js';
import { describeTree, KIB, MIB, noise, treeOf } from '../../../support/trees.js';

async function restored(repo, options = {}) {
  const dir = join(await tempDir(), 'new', 'copy');
  await restore({ dir, repo, ...options });
  return dir;
}

async function awkwardTree() {
  const sizes = [0, 3, 512, 4096, 8192, 8193, MIB - 1, MIB, 9 * MIB + 1];
  const dir = await treeOf({
    ...Object.fromEntries(sizes.map((bytes) => [`sizes/${bytes}`, noise(bytes, bytes)])),
    'odd names/back\\slash = #hash\nnewline é': 'text '.repeat(100_000),
    'zeros/short': Buffer.alloc(5),
    'zeros/at the end': Buffer.concat([noise(MIB), Buffer.alloc(MIB + 7)]),
    'closed/read-only': 'secret',
  });
  fs.writeFileSync(Buffer.concat([Buffer.from(`${dir}/latin-1 `), Buffer.of(0xe9, 0xff)]), 'not UTF-8');
  fs.mkdirSync(join(dir, 'empty'));
  fs.symlinkSync('sizes/3', join(dir, 'link'));
  fs.chmodSync(join(dir, 'sizes/512'), 0o4751);
  fs.chmodSync(join(dir, 'closed/read-only'), 0o400);
  return dir;
}

test.each([
  ['a directory', async () => join(await tempDir(), 'repo')],
  ['S3', async () => (await s3Bucket()).url],
  ["a caller's own storage", async () => new MemoryStorage()],
])('a tree comes back from %s with its bytes, names, modes, owners and times', async (_, makeRepo) => {
  const [dir, repo] = [await awkwardTree(), await makeRepo()];
  const result = await push({ dir, repos: [repo] });

  expect(result).toMatchObject({ kind: 'full', files: 14, io: { mode: 'direct' }, postgres: null, warnings: [] });
  expect(await list({ repo })).toMatchObject({
    backups: [{ id: result.id, bytesTotal: result.bytesTotal }],
    recoverable: [],
  });
  expect(await verify({ repo })).toMatchObject({ ok: true, bytesChecked: result.bytesTotal });
  expect(describeTree(await restored(repo))).toEqual(describeTree(dir));
});

test.each([
  { io: 'buffered', readers: 1 },
  { readSize: 24 * KIB, readers: 3, compressLevel: 9 },
  { readSize: 4.5 * MIB, readers: 9, compressLevel: -3 },
])('the copy is the same with %o', async (tuning) => {
  const [dir, { url: repo }] = [await awkwardTree(), await s3Bucket()];
  const { io } = await push({ dir, repos: [repo], ...tuning });
  expect(io).toMatchObject({ mode: tuning.io ?? 'direct', readers: tuning.readers });
  expect(describeTree(await restored(repo, { io: tuning.io, readers: tuning.readers }))).toEqual(describeTree(dir));
});

test('a read-only sparse file of several spans comes back sparse', async () => {
  const [dir, repo] = [await tempDir(), new MemoryStorage()];
  const fd = fs.openSync(join(dir, 'sparse'), 'w', 0o400);
  for (const at of [0, 128 * MIB - 10, 256 * MIB + 1]) fs.writeSync(fd, noise(20, at), 0, 20, at);
  fs.ftruncateSync(fd, 260 * MIB + 3);
  fs.closeSync(fd);

  expect((await push({ dir, repos: [repo] })).bytesStored).toBeLessThan(64 * KIB);
  const copy = await restored(repo);
  expect(fs.statSync(join(copy, 'sparse')).blocks * 512).toBeLessThan(8 * MIB);
  expect(describeTree(copy)).toEqual(describeTree(dir));
});

test('neither the repository, nor a restored file, nor a cold source enters the page cache', async () => {
  const [first, second] = [join(await tempDir(), 'repo'), join(await tempDir(), 'repo')];
  await push({ dir: await treeOf({ big: noise(20 * MIB + 5), small: 'x' }), repos: [first] });
  const cold = await restored(first);
  await push({ dir: cold, repos: [second] });

  const files = [first, second, cold].flatMap((dir) =>
    fs.readdirSync(dir, { recursive: true }).map((name) => join(dir, name)),
  );
  const cached = await Promise.all(files.filter((file) => fs.statSync(file).isFile()).map((file) => cachedBytes(file)));
  expect(cached.length).toBeGreaterThan(10);
  expect(cached.reduce((sum, file) => sum + file.cachedBytes, 0)).toBe(0);
});

test('where direct I/O does not work the result says so, and insisting on it fails', async () => {
  const dir = fs.mkdtempSync('/dev/shm/direct-backup-');
  try {
    fs.writeFileSync(join(dir, 'file'), noise(8193));
    const repo = new MemoryStorage();
    await expect(push({ dir, repos: [repo], io: 'direct' })).rejects.toMatchObject({ code: 'DIRECT_IO_UNSUPPORTED' });
    const { io, warnings } = await push({ dir, repos: [repo] });
    expect(io.mode).toBe('buffered');
    expect(warnings).toEqual([expect.stringContaining('direct I/O does not work')]);
    expect(describeTree(await restored(repo))).toEqual(describeTree(dir));
  } finally {
    fs.rmSync(dir, { recursive: true });
  }
});

test('sources are kept apart, and picked by name; backups are picked by the start of their id', async () => {
  const repo = new MemoryStorage();
  const [one, two] = [await treeOf({ file: 'old' }), await treeOf({ file: 'other' })];
  const old = await push({ dir: one, repos: [repo], source: 'one' });
  fs.writeFileSync(join(one, 'file'), 'new');
  await push({ dir: one, repos: [repo], source: 'one' });
  const other = await push({ dir: two, repos: [repo] });
  const contentOf = async (options) => fs.readFileSync(join(await restored(repo, options), 'file'), 'utf8');

  await expect(contentOf({})).rejects.toMatchObject({
    code: 'SOURCE_AMBIGUOUS',
    message: expect.stringContaining(old.source),
  });
  await expect(contentOf({ source: 'three' })).rejects.toMatchObject({ code: 'SOURCE_NOT_FOUND' });
  await expect(contentOf({ backup: '2' })).rejects.toMatchObject({ code: 'BACKUP_AMBIGUOUS' });
  await expect(contentOf({ backup: '1999' })).rejects.toMatchObject({ code: 'BACKUP_NOT_FOUND' });
  expect(await contentOf({ source: 'one' })).toBe('new');
  expect(await contentOf({ source: other.source })).toBe('other');
  expect(await contentOf({ backup: old.id.slice(0, -3) })).toBe('old');
});
