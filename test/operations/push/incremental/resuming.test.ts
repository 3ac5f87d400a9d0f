import { spawn } from 'node:child_process';
import { once } from 'node:events';
import * as fs from 'node:fs';
import { join } from 'node:path';
import { expect, test, vi } from 'vitest';
import { list, push } from '../../../../src/index.js';
import { MemoryStorage } from '../../../support/memory-storage.js';
import { tempDir } from '../../../support/temp.js';
import { describeTree, MIB, noise, treeOf } from '../../../support/trees.js';
import { expectRestores, namesIn, writePages } from './story.js';

const sixFiles = () => treeOf(Object.fromEntries([0, 1, 2, 3, 4, 5].map((i) => [`f${i}`, noise(16 * MIB, i)])));

/** Interrupts a push when it has begun to store this many packs of pages. */
async function interrupt(options, packs: number) {
  const [repo] = options.repos;
  const controller = new AbortController();
  const put = repo.put;
  let count = 0;
  repo.put = (name, ...rest) => {
    if (name.startsWith('data/') && ++count === packs) controller.abort();
    return put.call(repo, name, ...rest);
  };
  await expect(push({ ...options, readers: 1, signal: controller.signal })).rejects.toMatchObject({ code: 'ABORTED' });
  repo.put = put;
}

test('an interrupted push is resumed, and what changed or was lost meanwhile is stored again', async () => {
  const [dir, repo] = [await sixFiles(), new MemoryStorage()];
  const { mtime } = fs.statSync(join(dir, 'f0'));
  await interrupt({ dir, repos: [repo] }, 10);
  expect((await list({ repo })).backups).toEqual([]);
  writePages(dir, 'f0', [7], 'since');
  fs.utimesSync(join(dir, 'f0'), mtime, mtime);
  repo.objects.delete(namesIn(repo, 'data/')[1]);

  const result = await push({ dir, repos: [repo] });
  expect(result).toMatchObject({ kind: 'full', bytesRead: 96 * MIB, warnings: [] });
  expect(result.bytesResumed).toBeGreaterThan(30 * MIB);
  expect((result.bytesStored + result.bytesResumed) / MIB).toBeCloseTo(96, -1);
  await expectRestores(repo, result.id, describeTree(dir));
});

test('a full push resumes from a full one, but takes nothing from an incremental', async () => {
  const [dir, repo] = [await sixFiles(), new MemoryStorage()];
  await push({ dir, repos: [repo] });
  for (const i of [0, 1, 2, 3, 4, 5]) fs.writeFileSync(join(dir, `f${i}`), noise(15 * MIB, `new ${i}`), { flag: 'r+' });
  await interrupt({ dir, repos: [repo] }, 4);
  expect((await push({ dir, repos: [repo], full: true })).bytesResumed).toBe(0);
  await interrupt({ dir, repos: [repo], full: true }, 8);
  expect((await push({ dir, repos: [repo], full: true })).bytesResumed).toBeGreaterThan(30 * MIB);
  await expectRestores(repo, 'latest', describeTree(dir));
});

test('a push that was killed is resumed at once', async () => {
  const [dir, repo] = [await sixFiles(), join(await tempDir(), 'repo')];
  // Its store takes four packs and then hangs.
  const script = `
    import { push } from './dist/index.js';
    import { openStorage } from './dist/storage/open.js';
    const [dir, url] = process.argv.slice(1);
    const storage = await openStorage({ url, io: 'auto' });
    const put = storage.put.bind(storage);
    let packs = 0;
    storage.put = (name, ...rest) => (name.startsWith('data/') && ++packs > 4 ? new Promise(() => {}) : put(name, ...rest));
    await push({ dir, repos: [storage], readers: 1 });`;
  const child = spawn(process.execPath, ['--input-type=module', '-e', script, dir, repo], { stdio: 'inherit' });
  const exited = once(child, 'exit');
  const count = (pattern: RegExp) =>
    fs.readdirSync(repo, { recursive: true }).filter((name) => pattern.test(String(name))).length;
  try {
    await vi.waitFor(
      () =>
        expect([count(/^data.*\w{32}$/), count(/^meta.*\w{32}$/) > 0, count(/note-\d+$/) > 0]).toEqual([4, true, true]),
      60_000,
    );
  } finally {
    child.kill('SIGKILL');
    await exited;
  }
  expect((await push({ dir, repos: [repo] })).bytesResumed).toBeGreaterThan(0);
  await expectRestores(repo, 'latest', describeTree(dir));
});
