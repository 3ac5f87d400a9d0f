// From a data file to a span's pages: direct reads of what may have changed, through the throttle.
import { fstatSync } from 'node:fs';
import pLimit from 'p-limit';
import { BackupError, fileError, hasCode } from '../../../common/errors.js';
import { ALIGNMENT_BYTES, alignUp } from '../../../io/aligned-buffer.js';
import type { BufferPool } from '../../../io/buffer-pool.js';
import { type DirectFile, type IoChoice, openDirect } from '../../../io/direct-file.js';
import { PAGE_BYTES, pagesIn, SPAN_BYTES } from '../../../repository/format/layout.js';
import type { SpanBase } from '../../../repository/spans/span-base.js';
import type { Throttle } from '../../../throttle/throttle.js';
import type { PageChecksums } from './page-check.js';

/** Scattered pages share a buffer, and this many of a thread's reads are with the disk at once. */
const READS_AT_ONCE = 8;
const reads = pLimit(READS_AT_ONCE);
/** Reading over a gap this small is cheaper than another read. */
const GAP_BYTES_MAX = 32 * 1024;

/** Bytes of a span, counted from its start. */
export type Range = readonly [offset: number, bytes: number];

/** One span of a file, as it was listed. */
export interface FileSpan {
  readonly location: string;
  readonly offset: number;
  readonly bytes: number;
  readonly readSize: number;
  readonly fileBytes: number;
  readonly inode: bigint;
  readonly mtimeNs: bigint;
  readonly ctimeNs: bigint;
  /** The file may neither vanish nor shrink. */
  readonly required: boolean;
  readonly checksums: PageChecksums | undefined;
}

interface Read {
  readonly range: Range;
  readonly target: Buffer;
  readonly reading: Promise<number>;
}

/**
 * The reads of one span. `start` issues them as fast as buffers come free, which is ahead of whoever consumes
 * `chunks`, and across files: the next span's first reads are under way while this one's last are compressed.
 */
export class SpanReads {
  readonly #span: FileSpan;
  readonly #buffers: BufferPool;
  readonly #throttle: Throttle;
  readonly #filled = new Channel<{ readonly buffer: Buffer; readonly reads: readonly Read[] }>();
  /** Set by the time `chunks` yields or ends, unless the file has vanished. */
  file: DirectFile | undefined;
  /** How long the span turned out to be, once `chunks` has ended. */
  bytes = 0;

  constructor(span: FileSpan, buffers: BufferPool, throttle: Throttle) {
    this.#span = span;
    this.#buffers = buffers;
    this.#throttle = throttle;
  }

  /**
   * Reads `wanted`, which is ascending and aligned, or without it the whole span. Resolves when the last read has been
   * issued. A failure is left for `chunks` to throw.
   */
  async start(io: IoChoice, wanted: readonly Range[] | null): Promise<void> {
    const { location, offset, readSize, required } = this.#span;
    try {
      const file = await openDirect(location, { io, live: true });
      this.file = file;
      for (const ranges of fillBuffers(this.#rangesIn(file, wanted), readSize)) {
        const buffer = await this.#buffers.acquire();
        let used = 0;
        const issued = ranges.map((range) => {
          const target = buffer.subarray(used, used + alignUp(range[1]));
          used += target.length;
          const reading = reads(() => this.#throttle.read(file, target, offset + range[0]));
          reading.catch(() => {}); // It is awaited in its turn.
          return { range, target, reading };
        });
        this.#filled.push({ buffer, reads: issued });
      }
      this.#filled.end();
    } catch (error) {
      // PostgreSQL drops files all the time, and replay drops them again.
      this.#filled.end(hasCode(error, 'ENOENT') && !required ? undefined : fileError(error, `read ${location}`));
    }
  }

  /** What was read, in order, up to where the file turned out to end. Each is valid until the next is asked for. */
  async *chunks(): AsyncGenerator<{ offset: number; data: Buffer }> {
    const { location, required } = this.#span;
    for await (const { buffer, reads } of this.#filled) {
      for (const { range, target, reading } of reads) {
        const [offset, wantedBytes] = range;
        const bytes = await reading.catch((error: unknown) => Promise.reject(fileError(error, `read ${location}`)));
        if (bytes < wantedBytes && required) {
          throw new BackupError('CLUSTER_CHANGED', `${location} shrank while it was being read`, {
            hint: 'find out what else is writing there, then run the backup again',
          });
        }
        if (bytes < wantedBytes) this.bytes = Math.min(this.bytes, offset + bytes);
        if (offset < this.bytes) yield { offset, data: target.subarray(0, Math.min(bytes, wantedBytes)) };
      }
      this.#buffers.release(buffer);
    }
  }

  /** Whether the open file is no longer as it was listed. */
  hasChanged(file: DirectFile): boolean {
    const { ino, size, mtimeNs, ctimeNs } = fstatSync(file.fd, { bigint: true });
    const listed = this.#span;
    const hasOtherTimes = mtimeNs !== listed.mtimeNs || ctimeNs !== listed.ctimeNs;
    return ino !== listed.inode || hasOtherTimes || Number(size) !== listed.fileBytes;
  }

  // Replay supplies what a file gained after it was listed. But one that was replaced, as ALTER SYSTEM replaces
  // postgresql.auto.conf, must not be cut to its predecessor's length, nor mixed with its pages.
  #rangesIn(file: DirectFile, wanted: readonly Range[] | null): readonly Range[] {
    const { bytes, fileBytes, inode } = this.#span;
    const matters = wanted !== null || file.size !== fileBytes;
    const isReplaced = matters && fstatSync(file.fd, { bigint: true }).ino !== inode;
    this.bytes = isReplaced && Math.max(file.size, fileBytes) <= SPAN_BYTES ? file.size : bytes;
    return wanted === null || isReplaced ? [[0, this.bytes]] : wanted;
  }
}

/** Cuts ranges into reads, and groups those by the buffer that they share. */
function* fillBuffers(ranges: readonly Range[], bufferBytes: number): Generator<Range[]> {
  let group: Range[] = [];
  let used = 0;
  for (const [offset, bytes] of ranges) {
    for (let at = 0; at < bytes; at += bufferBytes) {
      const readBytes = Math.min(bufferBytes, bytes - at);
      if (used + readBytes > bufferBytes && group.length > 0) {
        yield group;
        [group, used] = [[], 0];
      }
      group.push([offset + at, readBytes]);
      used += alignUp(readBytes);
    }
  }
  if (group.length > 0) yield group;
}

/** What may have changed and what a base lacks, for any target, in whole pages of every kind. Null for the whole span. */
export function rangesToRead(
  { bytes, checksums }: FileSpan,
  targets: readonly { readonly base: SpanBase | null; readonly changed: readonly Range[] | null }[],
): Range[] | null {
  const unit = Math.max(PAGE_BYTES, ALIGNMENT_BYTES, checksums?.pageSize ?? 0);
  const wanted = new Uint8Array(Math.ceil(bytes / unit));
  const want = ([offset, length]: Range): unknown =>
    wanted.fill(1, Math.floor(offset / unit), Math.ceil((offset + length) / unit));
  for (const { base, changed } of targets) {
    if (!changed || !base) return null;
    changed.forEach(want);
    for (let page = 0; page < pagesIn(bytes); page++) if (base.lacks(page)) want([page * PAGE_BYTES, PAGE_BYTES]);
  }
  // What is read above an unseen layer is stored.
  const gapMax = targets.some(({ base }) => base?.unseen.length) ? 0 : GAP_BYTES_MAX / unit;
  return runsOf(wanted.length, (i) => wanted[i] === 1, gapMax).map(([first, length]) => [
    first * unit,
    Math.min(length * unit, bytes - first * unit),
  ]);
}

/** The runs of consecutive numbers below `count` that `isIn` accepts, as [first, length]. Gaps up to `gapMax` are joined. */
export function runsOf(count: number, isIn: (i: number) => boolean, gapMax = 0): [first: number, length: number][] {
  const runs: [number, number][] = [];
  for (let i = 0; i < count; i++) {
    if (!isIn(i)) continue;
    const last = runs.at(-1);
    if (last && i - last[0] - last[1] <= gapMax) last[1] = i + 1 - last[0];
    else runs.push([i, 1]);
  }
  return runs;
}

/** A queue from one producer to one consumer. The producer's own resources bound its length. */
class Channel<Item> {
  readonly #items: Item[] = [];
  #ending: { readonly error: Error | undefined } | undefined;
  #wake: (() => void) | undefined;

  push(item: Item): void {
    this.#items.push(item);
    this.#wake?.();
  }

  /** The consumer gets `error`, if there is one, after the items before it. */
  end(error?: Error): void {
    this.#ending = { error };
    this.#wake?.();
  }

  async *[Symbol.asyncIterator](): AsyncGenerator<Item> {
    while (this.#items.length > 0 || !this.#ending) {
      if (this.#items.length > 0) yield this.#items.shift() as Item;
      else await new Promise<void>((resolve) => (this.#wake = resolve));
    }
    if (this.#ending.error) throw this.#ending.error;
  }
}
