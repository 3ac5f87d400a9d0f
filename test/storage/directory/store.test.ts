import { randomBytes } from 'node:crypto';
import { chown, link, mkdir, mkdtemp, readdir, rm, stat, symlink, utimes, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { afterEach, expect, onTestFinished, test, vi } from 'vitest';
import { push } from '../../../src/index.js';
import { cachedBytes } from '../../../src/io/page-cache.js';
import { syncDirectory } from '../../../src/io/whole-file.js';
import { tempDir } from '../../support/temp.js';
import { treeOf } from '../../support/trees.js';
import { describeStorage } from '../conformance.js';
import { ANY_SIZE, MIB, namesIn, open } from '../helpers.js';

vi.mock('node:fs/promises', async (original) => {
  const fs = await original<typeof import('node:fs/promises')>();
  return { ...fs, link: vi.fn(fs.link) };
});
vi.mock('../../../src/io/whole-file.js', { spy: true });
afterEach(() => void vi.mocked(link).mockReset());

const failLinks = (code: string) => vi.mocked(link).mockRejectedValue(Object.assign(new Error(code), { code }));

async function repository() {
  const root = join(await tempDir(), 'repository');
  const warnings: string[] = [];
  const storage = await open({ url: root }, warnings);
  await storage.prepare();
  return { root, storage, warnings };
}

async function memoryDirectory() {
  const dir = await mkdtemp('/dev/shm/direct-backup-test-');
  onTestFinished(() => rm(dir, { recursive: true }));
  return dir;
}

describeStorage('a file system without hard links', async () => {
  failLinks('EPERM');
  return (await repository()).storage;
});

test('writing and reading leave nothing in the page cache', async () => {
  const { root, storage, warnings } = await repository();
  await storage.put('pack', randomBytes(3 * MIB + 5));
  await storage.get('pack', ANY_SIZE);
  await storage.readInto('pack', 17, Buffer.alloc(MIB));
  expect(await cachedBytes(join(root, 'pack'))).toEqual({ bytes: 3 * MIB + 5, cachedBytes: 0 });
  expect(warnings).toEqual([]);
});

test('every directory that gains or loses an entry is synced', async () => {
  const { root, storage } = await repository();
  const synced = async (call: () => Promise<void>) => {
    vi.mocked(syncDirectory).mockClear();
    await call();
    return vi.mocked(syncDirectory).mock.calls.map(([path]) => path.slice(root.length));
  };
  expect(await synced(() => storage.put('a/b/1', Buffer.of(1)))).toEqual(['', '/a', '/a/b']);
  expect(await synced(() => storage.put('a/b/2', Buffer.of(1)))).toEqual(['/a/b']);
  expect(await synced(() => storage.delete(['a/b/1', 'a/b/2']))).toEqual(['/a/b']);
  await rm(join(root, 'a'), { recursive: true });
  expect(await synced(() => storage.put('a/b/1', Buffer.of(1)))).toEqual(['', '/a', '/a/b']);
});

test('new entries are private to the owner of the repository, even when root writes them', async () => {
  const { root, storage } = await repository();
  if (process.geteuid?.() === 0) await chown(root, 12345, 23456);
  await storage.put('a/object', Buffer.of(1));
  const { uid, gid, mode } = await stat(root);
  expect(mode).toBe(0o40700);
  expect(await stat(join(root, 'a'))).toMatchObject({ uid, gid, mode: 0o40700 });
  expect(await stat(join(root, 'a/object'))).toMatchObject({ uid, gid, mode: 0o100600, nlink: 1 });
});

test("below another user's folder in root's directory, what root writes is that user's", async () => {
  const { root, storage } = await repository();
  await mkdir(join(root, 'a'));
  if (process.geteuid?.() === 0) await chown(join(root, 'a'), 12345, 23456);
  await storage.put('a/b/object', Buffer.of(1));
  const { uid, gid } = await stat(join(root, 'a'));
  for (const path of ['a/b', 'a/b/object']) expect(await stat(join(root, path))).toMatchObject({ uid, gid });
});

test('a vanished directory is never made again, nor taken for an empty one', async () => {
  const { root, storage } = await repository();
  await storage.put('a/1', Buffer.of(1));
  await rm(root, { recursive: true });
  for (const call of [
    () => storage.put('a/2', Buffer.of(1)),
    () => storage.get('a/1', ANY_SIZE),
    () => storage.readInto('a/1', 0, Buffer.alloc(1)),
    () => storage.delete(['a/1']),
    () => namesIn(storage, 'a/'),
  ]) {
    await expect(call()).rejects.toMatchObject({
      code: 'STORAGE_NOT_FOUND',
      message: `the repository directory ${root} does not exist`,
      hint: 'check the path and that its volume is mounted',
    });
  }
  await expect(stat(root)).rejects.toMatchObject({ code: 'ENOENT' });
});

test('a path that comes to lie on another volume, as a bare mount point does, takes no more objects', async () => {
  const path = join(await tempDir(), 'volume');
  await symlink(await tempDir(), path);
  const storage = await open({ url: path });
  await storage.put('1', Buffer.of(1));
  await rm(path);
  await symlink(await memoryDirectory(), path);
  await expect(storage.put('2', Buffer.of(1))).rejects.toMatchObject({ code: 'STORAGE_NOT_FOUND' });
  await expect(storage.get('1', ANY_SIZE)).rejects.toMatchObject({ code: 'STORAGE_NOT_FOUND' });
});

test('prepare makes no parents and does not take a file for a directory', async () => {
  const dir = await tempDir();
  await writeFile(join(dir, 'file'), '');
  for (const path of ['unmounted/repository', 'file']) {
    await expect((await open({ url: join(dir, path) })).prepare()).rejects.toMatchObject({ code: 'STORAGE_NOT_FOUND' });
  }
  expect(await readdir(dir)).toEqual(['file']);
});

test('a put that fails or is aborted leaves no file', async () => {
  const { root, storage } = await repository();
  const controller = new AbortController();
  const aborted = storage.put('pack', randomBytes(MIB), { signal: controller.signal });
  controller.abort();
  await expect(aborted).rejects.toMatchObject({ code: 'ABORTED' });
  failLinks('ENOSPC');
  await expect(storage.put('pack', randomBytes(MIB))).rejects.toMatchObject({ code: 'DISK_FULL' });
  expect(await readdir(root)).toEqual([]);
});

test('listings hide what a crash or mkfs left, and show foreign files', async () => {
  const { root, storage } = await repository();
  await mkdir(join(root, 'lost+found'));
  for (const name of ['.direct-backup-1.tmp', 'lost+found/#12', 'my notes']) await writeFile(join(root, name), '');
  expect(await namesIn(storage)).toEqual(['my notes']);
});

test("another writer's claim holds an exclusive put back until it expires", async () => {
  const { root, storage } = await repository();
  failLinks('EPERM');
  // The start of the SHA-256 of "abc".
  const claim = join(root, '.direct-backup-claim-ba7816bf8f01cfea414140de5dae2223-other');
  await writeFile(claim, '');
  const held = storage.put('abc', Buffer.of(1), { exclusive: true, signal: AbortSignal.timeout(500) });
  await expect(held).rejects.toMatchObject({ code: 'ABORTED' });
  await utimes(claim, 0, Date.now() / 1000 - 130);
  await storage.put('abc', Buffer.of(2), { exclusive: true });
  expect(await storage.get('abc', ANY_SIZE)).toEqual(Buffer.of(2));
});

test('a fallback from direct I/O is announced once, or refused when direct I/O was demanded', async () => {
  const url = await memoryDirectory();
  const warnings: string[] = [];
  for (const io of ['auto', 'buffered'] as const) {
    const storage = await open({ url, io }, warnings);
    await storage.put(io, Buffer.of(1));
    await storage.get(io, ANY_SIZE);
  }
  expect(warnings).toEqual([`the file system of the repository ${url} has no direct I/O, so it fills the page cache`]);
  const strict = await open({ url, io: 'direct' });
  await expect(strict.put('direct', Buffer.of(1))).rejects.toMatchObject({ code: 'DIRECT_IO_UNSUPPORTED' });
  expect((await readdir(url)).sort()).toEqual(['auto', 'buffered']);
});

test('a push that demands direct I/O of its source only warns about a repository without it', async () => {
  const [dir, repo] = [await treeOf({ file: randomBytes(MIB) }), await memoryDirectory()];
  const { io, warnings } = await push({ dir, repo, io: 'direct', readers: 1 });
  expect(io.mode).toBe('direct');
  expect(warnings).toContainEqual(expect.stringContaining(`the repository ${repo} has no direct I/O`));
});
