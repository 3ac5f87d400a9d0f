import * as fs from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { expect } from 'vitest';
import { restore } from '../../../../src/index.js';
import { Repository } from '../../../../src/repository/repository.js';
import { tempDir } from '../../../support/temp.js';
import { describeTree, noise } from '../../../support/trees.js';

export const PAGE = 8192;

/** Long enough for what was written so far to count as clearly older than the next push. */
export const settle = () => sleep(1100);

export function writePages(dir: string, path: string, pages: Iterable<number>, seed: string | number) {
  const fd = fs.openSync(join(dir, path), 'r+');
  for (const page of pages) fs.writeSync(fd, noise(PAGE, `${seed} ${page}`), 0, PAGE, page * PAGE);
  fs.closeSync(fd);
}

export async function expectRestores(repo, backup: string, tree: Record<string, string>) {
  const dir = await tempDir();
  await restore({ dir, repo, backup, readers: 1 });
  expect(describeTree(dir)).toEqual(tree);
  fs.rmSync(dir, { recursive: true });
}

/** The latest backup: its manifest, its entries by path, and the size of the packs that it needs. */
export async function latestIn(storage) {
  const repository = new Repository(storage, new AbortController().signal);
  const manifest = await repository.readManifest((await repository.listBackups()).at(-1));
  const entries = {};
  for await (const entry of repository.entriesOf(manifest)) entries[entry.path] = entry;
  const { data, meta } = manifest.contents.packs;
  return { manifest, entries, bytesNeeded: Object.values({ ...data, ...meta }).reduce((sum, bytes) => sum + bytes, 0) };
}

export const namesIn = (storage, prefix: string) =>
  [...storage.objects.keys()].filter((name) => name.startsWith(prefix));
