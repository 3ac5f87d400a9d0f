import { PAGE_BYTES } from '../repository/format/layout.js';
import type { PageCache } from './page-cache.js';
import { CHUNK_PAGES, chunkOf, type PageRange } from './page-map.js';

const WINDOW_CHUNKS_MAX = 96;
/** What one request is for, once a scan is under way. */
const BATCH_CHUNKS = 8;
/** What was read ahead must not be given up before it is read. */
const SHARE_OF_CACHE = 0.25;
const SCANS_MAX = 1024;

/** Notices readers that go from one chunk on to the next, and fetches further ahead the longer they do. */
export class ReadAhead {
  readonly #cache: PageCache;
  readonly #windowMax: number;
  /** By the chunk that each has reached, how many it has gone through. */
  readonly #scans = new Map<number, number>();

  constructor(cache: PageCache) {
    this.#cache = cache;
    this.#windowMax = Math.min(WINDOW_CHUNKS_MAX, (cache.bytesMax * SHARE_OF_CACHE) / (CHUNK_PAGES * PAGE_BYTES));
  }

  /** Hears of a read of `page` of a file that has `pages`. */
  note(page: number, [first, end]: PageRange): void {
    const chunk = chunkOf(page);
    if (this.#scans.has(chunk)) return;
    const goesOn = chunk > chunkOf(first) && page % CHUNK_PAGES < CHUNK_PAGES / 4;
    const length = 1 + ((goesOn && this.#scans.get(chunk - 1)) || 0);
    this.#scans.set(chunk, length);
    // The one just before stays, for the reads of it that are still to come.
    if (length > 2) this.#scans.delete(chunk - 2);
    if (this.#scans.size > SCANS_MAX) this.#scans.delete(this.#scans.keys().next().value as number);
    if (length < 2) return;
    const until = chunk + Math.min(this.#windowMax, 4 ** (length - 1));
    for (let from = chunk; from < until && from * CHUNK_PAGES < end; ) {
      const to = from - (from % BATCH_CHUNKS) + BATCH_CHUNKS;
      this.#cache.prefetch([[from * CHUNK_PAGES, Math.min(end, to * CHUNK_PAGES)]]);
      from = to;
    }
  }
}
