import { execFileSync } from 'node:child_process';
import * as fs from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { expect, test, vi } from 'vitest';
import { list, push, restore } from '../../../src/index.js';
import { MemoryStorage } from '../../support/memory-storage.js';
import { tempDir } from '../../support/temp.js';
import { describeTree, MIB, noise, treeOf } from '../../support/trees.js';

/** A storage that holds back every data pack until `open` is called. */
function blockingStorage() {
  const storage = new MemoryStorage();
  const put = storage.put.bind(storage);
  const blocker = { storage, waiting: 0, open: () => {} };
  const opened = new Promise<void>((resolve) => (blocker.open = resolve));
  storage.put = async (name, data, options) => {
    if (name.startsWith('data/')) {
      blocker.waiting++;
      options.signal.addEventListener('abort', blocker.open);
      await opened;
    }
    return put(name, data, options);
  };
  return blocker;
}

const untilBlocked = (blocker) => vi.waitFor(() => expect(blocker.waiting).toBeGreaterThanOrEqual(2), 60_000);

test('a store that takes nothing stops the reads after a fixed amount', async () => {
  const [dir, blocker] = [await treeOf({ file: noise(100 * MIB) }), blockingStorage()];
  let bytesDone = 0;
  const pushing = push({
    dir,
    repos: [blocker.storage],
    readers: 1,
    onProgress: (progress) => ({ bytesDone } = progress),
  });
  await untilBlocked(blocker);
  await sleep(1000);
  expect(bytesDone).toBeGreaterThan(0);
  expect(bytesDone).toBeLessThanOrEqual(32 * MIB);
  blocker.open();
  expect((await pushing).bytesRead).toBe(100 * MIB);
  expect(bytesDone).toBe(100 * MIB);
});

test('files that vanish, shrink, grow or are replaced after they were listed are stored as they were read', async () => {
  const others = ['grows', 'replaced', 'shrinks', 'vanishes'].map((name) => [name, noise(20_000, name)]);
  const [dir, blocker] = [await treeOf({ first: noise(60 * MIB), ...Object.fromEntries(others) }), blockingStorage()];
  const pushing = push({ dir, repos: [blocker.storage], readers: 1 });
  await untilBlocked(blocker);
  fs.appendFileSync(join(dir, 'grows'), 'more');
  fs.writeFileSync(join(dir, 'new'), noise(30_000));
  fs.renameSync(join(dir, 'new'), join(dir, 'replaced'));
  fs.truncateSync(join(dir, 'shrinks'), 8195);
  fs.rmSync(join(dir, 'vanishes'));
  blocker.open();
  expect((await pushing).warnings).toEqual([
    expect.stringMatching(/changed while being read.*: grows, replaced, shrinks$/),
  ]);

  const copy = await tempDir();
  await restore({ dir: copy, repo: blocker.storage });
  expect(fs.readdirSync(copy)).toEqual(['first', 'grows', 'replaced', 'shrinks']);
  expect(fs.readFileSync(join(copy, 'grows'))).toEqual(noise(20_000, 'grows'));
  expect(fs.readFileSync(join(copy, 'replaced'))).toEqual(noise(30_000));
  expect(fs.readFileSync(join(copy, 'shrinks'))).toEqual(noise(8195, 'shrinks'));
});

test('a push that fails with nothing to resume from takes its packs away and leaves the earlier backup restorable', async () => {
  const [dir, repo] = [await treeOf({ file: noise(30 * MIB) }), new MemoryStorage()];
  const earlier = await push({ dir, repos: [repo] });
  const objects = [...repo.objects.keys()];
  const put = repo.put.bind(repo);
  let writes = 0;
  repo.put = (...args) => (++writes === 3 ? Promise.reject(new Error('on fire')) : put(...args));

  await expect(push({ dir, repos: [repo], full: true })).rejects.toMatchObject({
    code: 'STORAGE_FAILED',
    message: expect.stringContaining('on fire'),
  });
  expect([...repo.objects.keys()]).toEqual(objects);
  const copy = await tempDir();
  expect((await restore({ dir: copy, repo })).id).toBe(earlier.id);
  expect(describeTree(copy)).toEqual(describeTree(dir));
});

test('an abort ends a push that is waiting for the store, and no backup is listed', async () => {
  const [dir, blocker, controller] = [
    await treeOf({ file: noise(40 * MIB) }),
    blockingStorage(),
    new AbortController(),
  ];
  const pushing = push({ dir, repos: [blocker.storage], signal: controller.signal });
  await untilBlocked(blocker);
  controller.abort();
  await expect(pushing).rejects.toMatchObject({ code: 'ABORTED' });
  expect((await list({ repo: blocker.storage })).backups).toEqual([]);
});

test('two pushes share a process, which loads neither the AWS SDK nor pg for them and then ends by itself', async () => {
  const [dir, repo] = [await treeOf({ file: noise(MIB) }), join(await tempDir(), 'repo')];
  // Pushes of one directory would take turns.
  const other = await treeOf({ file: noise(MIB) });
  const script = `
    import { createRequire } from 'node:module';
    import { push } from './dist/index.js';
    const [dir, other, repo] = process.argv.slice(1);
    await Promise.all([push({ dir, repos: [repo] }), push({ dir: other, repos: [repo], readers: 5 })]);
    console.log(Object.keys(createRequire(import.meta.url).cache).filter((path) => /aws-sdk|\\/pg\\//.test(path)).length);`;
  expect(String(execFileSync(process.execPath, ['--input-type=module', '-e', script, dir, other, repo]))).toBe('0\n');
  expect((await list({ repo })).backups).toHaveLength(2);
});

test('a memory limit lowers the number of readers, and one too small is refused with the minimum', async () => {
  const options = { dir: await treeOf({ file: 'x' }), repos: [new MemoryStorage()] };
  const refusal = await push({ ...options, maxMemory: 10 * MIB }).catch((error) => error);
  expect(refusal.code).toBe('USAGE');
  const minimum = Number(/at least (\d+)MiB/.exec(refusal.hint)[1]) * MIB;
  expect((await push({ ...options, maxMemory: minimum })).io.readers).toBe(1);
});
