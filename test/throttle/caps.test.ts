import { join } from 'node:path';
import { expect, test } from 'vitest';
import { copy, push, restore, verify } from '../../src/index.js';
import { ClusterArchive } from '../../src/operations/push/source/wal/cluster-archives.js';
import { expectRestores } from '../operations/push/incremental/story.js';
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

test('a push that always times out under an upload cap gets there in the end', async () => {
  const dir = await treeOf(Object.fromEntries([0, 1, 2, 3].map((n) => [`f${n}`, noise(16 * MIB, n)])));
  const repo = await tempDir();
  // One run can send three quarters at most.
  const run = () => push({ dir, repos: [repo], readers: 1, maxUploadRate: 32 * MIB, timeout: '1.5s' }).catch((e) => e);
  let outcome = await run();
  expect(outcome.code).toBe('TIMEOUT');
  for (let runs = 1; runs < 30 && outcome.code === 'TIMEOUT'; runs++) outcome = await run();
  expect(outcome.bytesResumed).toBeGreaterThanOrEqual(16 * MIB);
  await expectRestores(repo, outcome.id, describeTree(dir));
});

test('a WAL segment that a push compares or stores by itself waits its turn', async () => {
  const name = '000000010000000000000001';
  const dir = await treeOf({ [`pg_wal/${name}`]: noise(MIB), [`pg_wal/archive_status/${name}.done`]: '' });
  const admitted = [];
  const parts = { cluster: { dir, control: { walSegmentSize: MIB } }, admit: async (bytes) => admitted.push(bytes) };
  const holding = (info) => new ClusterArchive({ readInfo: async () => info, storeFrom() {} }, () => [], parts);
  expect(await holding({ hash: '' }).compare(name)).toBe('different');
  expect(await holding(null).complete([{ timeline: 1, startLsn: BigInt(MIB) }])).toBe(1);
  expect(admitted).toEqual([MIB, MIB]);
});

test('a job is not refused for memory that it will not use', async () => {
  const [dir, repo, second] = [await treeOf({ a: 'a' }), await tempDir(), await tempDir()];
  await push({ dir, repos: [repo, second], maxMemory: 194 * MIB });
  expect((await verify({ repo, quick: true, maxMemory: 128 * MIB })).ok).toBe(true);
  expect((await verify({ repo, maxMemory: 173 * MIB })).ok).toBe(true);
  await restore({ repo, dir: await tempDir(), maxMemory: 188 * MIB });
  await expect(verify({ repo, quick: true, maxMemory: 10 * MIB })).rejects.toMatchObject({ code: 'USAGE' });
});
