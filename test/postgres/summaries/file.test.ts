import fc from 'fast-check';
import { describe, expect, test } from 'vitest';
import { crc32c } from '../../../src/common/crc32c.js';
import { chainSummaries, timelineRanges } from '../../../src/postgres/summaries/chain.js';
import { ChangedBlockTable } from '../../../src/postgres/summaries/changed-block-table.js';
import { NO_LIMIT, parseSummary, parseSummaryName } from '../../../src/postgres/summaries/file.js';

const SEEDED = { seed: 17, numRuns: 100 };
const PAGE = 8192;
const LAYOUT = { pageSize: PAGE, blocksPerSegment: 131072 };
const PLAIN = { tablespace: 1663, database: 5, fileNumber: 100, fork: 0, limit: NO_LIMIT, blocks: [], asBitmap: false };

const bytesOf = (array) => Buffer.from(array.buffer);
const sealed = (body: Buffer) => Buffer.concat([body, bytesOf(Uint32Array.of(crc32c(body)))]);

function summaryOf(...entries) {
  const parts = entries.flatMap((entry) => {
    const { tablespace, database, fileNumber, fork, limit, blocks, asBitmap } = { ...PLAIN, ...entry };
    const chunks = Array.from({ length: (Math.max(-1, ...blocks) >> 16) + 1 }, (_, index) => {
      const offsets = blocks.filter((block) => block >> 16 === index).map((block) => block & 0xffff);
      if (!asBitmap) return Uint16Array.from(offsets);
      const words = new Uint16Array(4096);
      for (const offset of offsets) words[offset >> 4] |= 1 << (offset & 15);
      return words;
    });
    const header = Uint32Array.of(tablespace, database, fileNumber, fork, limit, chunks.length);
    return [header, Uint16Array.from(chunks, (chunk) => chunk.length), ...chunks];
  });
  return sealed(Buffer.concat([Uint32Array.of(0x652b137b), ...parts, new Uint32Array(6)].map(bytesOf)));
}

function tableOf(files: Buffer[], maxBytes = 2 ** 24) {
  const table = new ChangedBlockTable(LAYOUT, maxBytes);
  for (const file of files) expect(parseSummary(file, (fork) => table.add(fork))).toBeNull();
  return table;
}

/** Near the edges of chunks and of segment files. */
const block = fc.tuple(fc.nat(4), fc.integer({ min: -20, max: 20 })).map(([n, off]) => Math.max(0, n * 65536 + off));
const entry = fc.record({
  fileNumber: fc.constantFrom(100, 100, 101),
  fork: fc.constantFrom(0, 0, 0, 2),
  limit: fc.oneof({ weight: 4, arbitrary: fc.constant(NO_LIMIT) }, { weight: 1, arbitrary: block }),
  blocks: fc.uniqueArray(block, { maxLength: 40, size: 'max' }),
  asBitmap: fc.boolean(),
});
const entries = fc.array(entry, { maxLength: 4 });

describe('summary files', () => {
  test('merge to the union of their blocks and everything from the lowest limit on', () => {
    const property = fc.property(fc.array(entries, { maxLength: 4 }), block, block, (files, one, other) => {
      const [first, last] = [Math.min(one, other), Math.max(one, other)];
      const segment = Math.floor(first / LAYOUT.blocksPerSegment);
      const base = segment * LAYOUT.blocksPerSegment;
      const stop = Math.min(last + 1, base + LAYOUT.blocksPerSegment);
      const relevant = files.flat().filter(({ fileNumber, fork }) => fileNumber === 100 && fork === 0);
      const blocks = new Set(relevant.flatMap((each) => each.blocks));
      const limit = Math.min(...relevant.map((each) => each.limit));
      const isChanged = (n) => n >= first && n < stop && (n >= limit || blocks.has(n));
      const edges = [];
      for (let n = first; n <= stop; n++) if (isChanged(n) !== isChanged(n - 1)) edges.push((n - base) * PAGE);

      const table = tableOf(files.map((file) => summaryOf(...file)));
      const path = segment === 0 ? 'base/5/100' : `base/5/100.${segment}`;
      const ranges = table.rangesOf(path, (first - base) * PAGE, (stop - first) * PAGE);

      expect(ranges.flatMap(([offset, bytes]) => [offset, offset + bytes])).toEqual(edges);
    });
    fc.assert(property, SEEDED);
  });

  test('speak only for main forks, outside directories that were created', () => {
    const table = tableOf([
      summaryOf(
        { blocks: [1] },
        { database: 6, fileNumber: 0, limit: 0 },
        { tablespace: 1664, database: 0, blocks: [2] },
        { tablespace: 7000, database: 6, blocks: [3] },
      ),
    ]);
    const rangesOf = (path) => table.rangesOf(path, 0, 10 * PAGE);

    expect(rangesOf('global/100')).toEqual([[2 * PAGE, PAGE]]);
    expect(rangesOf('pg_tblspc/7000/PG_17_202406281/6/100')).toEqual([[3 * PAGE, PAGE]]);
    expect(rangesOf('base/5/101')).toEqual([]);
    expect(table.rangesOf('base/5/100', PAGE + 10, 20)).toEqual([[PAGE + 10, 20]]);
    expect(table.rangesOf('base/5/100', 2 ** 30, PAGE)).toBeNull();
    const others = ['100_vm', '100_fsm', '100_init', '0100', 't3_100', 'PG_VERSION'].map((name) => `base/5/${name}`);
    for (const path of [...others, 'base/6/100', 'pg_xact/1000']) expect(rangesOf(path), path).toBeNull();
  });

  test('that outgrow the memory allowed have everything read whole', () => {
    const table = tableOf([summaryOf({ blocks: [65535, 131071], asBitmap: true })], 10_000);
    expect([table.isOverfull, table.rangesOf('base/5/101', 0, PAGE)]).toEqual([true, null]);
  });

  test('are refused when a bit is flipped or the end is cut off', () => {
    const property = fc.property(entries, fc.nat(), fc.nat(7), (content, position, bit) => {
      const file = summaryOf(...content);
      const at = position % file.length;
      expect(parseSummary(file.subarray(0, at), () => {})).not.toBeNull();
      file[at] ^= 1 << bit;
      expect(parseSummary(file, () => {})).not.toBeNull();
    });
    fc.assert(property, SEEDED);
  });

  test('with nonsense under a good checksum are refused or read, and never throw', () => {
    const edits = fc.array(fc.tuple(fc.nat(80), fc.nat(255)), { minLength: 1, maxLength: 4 });
    const faults = new Set();
    const property = fc.property(entries, edits, (content, changes) => {
      const body = summaryOf(...content).subarray(0, -4);
      for (const [at, byte] of changes) body[at % body.length] = byte;
      const table = new ChangedBlockTable(LAYOUT, 2 ** 24);
      faults.add(parseSummary(sealed(body), (fork) => table.add(fork))?.replace(/\d+/, 'N'));
    });
    fc.assert(property, { ...SEEDED, numRuns: 2000 });
    expect(faults).toEqual(
      new Set([undefined, 'it is not in a known format', 'it has no end mark', 'its entry at byte N is malformed']),
    );
  });
});

describe('the chain of summaries', () => {
  const hex = (value, digits) => value.toString(16).toUpperCase().padStart(digits, '0');
  const at = (timeline, lsn) => ({ timeline, lsn: BigInt(lsn) });
  const history = [{ timeline: 1, endLsn: 8192n }];
  const chain = (...files) => {
    const names = files.map(([timeline, start, end]) => `${hex(timeline, 8)}${hex(start, 16)}${hex(end, 16)}.summary`);
    const found = chainSummaries(timelineRanges(at(1, 100), at(3, 9000), history), names.map(parseSummaryName));
    return 'files' in found ? found.files.map(({ name }) => names.indexOf(name)) : found;
  };

  test('follows the history past other timelines, an overrun of the fork and a page header', () => {
    expect(chain([1, 50, 100], [1, 100, 8192], [1, 8192, 9000], [2, 8192, 9000], [3, 8192, 9000])).toEqual([1, 4]);
    expect(chain([1, 100, 8500], [3, 8216, 9000])).toEqual([0, 1]);
  });

  test('tells a gap from summaries that are yet to come', () => {
    expect(chain([1, 100, 8192])).toEqual({ missing: at(3, 8192), isPassed: false });
    expect(chain([1, 100, 200], [3, 8192, 9000])).toEqual({ missing: at(1, 200), isPassed: true });
    expect(chain([1, 100, 8192], [3, 8240, 9000])).toEqual({ missing: at(3, 8192), isPassed: true });
  });

  test('has to begin and end where the backups start', () => {
    expect(chain([1, 50, 8192], [3, 8192, 9000])).toEqual({ missing: at(1, 100), isPassed: true });
    expect(chain([1, 100, 8192], [3, 8192, 9100])).toEqual({ missing: at(3, 8192), isPassed: true });
  });

  test('does not exist from a position that is not in the past', () => {
    for (const from of [at(1, 8192), at(2, 8500), at(3, 100), at(3, 9001), at(4, 8500)]) {
      expect(timelineRanges(from, at(3, 9000), history)).toBeNull();
    }
  });
});
