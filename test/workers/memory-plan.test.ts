import { expect, test } from 'vitest';
import { fitToUpload } from '../../src/operations/push/plan.js';
import {
  bytesNeeded,
  MEMORY_USE,
  planCopyWorkers,
  planPushWorkers,
  planRestoreWorkers,
  planVerifyWorkers,
  workersWithin,
} from '../../src/workers/memory-plan.js';
import { refusal } from '../cli/refusal.js';

const MIB = 2 ** 20;

test('a push knows what its memory cap leaves beside the workers', () => {
  const spareOf = (maxMemory) => planPushWorkers({ readers: 1, maxMemory }).spareBytes;
  expect(spareOf(undefined)).toBe(Number.POSITIVE_INFINITY);
  expect(spareOf(256 * MIB)).toBeLessThan(128 * MIB);
  expect(spareOf(512 * MIB) - spareOf(256 * MIB)).toBe(256 * MIB);
});

test('a low upload cap leaves little in flight, and a high one changes nothing', () => {
  const plan = planPushWorkers({ readers: 16, maxMemory: 2 ** 40 });
  const slow = fitToUpload(plan, { bytesPerSecond: 100_000, keepsWorkers: false });
  expect(slow).toMatchObject({ readers: 1, packBuffers: { bufferBytes: 2 * MIB } });
  expect(fitToUpload(plan, { bytesPerSecond: 100_000, keepsWorkers: true }).readers).toBe(16);
  expect(fitToUpload(plan, { bytesPerSecond: 100e6, keepsWorkers: false })).toEqual(plan);
});

test.each([
  ['a push to two repositories', (tuning) => planPushWorkers(tuning, undefined, 2).readers],
  ['a restore from two', (tuning) => planRestoreWorkers(tuning, 0, 2).readers],
  ['a verify', planVerifyWorkers],
  ['a copy', planCopyWorkers],
])('%s fits 256 MiB, and the minimum that it names is exact', (_, workersFor) => {
  const minimum = Number(/at least (\d+)MiB/.exec(refusal(() => workersFor({ maxMemory: MIB })).hint)[1]) * MIB;
  expect(minimum).toBeLessThanOrEqual(256 * MIB);
  expect(workersFor({ maxMemory: minimum })).toBe(1);
  expect(refusal(() => workersFor({ maxMemory: minimum - MIB })).message).toContain('too small for one reader');
  expect(refusal(() => workersFor({ maxMemory: Number.NaN })).message).toContain('cannot be NaN');
});

test('large WAL segments count against the memory cap', () => {
  for (const plan of [planVerifyWorkers, planCopyWorkers])
    expect(refusal(() => plan({ maxMemory: 256 * MIB }, 256 * MIB)).message).toContain('too small');
});

test('what a number of workers needs is the least budget that holds them', () => {
  for (const use of [MEMORY_USE.restore(3), MEMORY_USE.copy(), MEMORY_USE.walPush(16 * MIB, 17 * MIB)]) {
    for (const workers of [1, 5, 9]) {
      expect(workersWithin(bytesNeeded(use, workers), use, 64)).toBe(workers);
      expect(workersWithin(bytesNeeded(use, workers) - 1, use, 64)).toBe(workers - 1);
    }
  }
});
