import { existsSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test, vi } from 'vitest';
import { push, restore } from '../../../../src/index.js';
import { startCluster } from '../../../support/cluster.js';
import { newPath } from '../../push/scenario.js';

vi.mock('../../../../src/server/programs.js', async (original) => ({
  ...(await original<object>()),
  findPrograms: async () => ({ why: 'PostgreSQL was not found' }),
}));

test("replay is left to a Patroni cluster's server only on request", async () => {
  const [cluster, repo, dir] = [await startCluster(), await newPath(), await newPath()];
  writeFileSync(join(cluster.dir, 'patroni.dynamic.json'), '{}');
  await push({ dir: cluster.dir, repos: [repo] });

  await expect(restore({ dir, repo })).rejects.toMatchObject({ hint: expect.stringContaining("Patroni's bin_dir") });
  expect(existsSync(dir)).toBe(false);
  const warningsOf = async (options) => (await restore({ dir, repo, dryRun: true, ...options })).warnings.join();
  expect(await warningsOf({ noRecover: true })).toContain('WITHOUT ITS RECOVERY');
  expect(await warningsOf({ standby: true })).not.toContain('Patroni');
});
