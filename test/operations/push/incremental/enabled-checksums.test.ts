import { expect, test } from 'vitest';
import { push } from '../../../../src/index.js';
import { HAS_SUMMARIES, startCluster } from '../../../support/cluster.js';
import { createNumbers, expectNumbers, newPath, restoreAndStart } from '../scenario.js';

test('pages that pg_checksums rewrites, with no WAL and under their old LSNs, are stored again', async () => {
  const settings = HAS_SUMMARIES ? { summarize_wal: 'on' } : {};
  const [cluster, repo] = [await startCluster({ checksums: false, settings }), await newPath()];
  await createNumbers(cluster, 'numbers');
  await push({ dir: cluster.dir, repos: [repo] });
  await cluster.stop();
  await cluster.run('pg_checksums', ['--enable', '--no-sync', cluster.dir]);
  await cluster.start();

  const { changes } = await push({ dir: cluster.dir, repos: [repo] });

  expect(changes).toEqual({ method: 'content', reason: 'data checksums were switched on or off' });
  const restored = await restoreAndStart(cluster, repo);
  await expectNumbers(restored, 'numbers');
  await restored.stop();
  expect((await restored.run('pg_checksums', ['--check', restored.dir])).stdout).toMatch(/Bad checksums: +0\n/);
});
