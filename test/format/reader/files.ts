import assert from 'node:assert/strict';
import { hash } from './checksums.js';
import { decode } from './envelope.js';
import type { Backup, Extent, Repository } from './repository.js';

const PAGE = 8192;
const SPAN = 128 * 2 ** 20;

interface Layer {
  index: Extent;
  extents: (Extent | number)[];
  pages: number;
}

export interface Entry {
  type: 'directory' | 'symlink' | 'file';
  path: string;
  mode: number;
  uid: number;
  gid: number;
  mtimeNs: string;
  target?: string;
  size?: number;
  spans: { layers: Layer[] }[];
}

/** The tree and then the closing files, each with its spans. */
export function entriesOf(repository: Repository, { source, contents }: Backup): Entry[] {
  const entries: Entry[] = [];
  for (const chunk of [...contents.tree, ...contents.closing]) {
    const lines = String(decode(repository.extent('meta', source, chunk)[0])).split('\n');
    for (const line of lines.filter(Boolean).map((text) => JSON.parse(text))) {
      if (line.layers) entries.at(-1).spans.push(line);
      else entries.push({ ...line, spans: [] });
    }
  }
  return entries;
}

export function contentOf(repository: Repository, source: string, { path, size, spans }: Entry): Buffer {
  assert.equal(spans.length, Math.ceil(size / SPAN), path);
  const pages = spans.flatMap(({ layers }, number) => {
    const newest = new Map(layers.flatMap((layer) => pagesOf(repository, source, layer)));
    const count = Math.ceil(Math.min(size - number * SPAN, SPAN) / PAGE);
    return Array.from({ length: count }, (_, page) => newest.get(page) ?? assert.fail(`${path} lacks page ${page}`));
  });
  const content = Buffer.concat(pages);
  assert.equal(content.length, size, path);
  return content;
}

/** Every page that a layer holds, with its number in the span. One in a frame that is gone has no bytes. */
function pagesOf(repository: Repository, source: string, layer: Layer): [number, Buffer | undefined][] {
  const index = decode(repository.extent('meta', source, layer.index)[0]);
  const pair = (n: number) => [index.readUInt32LE(8 * n), index.readUInt32LE(8 * n + 4)];
  const pairs = (first: number, count: number) => Array.from({ length: count }, (_, n) => pair(first + n));
  const [runCount, frameCount] = pair(0);
  const numbers = pairs(1, runCount).flatMap(([first, count]) => Array.from({ length: count }, (_, n) => first + n));
  const frames = pairs(1 + runCount, frameCount);
  const hashes = index.subarray(8 * (1 + runCount + frameCount));
  assert.equal(hashes.length, 16 * numbers.length);

  const pages: (Buffer | undefined)[] = [];
  for (const extent of layer.extents) {
    const isGone = typeof extent === 'number';
    const stored = isGone ? [] : repository.extent('data', source, extent);
    for (let left = isGone ? extent : extent[2]; left > 0; ) {
      const [storedBytes, count] = frames.shift();
      const plain = isGone ? undefined : decode(stored.shift());
      for (let n = 0; n < count; n++) pages.push(plain?.subarray(n * PAGE, (n + 1) * PAGE));
      left -= storedBytes;
    }
  }
  assert.deepEqual([pages.length, pages.filter(Boolean).length], [numbers.length, layer.pages]);
  for (const [n, page] of pages.entries()) assert(!page || hash(page).equals(hashes.subarray(16 * n, 16 * n + 16)));
  return numbers.map((number, n) => [number, pages[n]]);
}
