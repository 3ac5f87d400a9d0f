import { firstBlockOf } from '../file-classes.js';
import { BLOCKS_PER_CHUNK, MAIN_FORK, NO_LIMIT, type SummarizedFork } from './file.js';

const DEFAULT_TABLESPACE = 1663;
const GLOBAL_TABLESPACE = 1664;
/** Only main forks: the free space map is not fully logged, and summaries have missed changes to the visibility map. */
const MAIN_FORK_PATH = /^(?:global|(?:base|pg_tblspc\/(\d+)\/PG_\d+_\d+)\/(\d+))\/(\d+)(?:\.\d+)?$/;
/** Roughly what V8 spends on a map's entry with its key, and on a typed array besides its bytes. */
const ENTRY_BYTES = 128;
const BITMAP_OVERHEAD_BYTES = 256;

export type ByteRange = [offset: number, bytes: number];

export interface ChangedBlocks {
  /**
   * The parts that WAL changed of `bytes` bytes from `offset` in the file at `path`, which is relative to the data
   * directory. They are ascending and do not touch. Null when WAL does not tell, and the file must be read whole.
   */
  rangesOf(path: string, offset: number, bytes: number): ByteRange[] | null;
}

/** The union of summaries' blocks and the lowest of their limits, so the order in which they are added is of no account. */
export class ChangedBlockTable implements ChangedBlocks {
  readonly #pageSize: number;
  readonly #blocksPerSegment: number;
  readonly #maxBytes: number;
  /** By `tablespace/database/file number`. */
  readonly #limits = new Map<string, number>();
  /** By the same, then `/chunk index`. */
  readonly #bitmaps = new Map<string, Uint8Array>();
  #bytes = 0;

  constructor(layout: { readonly pageSize: number; readonly blocksPerSegment: number }, maxBytes: number) {
    this.#pageSize = layout.pageSize;
    this.#blocksPerSegment = layout.blocksPerSegment;
    this.#maxBytes = maxBytes;
  }

  /** Once it has outgrown `maxBytes`, the table takes no more and has every file read whole. */
  get isOverfull(): boolean {
    return this.#bytes > this.#maxBytes;
  }

  add(fork: SummarizedFork): void {
    if (fork.fork !== MAIN_FORK || this.isOverfull) return;
    const key = `${fork.tablespace}/${fork.database}/${fork.fileNumber}`;
    const known = this.#limits.get(key);
    const limit = fork.fileNumber === 0 ? 0 : Math.min(known ?? NO_LIMIT, fork.limitBlock);
    if (limit !== NO_LIMIT) {
      this.#limits.set(key, limit);
      if (known === undefined) this.#bytes += ENTRY_BYTES;
    }
    for (const { index, bitmap } of fork.chunks()) {
      if (index * BLOCKS_PER_CHUNK >= limit || this.isOverfull) break;
      this.#merge(`${key}/${index}`, bitmap);
    }
  }

  rangesOf(path: string, offset: number, bytes: number): ByteRange[] | null {
    const [, linked, database, fileNumber] = MAIN_FORK_PATH.exec(path) ?? [];
    const firstBlock = firstBlockOf(path, this.#blocksPerSegment);
    if (fileNumber === undefined || firstBlock === null || this.isOverfull) return null;
    const directory = database ? `${linked ?? DEFAULT_TABLESPACE}/${database}` : `${GLOBAL_TABLESPACE}/0`;
    // CREATE DATABASE can copy files without logging a block of them.
    if (this.#limits.has(`${directory}/0`)) return null;
    const pageSize = this.#pageSize;
    const end = offset + bytes;
    if (end > this.#blocksPerSegment * pageSize) return null;

    const ranges: ByteRange[] = [];
    const include = (fromBlock: number, toBlock: number): void => {
      const from = Math.max(offset, (fromBlock - firstBlock) * pageSize);
      const to = Math.min(end, (toBlock - firstBlock) * pageSize);
      if (from >= to) return;
      const last = ranges.at(-1);
      if (last && last[0] + last[1] === from) last[1] += to - from;
      else ranges.push([from, to - from]);
    };
    const key = `${directory}/${fileNumber}`;
    const limit = this.#limits.get(key) ?? NO_LIMIT;
    const stop = Math.min(limit, firstBlock + Math.ceil(end / pageSize));
    for (let block = firstBlock + Math.floor(offset / pageSize); block < stop; ) {
      const index = Math.floor(block / BLOCKS_PER_CHUNK);
      const base = index * BLOCKS_PER_CHUNK;
      const bitmap = this.#bitmaps.get(`${key}/${index}`) ?? [];
      for (let bit = block - base; bit < Math.min(stop - base, bitmap.length * 8); bit++) {
        if ((bitmap[bit >> 3] ?? 0) & (1 << (bit & 7))) include(base + bit, base + bit + 1);
      }
      block = base + BLOCKS_PER_CHUNK;
    }
    include(limit, Number.POSITIVE_INFINITY);
    return ranges;
  }

  #merge(key: string, bitmap: Uint8Array): void {
    const known = this.#bitmaps.get(key);
    let merged = known;
    if (!merged || merged.length < bitmap.length) {
      merged = new Uint8Array(bitmap.length);
      merged.set(known ?? []);
      this.#bitmaps.set(key, merged);
      this.#bytes += known ? merged.length - known.length : merged.length + ENTRY_BYTES + BITMAP_OVERHEAD_BYTES;
    }
    for (let at = 0; at < bitmap.length; at++) merged[at] = (merged[at] ?? 0) | (bitmap[at] ?? 0);
  }
}
