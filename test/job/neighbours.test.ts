import { execFile } from 'node:child_process';
import { subscribe, unsubscribe } from 'node:diagnostics_channel';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { expect, onTestFinished, test } from 'vitest';
import { push, restore, verify } from '../../src/index.js';
import { cachedBytes } from '../../src/io/page-cache.js';
import { newPath } from '../operations/push/scenario.js';
import { MIB, noise, treeOf } from '../support/trees.js';

test.each(['auto', 'buffered'] as const)('a push with io: %s leaves what was cached in the cache', async (io) => {
  const dir = await treeOf({ hot: noise(4 * MIB) });
  // Only clean pages can be evicted.
  await promisify(execFile)('sync', [join(dir, 'hot')]);
  await push({ dir, repos: [await newPath()], io, readers: 1 });
  expect((await cachedBytes(join(dir, 'hot'))).cachedBytes).toBe(4 * MIB);
});

// open(2) forbids a fork while direct reads into private memory are in flight.
test('jobs that read directly start no process', async () => {
  const started = [];
  const onStart = (child: unknown) => started.push(child);
  subscribe('child_process', onStart);
  onTestFinished(() => void unsubscribe('child_process', onStart));
  const options = { repo: await newPath(), readers: 1, pace: 'auto', finishWithin: 1000 } as const;
  await push({ ...options, dir: await treeOf({ file: noise(MIB) }), repos: [options.repo] });
  await verify(options);
  await restore({ ...options, dir: await newPath() });
  expect(started).toEqual([]);

  await promisify(execFile)('true');
  expect(started).toHaveLength(1);
});
