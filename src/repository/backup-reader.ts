// Any range of any file of a backup, checked. Only the frames that hold its pages are fetched.
import { FRAME_BYTES_MAX, FrameCodec } from '../codec/frame-codec.js';
import { BufferPool } from '../io/buffer-pool.js';
import { STORED_FRAME_BYTES_MAX } from './format/envelope.js';
import { manifestName, PAGE_BYTES, pagesIn, SPAN_BYTES, spanBytes } from './format/layout.js';
import type { Manifest } from './format/manifest.js';
import type { FrameFetcher } from './packs/frame-fetcher.js';
import { type Entry, readFileList, type Span } from './spans/file-list.js';
import { inTheirPlaces } from './spans/file-list-check.js';
import { MERGE_BUFFERS, MergeBufferPool } from './spans/merge-buffers.js';
import type { StoredSpan } from './spans/span-plan.js';
import { type Piece, SpanReader } from './spans/span-reader.js';

/** All that it takes to find a file's bytes. */
export interface StoredFile {
  readonly size: number;
  readonly spans: readonly Span[];
}

/** The bytes of a span from `start` to `end`. They go to `at` in the target. */
export interface SpanRange extends StoredSpan {
  readonly start: number;
  readonly end: number;
  readonly at: number;
}

/** One backup in one repository, read on this thread. A worker is sent ranges instead, for `readRanges`. */
export class BackupReader {
  readonly #manifest: Manifest;
  readonly #fetcher: FrameFetcher;
  #spans: SpanReader | undefined;

  constructor(manifest: Manifest, fetcher: FrameFetcher) {
    this.#manifest = manifest;
    this.#fetcher = fetcher;
  }

  /** Everything in the backup, each directory before its contents. */
  entries(): AsyncGenerator<Entry> {
    const { summary, contents } = this.#manifest;
    // A list holds on to its buffers between two entries, so a read in the meantime must not wait for them.
    const fetcher = this.#fetcher.through(new BufferPool({ capacity: 2, bufferBytes: STORED_FRAME_BYTES_MAX }));
    const entries = readFileList(fetcher, [...contents.tree, ...contents.closing]);
    return inTheirPlaces(entries, manifestName(summary.source.id, summary.id), summary.postgres);
  }

  /** `length` bytes from `offset`, or as many as the file has there. They are put at the start of `target`, if given. */
  async read(file: StoredFile, offset: number, length: number, target?: Buffer): Promise<Buffer> {
    const bytes = Math.max(0, Math.min(length, file.size - offset));
    const content = target?.subarray(0, bytes) ?? Buffer.alloc(bytes);
    this.#spans ??= new SpanReader(
      this.#fetcher,
      new BufferPool({ capacity: 2, bufferBytes: FRAME_BYTES_MAX }),
      new FrameCodec(),
      new MergeBufferPool(MERGE_BUFFERS),
    );
    for (let at = 0; at < bytes; ) {
      const range = spanRangeOf(file, offset + at, bytes - at, at);
      await readRanges(this.#spans, [range], content);
      at += range.end - range.start;
    }
    return content;
  }
}

/** As much of `length` bytes from `offset` as lies in one span of the file. */
export function spanRangeOf(file: StoredFile, offset: number, length: number, at: number): SpanRange {
  const span = Math.floor(offset / SPAN_BYTES);
  const [bytes, start] = [spanBytes(file.size, span), offset % SPAN_BYTES];
  return { bytes, layers: file.spans[span]?.layers ?? [], start, end: Math.min(bytes, start + length), at };
}

/** Fills `target` with ranges of any files. Those that lie together in a pack share a request. */
export function readRanges(reader: SpanReader, ranges: readonly SpanRange[], target: Uint8Array): Promise<void> {
  // A piece is of whole pages, so it may begin before its range and end after it.
  const place = async ({ span: { start, end, at }, offset, data }: Piece<SpanRange>): Promise<void> =>
    target.set(data.subarray(Math.max(0, start - offset), end - offset), at + Math.max(0, offset - start));
  const pagesOutside = async ({ bytes, start, end }: SpanRange): Promise<Uint8Array> =>
    new Uint8Array(pagesIn(bytes)).fill(1).fill(0, Math.floor(start / PAGE_BYTES), pagesIn(end));
  const wanted = ranges.filter(({ start, end }) => start < end);
  return reader.read(wanted, place, pagesOutside);
}
