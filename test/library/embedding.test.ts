import { join } from 'node:path';
import { expect, test } from 'vitest';
import { push, restore } from '../../dist/index.js';
import { startCluster } from '../support/cluster.js';
import { s3Bucket } from '../support/s3.js';
import { tempDir } from '../support/temp.js';
import { describeTree, MIB, noise, treeOf } from '../support/trees.js';
import { runNode } from './node.js';

test('every long call reports progress, stops on its signal, and leaves nothing behind in the process', async () => {
  const [cluster, bucket] = await Promise.all([startCluster(), s3Bucket()]);
  const dir = await treeOf({ a: noise(2 * MIB, 1), b: noise(2 * MIB, 2), c: noise(2 * MIB, 3) });

  const printed = await runNode(['test/library/embedder.js', dir, cluster.dir, bucket.url, await tempDir()], {
    PGUSER: cluster.user,
  });

  const clean = { hasReported: true, listeners: 0, left: [] };
  const expected = ['push', 'restore', 'verify', 'copy', 'export', 'prune', 'push of a cluster'].flatMap((name) => [
    [`${name} aborted`, { ...clean, outcome: 'ABORTED' }],
    [`${name} finished`, { ...clean, outcome: true }],
  ]);
  expect(JSON.parse(printed)).toEqual({ report: Object.fromEntries(expected), left: [] });
});

test('two pushes at once in one process each store their own directory', async () => {
  const repo = await tempDir();
  const dirs = await Promise.all([1, 2].map((seed) => treeOf({ [`file-${seed}`]: noise(9 * MIB, seed) })));

  const backups = await Promise.all(dirs.map((dir) => push({ dir, repos: [repo], pace: 'off' })));

  for (const [index, { id }] of backups.entries()) {
    const dir = join(await tempDir(), 'restored');
    await restore({ dir, repo, backup: id, pace: 'off' });
    expect(describeTree(dir)).toEqual(describeTree(dirs[index]));
  }
});
