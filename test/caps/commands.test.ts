import { join } from 'node:path';
import { expect, test } from 'vitest';
import { fitToUpload } from '../../src/backup/upload-plan.js';
import { copy, push, restore, verify } from '../../src/index.js';
import { planCopyLanes, planLanes, planRestoreLanes, planVerifyLanes } from '../../src/pipeline/budget.js';
import { refusal } from '../cli/refusal.js';
import { tempDir } from '../support/temp.js';
import { describeTree, MIB, noise, treeOf } from '../support/trees.js';

test('each command keeps to its cap over transfer threads and repositories, and the data arrives whole', async () => {
  const dir = await treeOf({ a: noise(3 * MIB, 1), b: noise(3 * MIB, 2) });
  const scratch = await tempDir();
  const [repo, second, to, target] = ['one', 'two', 'three', 'restored'].map((name) => join(scratch, name));
  const rate = 6 * MIB;

  const results = [
    await push({ dir, repos: [repo, second], maxUploadRate: 2 * rate }),
    await copy({ repo, to, maxUploadRate: rate }),
    await verify({ repo: second, maxReadRate: rate, readers: 5 }),
    await restore({ repo: to, dir: target, maxReadRate: rate }),
  ];

  for (const { seconds } of results) expect(seconds).toBeGreaterThan(0.85);
  expect(results[2].ok).toBe(true);
  expect(describeTree(target)).toEqual(describeTree(dir));
});

test('a low upload cap leaves little in flight, and a high one changes nothing', () => {
  const plan = planLanes({ readers: 16, maxMemory: 2 ** 40 });
  const slow = fitToUpload(plan, { bytesPerSecond: 100_000, keepsLanes: false });
  expect(slow).toMatchObject({ readers: 1, packBuffers: { bufferBytes: 2 * MIB } });
  expect(fitToUpload(plan, { bytesPerSecond: 100_000, keepsLanes: true }).readers).toBe(16);
  expect(fitToUpload(plan, { bytesPerSecond: 100e6, keepsLanes: false })).toEqual(plan);
});

test.each([
  ['a push to two repositories', (tuning) => planLanes(tuning, null, 'direct', 2).readers],
  ['a restore from two', (tuning) => planRestoreLanes(tuning, 0, 2).readers],
  ['a verify', planVerifyLanes],
  ['a copy', planCopyLanes],
])('%s fits 256 MiB, and the minimum that it names is exact', (_, lanesFor) => {
  const minimum = Number(/at least (\d+)MiB/.exec(refusal(() => lanesFor({ maxMemory: MIB })).hint)[1]) * MIB;
  expect(minimum).toBeLessThanOrEqual(256 * MIB);
  expect(lanesFor({ maxMemory: minimum })).toBe(1);
  expect(refusal(() => lanesFor({ maxMemory: minimum - MIB })).message).toContain('too small for one reader');
  expect(refusal(() => lanesFor({ maxMemory: Number.NaN })).message).toContain('cannot be NaN');
});

test('large WAL segments count against the memory cap', () => {
  for (const plan of [planVerifyLanes, planCopyLanes])
    expect(refusal(() => plan({ maxMemory: 256 * MIB }, 256 * MIB)).message).toContain('too small');
});
