import { readFile } from 'node:fs/promises';
import { join } from 'node:path';
import fc from 'fast-check';
import { expect, onTestFinished, test, vi } from 'vitest';
import type { Progress } from '../../../src/common/progress.js';
import { nativeIo } from '../../../src/io/native-io.js';
import * as kernelFile from '../../../src/linux/kernel-file.js';
import { benchReads } from '../../../src/operations/bench/bench.js';
import { bytesOf, takeSlices } from '../../../src/operations/bench/sample.js';
import { coldFile, descriptorsOn, evictOwnFile, KIB, MIB, tmpfsDir } from '../../io/files.js';
import { tempDir } from '../../support/temp.js';

const settings = { readSizes: [128 * KIB, MIB], readers: [1, 2] };

async function dataDir(parent?: string) {
  const dir = parent ?? (await tempDir());
  return { dir, ...(await coldFile(16 * MIB, dir)) };
}

test('direct rows add nothing to the cache, and every buffered row reads cold data of its own', async () => {
  const { dir } = await dataDir();
  const progress: Progress[] = [];
  const result = await benchReads({ dir, ...settings, onProgress: (update) => progress.push(update) });
  expect(result).toMatchObject({ files: 1, bytesTotal: 16 * MIB, bytesSampled: 16 * MIB, bytesCached: 0 });
  expect(result.rows.map(({ mode }) => mode)).toEqual([...Array(4).fill('direct'), ...Array(4).fill('buffered')]);
  for (const row of result.rows) {
    expect(row).toMatchObject({ bytesRead: 4 * MIB, cachedShare: 0 });
    if (row.io === 'direct') expect(row.cacheGainedBytes).toBe(0);
    else expect(row.cacheGainedBytes).toBeGreaterThan(2 * MIB);
  }
  expect(progress.at(-1)).toMatchObject({ bytesDone: 32 * MIB, bytesTotal: 32 * MIB });
});

test('it reports warm data as warm and evicts none of it', async () => {
  const { dir, path } = await dataDir();
  await readFile(path);
  const evict = vi.spyOn(nativeIo(), 'evictFile');
  onTestFinished(() => evict.mockRestore());
  const result = await benchReads({ dir, ...settings });
  // Not all of it: some kernels drop idle pages by themselves.
  expect(result.bytesCached).toBeGreaterThan(8 * MIB);
  expect(evict).not.toHaveBeenCalled();
});

test('it leaves out the buffered rows when they would push other data out', async () => {
  const { dir } = await dataDir();
  const read = kernelFile.readProcFile;
  const spy = vi
    .spyOn(kernelFile, 'readProcFile')
    .mockImplementation((name) => (name === 'meminfo' ? 'MemFree: 8192 kB' : read(name)));
  onTestFinished(() => spy.mockRestore());
  const { rows, warnings } = await benchReads({ dir, ...settings });
  expect(rows.map(({ io }) => io)).toEqual(Array(4).fill('direct'));
  expect(warnings).toContainEqual(expect.stringContaining('no buffered rows'));
});

test('with a hook that makes the files cold, every row reads the same data, up to maxBytes', async () => {
  const { dir, path } = await dataDir();
  const { rows } = await benchReads({ dir, ...settings, maxBytes: 8 * MIB, beforeEach: () => evictOwnFile(path) });
  expect(rows.map(({ bytesRead, cachedShare }) => [bytesRead, cachedShare])).toEqual(Array(8).fill([8 * MIB, 0]));
});

test('it says so when the direct rows were not direct', async () => {
  const { dir } = await dataDir(await tmpfsDir());
  expect((await benchReads({ dir })).warnings).toContainEqual(expect.stringContaining('has no direct I/O'));
});

test('bad input and an abort end it with a cause', async () => {
  const { dir, path } = await dataDir();
  await expect(benchReads({ dir: join(dir, 'missing') })).rejects.toMatchObject({ code: 'PATH_NOT_FOUND' });
  await expect(benchReads({ dir: path })).rejects.toThrow('not a directory');
  await expect(benchReads({ dir: await tempDir() })).rejects.toThrow('too little data');
  for (const bad of [{ readers: [] }, { readers: [0] }, { readSizes: [-1] }, { maxBytes: 0 }]) {
    await expect(benchReads({ dir, ...bad })).rejects.toMatchObject({ code: 'USAGE' });
  }
  const controller = new AbortController();
  const aborted = benchReads({ dir, signal: controller.signal, beforeEach: async () => controller.abort() });
  await expect(aborted).rejects.toMatchObject({ code: 'ABORTED' });
  expect(await descriptorsOn(path)).toBe(0);
});

test('slices are aligned, bounded and never overlap', () => {
  const limits = fc.integer({ min: 64 * KIB, max: 4 * MIB });
  const property = fc.property(
    fc.array(fc.nat(MIB)),
    fc.integer({ min: 1, max: 8 }),
    limits,
    (sizes, count, maxBytes) => {
      const slices = takeSlices(
        sizes.map((bytes, i) => ({ path: `${i}`, position: 0, bytes })),
        count,
        maxBytes,
      );
      const taken = new Map<string, number>();
      for (const { path, position, bytes } of slices.flat()) {
        expect([position, position % 4096]).toEqual([taken.get(path) ?? 0, 0]);
        expect(position + bytes).toBeLessThanOrEqual(sizes[Number(path)] ?? 0);
        taken.set(path, position + bytes);
      }
      expect(Math.max(...slices.map(bytesOf))).toBeLessThanOrEqual(maxBytes);
    },
  );
  fc.assert(property, { seed: 1 });
});

test('every slice gets the same mix of large and small files', () => {
  const sizes = [64 * MIB, ...Array(400).fill(64 * KIB)];
  const slices = takeSlices(
    sizes.map((bytes, i) => ({ path: `${i}`, position: 0, bytes })),
    4,
    256 * MIB,
  );
  expect(slices.map((slice) => [slice[0]?.bytes, slice.length])).toEqual(Array(4).fill([16 * MIB, 101]));
});
