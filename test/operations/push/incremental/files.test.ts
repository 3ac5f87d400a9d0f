import * as fs from 'node:fs';
import { join } from 'node:path';
import fc from 'fast-check';
import { expect, test } from 'vitest';
import { push, verify } from '../../../../src/index.js';
import { MemoryStorage } from '../../../support/memory-storage.js';
import { describeTree, KIB, MIB, noise, treeOf } from '../../../support/trees.js';
import { expectRestores, latestIn, PAGE, settle, writePages } from './story.js';

test('only changed pages are stored, only touched files are read, and each backup restores alone', async () => {
  const dir = await treeOf({ 'a/z': noise(4 * MIB, 1), 'a.b': noise(4 * MIB, 2), é: noise(MIB + 5, 3) });
  const repo = new MemoryStorage();
  await settle();
  const first = await push({ dir, repos: [repo] });
  const firstTree = describeTree(dir);
  expect(first).toMatchObject({ kind: 'full', parent: null, changes: null });

  const idle = await push({ dir, repos: [repo] });
  expect(idle).toMatchObject({ kind: 'incremental', parent: first.id, bytesRead: 0, bytesStored: 0 });

  writePages(dir, 'a.b', [0, 77, 78, 511], 'new');
  const second = await push({ dir, repos: [repo] });
  expect(second).toMatchObject({ changes: { method: 'metadata' }, bytesRead: 4 * MIB, bytesTotal: first.bytesTotal });
  expect(second.bytesStored).toBeLessThan(4 * PAGE + 2 * KIB);
  expect(await push({ dir, repos: [repo], changes: 'content' })).toMatchObject({
    bytesRead: first.bytesTotal,
    bytesStored: 0,
  });

  await expectRestores(repo, first.id, firstTree);
  await repo.delete([first, idle].map(({ source, id }) => `backups/${source}/${id}`));
  await expectRestores(repo, second.id, describeTree(dir));
  expect((await push({ dir, repos: [repo], full: true })).bytesStored).toBeGreaterThan(first.bytesTotal);
});

test('a file written just before a push is read again by the next', async () => {
  const [dir, repo] = [await treeOf({ old: 'x' }), new MemoryStorage()];
  await settle();
  await push({
    dir,
    repos: [repo],
    onProgress: () => fs.writeFileSync(join(dir, 'recent'), noise(PAGE), { flag: 'a' }),
  });
  const { size } = fs.statSync(join(dir, 'recent'));
  expect(await push({ dir, repos: [repo] })).toMatchObject({ changes: { method: 'metadata' }, bytesRead: size });
});

test('a write that keeps size and mtime is found, and odd times make it compare everything', async () => {
  const [dir, repo] = [await treeOf({ a: noise(MIB), b: noise(MIB, 1) }), new MemoryStorage()];
  const dated = (year: number) => fs.utimesSync(join(dir, 'a'), new Date(year, 0), new Date(year, 0));
  dated(2020);
  await settle();
  await push({ dir, repos: [repo] });
  writePages(dir, 'a', [3], 'hidden');
  dated(2020);
  const hidden = await push({ dir, repos: [repo] });
  expect(hidden.bytesRead).toBe(MIB);
  await expectRestores(repo, hidden.id, describeTree(dir));

  for (const [year, why] of [
    [2019, 'earlier time'],
    [2999, 'in the future'],
  ] as const) {
    dated(year);
    expect(await push({ dir, repos: [repo], changes: 'metadata' })).toMatchObject({
      bytesRead: 2 * MIB,
      changes: { method: 'content', reason: expect.stringContaining(why) },
      warnings: [expect.stringContaining('--changes metadata is not safe')],
    });
  }
});

test('a file that grows into a second span and shrinks again keeps its pages', async () => {
  const [dir, repo] = [await treeOf({ file: noise(MIB) }), new MemoryStorage()];
  for (const size of [MIB, 128 * MIB + 3 * PAGE, 2 * PAGE + 1, 129 * MIB]) {
    fs.truncateSync(join(dir, 'file'), size);
    writePages(dir, 'file', [Math.floor(size / PAGE) - 1], size);
    await expectRestores(repo, (await push({ dir, repos: [repo] })).id, describeTree(dir));
  }
});

test('after any writes, cuts and lost packs, every push restores, and needs bounded layers and bytes', async () => {
  const page = fc.nat(399);
  const step = fc.record({
    pages: fc.array(page, { maxLength: 12 }),
    // Few seeds, so that pages often change back to what an older layer holds.
    seed: fc.nat(1),
    size: fc.option(fc.nat(400 * PAGE), { freq: 2 }),
    resizes: fc.nat(7),
    loses: fc.nat(60),
  });
  const [dir, repo] = [await treeOf({ file: noise(400 * PAGE), still: noise(200 * PAGE, 1) }), new MemoryStorage()];
  let layersSeen = 0;
  const work = { compaction: 0, healing: 0 };
  for (const { pages, seed, size, resizes, loses } of fc.sample(step, { numRuns: 60, seed: 5, unbiased: true })) {
    if (resizes === 0) fs.truncateSync(join(dir, 'file'), size ?? 0);
    writePages(dir, 'file', pages, seed);
    const result = await push({ dir, repos: [repo], readers: 1 });
    await expectRestores(repo, result.id, describeTree(dir));
    const { entries, manifest, bytesNeeded } = await latestIn(repo);
    layersSeen = Math.max(layersSeen, entries.file.spans[0]?.layers.length ?? 0);
    work.compaction += result.compaction.spans;
    work.healing += result.healing.spans;
    expect(bytesNeeded).toBeLessThan(2 * 600 * PAGE);
    const packs = Object.keys({ ...manifest.contents.packs.data, ...manifest.contents.packs.meta });
    if (loses < 8)
      await repo.delete([...repo.objects.keys()].filter((name) => name.endsWith(packs.sort()[loses % packs.length])));
  }
  expect(layersSeen).toBeGreaterThan(3);
  expect(layersSeen).toBeLessThanOrEqual(12);
  expect(Math.min(work.compaction, work.healing)).toBeGreaterThan(0);
});

test('many small changes are merged without storing the base again', async () => {
  const [dir, repo] = [await treeOf({ file: noise(8 * MIB) }), new MemoryStorage()];
  await push({ dir, repos: [repo] });
  let merges = 0;
  for (let round = 0; round < 14; round++) {
    writePages(dir, 'file', [round * 9, 5], round);
    const { bytesStored, compaction } = await push({ dir, repos: [repo], readers: 1 });
    expect(bytesStored).toBeLessThan(16 * PAGE);
    merges += compaction.spans;
  }
  expect(merges).toBe(1);
  await expectRestores(repo, 'latest', describeTree(dir));
  expect((await verify({ repo })).ok).toBe(true);
});

test('what is left in a mostly unused pack is moved out of it', async () => {
  const [dir, repo] = [await treeOf({ dropped: noise(5 * MIB), kept: noise(MIB, 1) }), new MemoryStorage()];
  await settle();
  await push({ dir, repos: [repo] });
  fs.rmSync(join(dir, 'dropped'));
  await push({ dir, repos: [repo] });
  expect((await push({ dir, repos: [repo] })).compaction).toMatchObject({ spans: 1, bytesRead: MIB });
  expect((await latestIn(repo)).bytesNeeded).toBeLessThan(1.1 * MIB);
  await expectRestores(repo, 'latest', describeTree(dir));
});
