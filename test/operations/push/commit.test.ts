import { once } from 'node:events';
import { setTimeout as sleep } from 'node:timers/promises';
import { expect, test } from 'vitest';
import { push } from '../../../src/index.js';
import { startCluster } from '../../support/cluster.js';
import { MemoryStorage } from '../../support/memory-storage.js';
import { treeOf } from '../../support/trees.js';
import { leftovers } from './source/copy-source.js';

/** Starts a push, and interrupts it as its commit begins, which then waits for `delay`. */
function interruptCommit(dir: string, delay: (name: string, signal: AbortSignal) => Promise<unknown>) {
  const [repo, controller] = [new MemoryStorage(), new AbortController()];
  const put = repo.put.bind(repo);
  repo.put = async (name, data, options) => {
    if (name.startsWith('backups/')) {
      controller.abort();
      await delay(name, options.signal);
    }
    return put(name, data, options);
  };
  return push({ dir, repos: [repo], signal: controller.signal });
}

test('a commit that hangs holds no slot, ends after an abort, and names the backup that may exist', async () => {
  const cluster = await startCluster();
  const seen = { id: '', leftovers: null };
  const failure = await interruptCommit(cluster.dir, async (name, signal) => {
    const aborted = once(signal, 'abort');
    seen.id = name.split('/').at(-1);
    seen.leftovers = await leftovers(cluster);
    await aborted;
  }).catch((error) => error);

  expect(seen.leftovers).toEqual([]);
  expect(failure.code).toBe('ABORTED');
  expect(failure.hint).toContain(`backup ${seen.id} may exist`);
});

test('a commit that is under way when the abort comes is given a moment to succeed', async () => {
  expect((await interruptCommit(await treeOf({ file: 'x' }), () => sleep(100))).files).toBe(1);
});
