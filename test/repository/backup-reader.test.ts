import { closeSync, ftruncateSync, openSync, readFileSync, writeSync } from 'node:fs';
import { join } from 'node:path';
import fc from 'fast-check';
import { expect, test, vi } from 'vitest';
import { push } from '../../src/index.js';
import { BackupReader } from '../../src/repository/backup-reader.js';
import { PAGE_BYTES, SPAN_BYTES } from '../../src/repository/format/layout.js';
import { Repository } from '../../src/repository/repository.js';
import type { Entry } from '../../src/repository/spans/file-list.js';
import { MemoryStorage } from '../support/memory-storage.js';
import { MIB, noise, treeOf } from '../support/trees.js';

const SEED = 19;
/** Ranges and writes gather around the ends of pages, frames and spans. */
const near = (points: number[], distance: number) =>
  fc
    .tuple(
      fc.constantFrom(...points),
      fc.oneof(fc.integer({ min: -2, max: 2 }), fc.integer({ min: -distance, max: distance })),
    )
    .map(([point, by]) => Math.max(0, point + by));
const offsets = near([0, PAGE_BYTES, MIB, 3 * MIB, SPAN_BYTES, SPAN_BYTES + 2 * MIB], MIB);
const lengths = near([0, PAGE_BYTES, MIB], 3 * PAGE_BYTES);

/** Pushes once for each size of a file that is mostly holes, after a few writes to it. */
async function layeredBackup(sizes: number[]) {
  const storage = new MemoryStorage();
  const dir = await treeOf({ empty: '', short: noise(PAGE_BYTES + 5), sparse: noise(4 * MIB, 1) });
  for (const [round, size] of sizes.entries()) {
    const fd = openSync(join(dir, 'sparse'), 'r+');
    for (const offset of fc.sample(offsets, { seed: SEED + round, numRuns: 20 }))
      writeSync(fd, noise(3 * PAGE_BYTES, offset + round), { position: offset });
    ftruncateSync(fd, size);
    closeSync(fd);
    await push({ dir, repos: [storage], readers: 1 });
  }
  const repository = new Repository(storage, new AbortController().signal);
  const backup = (await repository.listBackups()).at(-1);
  const open = async () => new BackupReader(await repository.readManifest(backup), repository.fetcherOf(backup.source));
  return { dir, storage, open };
}

test('any range of a layered, sparse file reads as it did on disk, even while the list is being read', async () => {
  const { dir, open } = await layeredBackup([SPAN_BYTES + 3 * MIB, SPAN_BYTES + MIB + 100, SPAN_BYTES + 2 * MIB + 7]);
  const reader = await open();
  const layerCounts = {};
  for await (const entry of reader.entries()) {
    if (entry.type !== 'file') continue;
    layerCounts[entry.path] = entry.spans.map(({ layers }) => layers.length);
    const content = readFileSync(join(dir, entry.path));
    const readsTrue = async (offset: number, length: number) => {
      const expected = content.subarray(offset, offset + length);
      const target = Buffer.alloc(length + 1, 0xff);
      expect((await reader.read(entry, offset, length)).equals(expected)).toBe(true);
      expect((await reader.read(entry, offset, length, target)).equals(expected)).toBe(true);
      expect(target[expected.length]).toBe(0xff);
    };
    await fc.assert(fc.asyncProperty(offsets, lengths, readsTrue), { seed: SEED, numRuns: 150 });
  }
  expect(layerCounts).toEqual({ empty: [], short: [1], sparse: [3, expect.any(Number)] });
});

test('a few bytes cost one frame, and a damaged frame fails only the ranges that need it', async () => {
  const { dir, storage, open } = await layeredBackup([4 * MIB]);
  const reader = await open();
  let file: Entry;
  for await (const entry of reader.entries()) if (entry.path === 'sparse') file = entry;
  const readInto = storage.readInto.bind(storage);
  const fetched = [];
  const spy = vi.spyOn(storage, 'readInto').mockImplementation(async (name, offset, target) => {
    await readInto(name, offset, target);
    if (!name.includes('data/')) return;
    fetched.push(target.length);
    if (offset > 2.5 * MIB) target[100] ^= 1;
  });

  expect(await reader.read(file, MIB + 1, 10)).toEqual(readFileSync(join(dir, 'sparse')).subarray(MIB + 1, MIB + 11));
  expect(fetched).toEqual([expect.toSatisfy((bytes) => bytes < 1.01 * MIB)]);
  await expect(reader.read(file, 3 * MIB, 10)).rejects.toMatchObject({ code: 'OBJECT_DAMAGED' });
  spy.mockRestore();
});
