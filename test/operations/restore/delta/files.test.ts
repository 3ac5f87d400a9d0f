import * as fs from 'node:fs';
import { join } from 'node:path';
import fc from 'fast-check';
import { expect, test, vi } from 'vitest';
import { addon } from '../../../../src/common/addon.js';
import { init, push, restore } from '../../../../src/index.js';
import { keyFileOf } from '../../../repository/keys/story.js';
import { MemoryStorage } from '../../../support/memory-storage.js';
import { describeTree, KIB, MIB, noise, treeOf } from '../../../support/trees.js';
import { newPath } from '../../push/scenario.js';

const PAGE = 8 * KIB;
const MARKER = 'direct-backup.unfinished';

async function backUp(dir: string) {
  const repo = new MemoryStorage();
  await push({ dir, repos: [repo] });
  return { dir, repo, before: describeTree(dir) };
}

function overwrite(path: string, position: number, data: Buffer) {
  const fd = fs.openSync(path, 'r+');
  fs.writeSync(fd, data, 0, data.length, position);
  fs.closeSync(fd);
}

/** Has `intercept` run before each read of a data pack. */
function onDataRead(repo: MemoryStorage, intercept: (bytes: number) => unknown) {
  repo.readInto = async (name, offset, target, options) => {
    if (name.startsWith('data/')) await intercept(target.length);
    return MemoryStorage.prototype.readInto.call(repo, name, offset, target, options);
  };
}

test('only the pages that differ are written, and only their frames fetched, whatever size and time say', async () => {
  const { dir, repo, before } = await backUp(await treeOf({ big: noise(16 * MIB), same: noise(MIB + 5, 1) }));
  const { mtime } = fs.statSync(join(dir, 'big'));
  for (const page of [3, 5, 1500]) overwrite(join(dir, 'big'), page * PAGE + 77, Buffer.from('changed'));
  fs.utimesSync(join(dir, 'big'), mtime, mtime);
  let fetched = 0;
  onDataRead(repo, (bytes) => (fetched += bytes));

  expect(await restore({ dir, repo, delta: true })).toMatchObject({ bytesWritten: 3 * PAGE });

  expect(fetched).toBeLessThan(2.1 * MIB);
  expect(describeTree(dir)).toEqual(before);
});

test('files of any length and content become those of the backup', async () => {
  const pages = fc.array(fc.constantFrom(0, 1, 2), { maxLength: 6 });
  const content = fc.tuple(pages, fc.constantFrom(0, 1, 4096, 5000), fc.boolean()).map(([kinds, tail, hasGap]) => {
    const blocks = kinds.map((kind) => (kind ? noise(PAGE, kind) : Buffer.alloc(PAGE)));
    return Buffer.concat([Buffer.alloc(hasGap ? MIB : 0), ...blocks, noise(tail, 1)]);
  });
  const pairs = fc.sample(fc.tuple(content, content), { seed: 4, numRuns: 100 });
  const files = Object.fromEntries(pairs.map(([wanted], i) => [`file${i}`, wanted]));
  const { dir, repo, before } = await backUp(await treeOf(files));
  for (const [i, [, found]] of pairs.entries()) fs.writeFileSync(join(dir, `file${i}`), found);

  await restore({ dir, repo, delta: true });

  expect(describeTree(dir)).toEqual(before);
});

test('zeros replace data in every span of a long file, and its new end is cut off', async () => {
  const dir = await treeOf({ sparse: '' });
  const path = join(dir, 'sparse');
  fs.truncateSync(path, 130 * MIB + 1);
  const { repo, before } = await backUp(dir);
  for (const position of [MIB, 129 * MIB, 131 * MIB]) overwrite(path, position, noise(PAGE));

  expect(await restore({ dir, repo, delta: true })).toMatchObject({ bytesWritten: 2 * PAGE });
  expect(describeTree(dir)).toEqual(before);
});

test('extra entries go and wrong types are replaced, and nothing behind a link or under another name changes', async () => {
  const dir = await treeOf({ 'a/file': '1', 'b/file': '2', c: '3', d: '4', e: '5', 'locked/file': '6', g: '7' });
  fs.symlinkSync('c', join(dir, 'link'));
  fs.chmodSync(join(dir, 'locked/file'), 0o400);
  const { repo, before } = await backUp(dir);
  const outside = await treeOf({ file: 'precious', other: 'precious too' });
  for (const name of ['a', 'b', 'c', 'd', 'e', 'link']) fs.rmSync(join(dir, name), { recursive: true });
  fs.symlinkSync(outside, join(dir, 'a'));
  fs.writeFileSync(join(dir, 'b'), 'now a file');
  fs.mkdirSync(join(dir, 'c/deep'), { recursive: true });
  fs.symlinkSync(outside, join(dir, 'c/deep/link'));
  fs.symlinkSync(join(outside, 'file'), join(dir, 'd'));
  fs.linkSync(join(outside, 'other'), join(dir, 'e'));
  fs.mkdirSync(join(dir, 'link'));
  fs.writeFileSync(Buffer.concat([Buffer.from(`${dir}/locked/`), Buffer.of(0xff, 0xfe)]), 'not UTF-8');
  const outsideBefore = describeTree(outside);

  await restore({ dir, repo, delta: true });

  expect(describeTree(dir)).toEqual(before);
  expect(describeTree(outside)).toEqual(outsideBefore);
});

test('a directory other than the one that was backed up must be empty', async () => {
  const { repo, before } = await backUp(await treeOf({ file: 'backed up' }));
  const [other, fresh] = [await treeOf({ thesis: 'the only copy' }), await newPath()];
  await expect(restore({ dir: other, repo, delta: true })).rejects.toMatchObject({ code: 'TARGET_NOT_EMPTY' });
  expect(fs.readdirSync(other)).toEqual(['thesis']);

  await restore({ dir: fresh, repo, delta: true });
  expect(describeTree(fresh)).toEqual(before);
});

test('a directory that holds the repository is refused', async () => {
  const [dir, repo] = [await treeOf({ file: 'backed up' }), await newPath()];
  await push({ dir, repos: [repo] });
  fs.renameSync(repo, join(dir, 'repo'));
  const restoring = restore({ dir, repo: join(dir, 'repo'), delta: true });
  await expect(restoring).rejects.toMatchObject({ code: 'REPOSITORY_UNSUITABLE' });
});

test("a directory that holds the repository's key is refused, and the key stays", async () => {
  const [dir, repo, keyFile] = [await treeOf({ file: 'backed up' }), await newPath(), await keyFileOf()];
  await init({ repo, keyFile });
  await push({ dir, repos: [repo], keyFile });
  fs.renameSync(keyFile, join(dir, 'key'));
  const restoring = restore({ dir, repo, keyFile: join(dir, 'key'), delta: true });
  await expect(restoring).rejects.toMatchObject({ code: 'KEY_UNUSABLE', message: expect.stringContaining('delete') });
  expect(fs.readdirSync(dir)).toEqual(['file', 'key']);
});

test('a backup that has lost a pack is refused before anything is deleted', async () => {
  const { dir, repo } = await backUp(await treeOf({ file: 'backed up' }));
  fs.writeFileSync(join(dir, 'later'), '');
  await repo.delete([...repo.objects.keys()].filter((name) => name.startsWith('data/')));
  await expect(restore({ dir, repo, delta: true })).rejects.toMatchObject({ code: 'OBJECT_DAMAGED' });
  expect(fs.readdirSync(dir)).toEqual(['file', 'later']);
});

test('a restore that failed is resumed, but not while it runs', async () => {
  const { repo, before } = await backUp(await treeOf({ a: noise(MIB), b: 'small' }));
  const dir = await newPath();
  const stop = new AbortController();
  let rival: Promise<unknown> | undefined;
  const tryTwice = async () => {
    const attempt = () => restore({ dir, repo, delta: true, lockWait: 0 }).catch((error) => error);
    const locked = await attempt();
    // Where the lock does not reach, the marker keeps it out.
    const tryLock = vi.spyOn(addon<{ tryLock(): number }>(), 'tryLock').mockReturnValue(0);
    return [locked, await attempt().finally(() => tryLock.mockRestore())];
  };
  onDataRead(repo, async () => {
    rival ??= tryTwice();
    await rival;
    stop.abort();
  });
  const resume = { hint: expect.stringContaining('--delta') };
  await expect(restore({ dir, repo, signal: stop.signal })).rejects.toMatchObject({ code: 'ABORTED', ...resume });
  expect(await rival).toMatchObject([{ code: 'LOCKED' }, { code: 'TARGET_IN_USE' }]);
  await expect(restore({ dir, repo })).rejects.toMatchObject({ code: 'TARGET_NOT_EMPTY', ...resume });

  await restore({ dir, repo, delta: true });
  expect(describeTree(dir)).toEqual(before);
});

test('a restore on another host counts as running until its marker has been still for a minute', async () => {
  const { dir, repo, before } = await backUp(await treeOf({ file: 'backed up' }));
  const holder = { host: 'elsewhere', pid: 7, mark: '0123456789abcdef.7.1' };
  const entry = { id: 'x', holder, backup: 'x', systemId: null, dir, tablespaces: [], hasEnded: false };
  fs.writeFileSync(join(dir, MARKER), JSON.stringify(entry));
  const touch = (agoMs: number) => fs.utimesSync(join(dir, MARKER), new Date(), new Date(Date.now() - agoMs));
  const isInUse = { code: 'TARGET_IN_USE' };
  await expect(restore({ dir, repo, delta: true, lockWait: 0 })).rejects.toMatchObject(isInUse);
  touch(5000);
  await expect(restore({ dir, repo, delta: true, onWarning: () => touch(0) })).rejects.toMatchObject(isInUse);

  touch(59_500);
  await restore({ dir, repo, delta: true });
  expect(describeTree(dir)).toEqual(before);
});
