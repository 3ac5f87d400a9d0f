import { spawn } from 'node:child_process';
import { once } from 'node:events';
import * as fs from 'node:fs';
import { basename, join } from 'node:path';
import { expect, test, vi } from 'vitest';
import { list, push } from '../../../../src/index.js';
import { readSavedSpans, type SavedSpan } from '../../../../src/operations/push/incremental/resume.js';
import { Repository } from '../../../../src/repository/repository.js';
import { extentsOf } from '../../../../src/repository/spans/file-list.js';
import { atPack } from '../../../support/at-pack.js';
import { MemoryStorage } from '../../../support/memory-storage.js';
import { tempDir } from '../../../support/temp.js';
import { describeTree, MIB, noise, treeOf } from '../../../support/trees.js';
import { expectRestores, namesIn, writePages } from './story.js';

const sixFiles = () => treeOf(Object.fromEntries([0, 1, 2, 3, 4, 5].map((i) => [`f${i}`, noise(16 * MIB, i)])));

/** Interrupts a push when it has begun to store this many packs of pages. Returns the spans that it has noted. */
async function interrupt(options, packs: number): Promise<SavedSpan[]> {
  const [repo] = options.repos;
  const earlier = new Set(repo.objects.keys());
  const added = (prefix: string) => namesIn(repo, prefix).filter((name) => !earlier.has(name));
  const controller = new AbortController();
  const undo = atPack(repo, packs, () => controller.abort());
  await expect(push({ ...options, readers: 1, signal: controller.signal })).rejects.toMatchObject({ code: 'ABORTED' });
  undo();

  const notes = added('jobs/').filter((name) => /note-\d+$/.test(name));
  const spans = [];
  for await (const span of readSavedSpans(new Repository(repo, new AbortController().signal), { notes }))
    spans.push(span);
  // Every file that lies within the earlier packs is among them.
  const packed = added('data/').slice(0, packs - 1);
  const files = Math.floor(packed.reduce((sum, name) => sum + repo.objects.get(name).data.length, 0) / (16 * MIB));
  expect(spans.slice(0, files).map(({ path }) => path)).toEqual(Array.from({ length: files }, (_, i) => `f${i}`));
  return spans;
}

/** How much of these spans the repository holds. */
function bytesHeld(repo: MemoryStorage, spans: SavedSpan[]): number {
  const packs = new Set([...repo.objects.keys()].map((name) => basename(name)));
  const extents = spans.flatMap(({ layers }) => layers.flatMap(extentsOf));
  return extents.reduce((sum, [pack, , bytes]) => sum + (packs.has(pack) ? bytes : 0), 0);
}

test('an interrupted push is resumed, and what changed or was lost meanwhile is stored again', async () => {
  const [dir, repo] = [await sixFiles(), new MemoryStorage()];
  const { mtime } = fs.statSync(join(dir, 'f0'));
  const noted = await interrupt({ dir, repos: [repo] }, 10);
  expect((await list({ repo })).backups).toEqual([]);
  writePages(dir, 'f0', [7], 'since');
  fs.utimesSync(join(dir, 'f0'), mtime, mtime);
  repo.objects.delete(namesIn(repo, 'data/')[1]);
  const held = bytesHeld(repo, noted);

  const result = await push({ dir, repos: [repo] });
  expect(result).toMatchObject({ kind: 'full', bytesRead: 96 * MIB, bytesResumed: held, warnings: [] });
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
  const held = bytesHeld(repo, await interrupt({ dir, repos: [repo], full: true }, 8));
  expect(held).toBeGreaterThan(30 * MIB);
  expect((await push({ dir, repos: [repo], full: true })).bytesResumed).toBe(held);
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
