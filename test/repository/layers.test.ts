import { setImmediate } from 'node:timers/promises';
import fc from 'fast-check';
import { expect, test, vi } from 'vitest';
import { FrameCodec } from '../../src/codec/frame-codec.js';
import { BufferPool } from '../../src/io/buffer-pool.js';
import { FRAME_OVERHEAD_BYTES, STORED_FRAME_BYTES_MAX } from '../../src/repository/format/envelope.js';
import { readFileList } from '../../src/repository/spans/file-list.js';
import { MergeBufferPool } from '../../src/repository/spans/merge-buffers.js';
import { SpanReader } from '../../src/repository/spans/span-reader.js';
import { MIB, noise } from '../support/trees.js';
import { workbench } from './workbench.js';

const PAGE = 8192;

const pagesOf = (bytes) => Array.from({ length: Math.ceil(bytes / PAGE) }, (_, page) => page);
const pageOf = (content, page) => content.subarray(page * PAGE, (page + 1) * PAGE);

/** Stores each list of pages as a layer, and gives the span with the bytes that it should come to. */
async function storeSpan({ layers, flush }, bytes, pageLists, contentOf = (number) => noise(bytes, number)) {
  const span = { bytes, layers: [], expected: Buffer.alloc(bytes) };
  for (const [number, pages] of pageLists.entries()) {
    const content = contentOf(number);
    for (const page of pages) {
      await layers.add(page, pageOf(content, page));
      pageOf(content, page).copy(pageOf(span.expected, page));
    }
    if (pages.length > 0) span.layers.push(await layers.finish());
    // Each push has packs of its own.
    await flush();
  }
  return span;
}

/** The pieces, each looked at only when its user is done, as a slow disk would. */
async function piecesOf(reader, spans, findPresent = undefined) {
  const pieces = [];
  const use = async (piece) => {
    await setImmediate();
    pieces.push({ ...piece, data: Buffer.from(piece.data) });
  };
  await reader.read(spans, use, findPresent);
  return pieces;
}

function tightReader({ fetcher }, layers) {
  const rooms = new MergeBufferPool({ capacity: 1, layers, patchBytes: STORED_FRAME_BYTES_MAX });
  return new SpanReader(fetcher, new BufferPool({ capacity: 2, bufferBytes: MIB }), new FrameCodec(), rooms);
}

test('any layers add up to the newest bytes, each missing page once, in reads that share few buffers', async () => {
  const bench = workbench();
  const layer = fc.record({
    from: fc.constantFrom(0, 0, 100, 128, 300),
    to: fc.constantFrom(1, 129, 256, 500, 500),
    every: fc.constantFrom(1, 1, 2, 7, 50),
    isZero: fc.boolean(),
  });
  const shape = fc.record({
    bytes: fc.oneof(fc.integer({ min: 1, max: 3 * PAGE }), fc.integer({ min: MIB, max: 3 * MIB })),
    layers: fc.array(layer, { minLength: 1, maxLength: 6 }),
    fillerAt: fc.nat(5),
    presentEvery: fc.constantFrom(Infinity, Infinity, 1, 3),
  });
  const reads = fc.array(fc.array(shape, { minLength: 1, maxLength: 2 }), { minLength: 1, maxLength: 3 });
  await fc.assert(
    fc.asyncProperty(reads, fc.constantFrom(2, 3, 12), async (shapesByRead, slots) => {
      bench.storage.objects.clear();
      const spansByRead = [];
      for (const shapes of shapesByRead) {
        spansByRead.push([]);
        for (const { bytes, layers, fillerAt, presentEvery } of shapes) {
          // Some pages lie beyond the end, from when the file was longer.
          const longer = bytes + 20 * PAGE;
          const lists = layers.map(({ from, to, every }, i) =>
            pagesOf(longer).filter((page) => page >= from && page < to && (page + i) % every === 0),
          );
          const held = new Set(lists.flat());
          const filler = pagesOf(bytes).filter((page) => !held.has(page));
          const contentOf = (i) => (layers[i]?.isZero ? Buffer.alloc(longer) : noise(longer, i));
          const span = await storeSpan(bench, bytes, lists.toSpliced(fillerAt, 0, filler), contentOf);
          const present = Uint8Array.from(pagesOf(bytes), (page) => Number((page + 1) % presentEvery === 0));
          spansByRead.at(-1).push({ ...span, present });
        }
      }

      const reader = tightReader(bench, slots);
      const read = (spans) => piecesOf(reader, spans, async (span) => span.present);
      const pieces = (await Promise.all(spansByRead.map(read))).flat();
      for (const span of spansByRead.flat()) {
        const times = Uint8Array.from(span.present);
        for (const { offset, data, isZero } of pieces.filter((piece) => piece.span === span)) {
          expect(data.equals(span.expected.subarray(offset, offset + data.length))).toBe(true);
          expect(data.length % PAGE === 0 || offset + data.length === span.bytes).toBe(true);
          if (isZero) expect(data.equals(Buffer.alloc(data.length))).toBe(true);
          for (const page of pagesOf(data.length)) times[offset / PAGE + page]++;
        }
        expect(new Set(times)).toEqual(new Set([1]));
      }
    }),
    { seed: 1, numRuns: 60 },
  );
});

test("twelve scattered layers come in a full backup's pieces, for one request each and one for each index", async () => {
  const bench = workbench();
  const all = pagesOf(8 * MIB);
  const changes = Array.from({ length: 11 }, (_, i) => all.filter((page) => page % 37 === 3 * i));
  const span = await storeSpan(bench, 8 * MIB, [all, ...changes], (i) => Buffer.alloc(8 * MIB, `layer ${i}`));
  const requests = vi.spyOn(bench.storage, 'readInto');
  const pieces = await piecesOf(bench.reader, [span]);
  expect(pieces.map(({ data }) => data.length)).toEqual(Array(8).fill(MIB));
  expect(Buffer.concat(pieces.map(({ data }) => data)).equals(span.expected)).toBe(true);
  expect(requests).toHaveBeenCalledTimes(24);
});

test('zeros stay a hole only where no layer has put anything else', async () => {
  const bench = workbench();
  const contents = [Buffer.alloc(3 * MIB), noise(3 * MIB), Buffer.alloc(3 * MIB)];
  const span = await storeSpan(bench, 3 * MIB, [pagesOf(3 * MIB), [130, 260], [260]], (i) => contents[i]);
  expect((await piecesOf(bench.reader, [span])).map(({ isZero }) => isZero)).toEqual([true, false, true]);
});

test('only the frames with missing pages are fetched', async () => {
  const bench = workbench();
  const span = await storeSpan(bench, 4 * MIB, [pagesOf(4 * MIB), [5, 200], [300]]);
  const requests = vi.spyOn(bench.storage, 'readInto');
  const present = Uint8Array.from(pagesOf(4 * MIB), (page) => Number(page !== 200 && page !== 201));
  expect(await piecesOf(bench.reader, [span], async () => present)).toMatchObject([{ offset: 200 * PAGE }]);
  const fetched = requests.mock.calls.filter(([name]) => name.startsWith('data/')).map(([, , { length }]) => length);
  expect(fetched).toEqual([MIB + FRAME_OVERHEAD_BYTES, 2 * PAGE + FRAME_OVERHEAD_BYTES]);
});

test('a newer page that does not match its hash fails the read, which gives back every buffer', async () => {
  const bench = workbench();
  const [span, other] = [
    await storeSpan(bench, 6 * MIB, [pagesOf(6 * MIB), [1]]),
    await storeSpan(bench, 6 * MIB, [[1]]),
  ];
  const wrong = { ...span, layers: span.layers.with(1, { ...span.layers[1], extents: other.layers[0].extents }) };
  const reader = tightReader(bench, 2);
  for (let i = 0; i < 4; i++)
    await expect(piecesOf(reader, [wrong])).rejects.toThrow('does not hold the pages that were backed up');
  expect(await piecesOf(reader, [span])).toHaveLength(6);
});

test('frames do not depend on the size of the reads', async () => {
  const { layers } = workbench();
  const content = Buffer.from(noise(2 * MIB).toString('hex', 0, 1.7 * MIB));
  const storedBytes = [];
  for (const readSize of [PAGE, 1.5 * MIB, 4 * MIB]) {
    for (let at = 0; at < content.length; at += readSize)
      await layers.add(at / PAGE, content.subarray(at, at + readSize));
    storedBytes.push((await layers.finish()).extents.reduce((sum, [, , bytes]) => sum + bytes, 0));
  }
  expect(new Set(storedBytes).size).toBe(1);
});

test('a span whose layers leave out a page, or hold too few bytes, is damage', async () => {
  const { layers, reader, flush } = workbench();
  await layers.add(0, noise(PAGE + 10));
  const layer = await layers.finish();
  await flush();
  const read = (bytes: number) => reader.read([{ bytes, layers: [layer] }], async () => {});
  await expect(read(3 * PAGE)).rejects.toThrow('leave out a page');
  await expect(read(PAGE + 11)).rejects.toThrow('does not hold the pages that were backed up');
});

test('hundreds of small files take two requests for each push that they have layers from', async () => {
  const { storage, layers, reader, flush } = workbench();
  const spans = Array.from({ length: 200 }, () => ({ bytes: 2 * PAGE, layers: [] }));
  for (const page of [0, 1]) {
    for (const [i, span] of spans.entries()) {
      await layers.add(page, Buffer.alloc(PAGE, `${i} ${'x'.repeat(page * 20)}`));
      span.layers.push(await layers.finish());
    }
    await flush();
  }
  const requests = vi.spyOn(storage, 'readInto');
  expect(await piecesOf(reader, spans)).toHaveLength(200);
  expect(requests).toHaveBeenCalledTimes(4);
});

test('a file list comes back as written, even when one file has more spans than a chunk holds', async () => {
  const { list, fetcher, flush } = workbench();
  const common = { mode: 0o600, uid: 1, gid: 2, mtimeNs: '1790000000123456789' };
  const span = { layers: [{ index: ['a'.repeat(32), 32, 99], extents: [['b'.repeat(32), 32, 99]], pages: 1 }] };
  const entries = [
    ...Array.from({ length: 5000 }, (_, i) => ({ ...common, type: 'directory', path: `d\n${i}`, spans: [] })),
    { ...common, type: 'file', path: 'huge', size: 10_000 * 128 * MIB, spans: Array(10_000).fill(span) },
  ];
  for (const { spans, ...line } of entries) await list.add(line, spans);
  const chunks = await list.finish();
  await flush();

  const read = [];
  for await (const entry of readFileList(fetcher, chunks)) read.push(entry);
  expect(chunks.length).toBeGreaterThan(3);
  expect(read).toEqual(entries);
});
