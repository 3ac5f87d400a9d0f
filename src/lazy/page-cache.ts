// The file system's view of the pages: it has them fetched, and keeps those that nobody has changed within a limit.
import { closeSync, constants, openSync } from 'node:fs';
import { bytesBeneath, type Covered } from '../fuse/beneath.js';
import { nativeFuse } from '../fuse/native.js';
import { PAGE_BYTES } from '../repository/format/layout.js';
import { fromWire } from '../workers/protocol.js';
import { CHUNK_PAGES, chunksOf, PageMap, type PageRange, spanOf, stretchesOf } from './page-map.js';
import { type LazyFile, pagesOf } from './span-table.js';
import type { FetchResult, Purpose } from './task.js';

/** FALLOC_FL_KEEP_SIZE and FALLOC_FL_PUNCH_HOLE. */
const PUNCH_HOLE = 3;

interface PageCacheOptions {
  readonly map: PageMap;
  readonly files: readonly LazyFile[];
  readonly covered: readonly Covered[];
  /** Infinite if no page is ever given up. */
  readonly bytesMax: number;
  fetch(ranges: readonly PageRange[], purpose: Purpose): Promise<FetchResult>;
}

export class PageCache {
  readonly map: PageMap;
  readonly bytesMax: number;
  readonly #options: PageCacheOptions;
  readonly #byFirstSpan: ReadonlyMap<number, LazyFile>;
  /** The pages that cannot be fetched again. Null if none is ever given up. */
  readonly #own: PageMap | null;
  /** All by chunk. The first has how many pages were fetched, oldest first. */
  readonly #fetched = new Map<number, number>();
  readonly #coming = new Map<number, Promise<void>>();
  readonly #users = new Map<number, number>();
  #pages = 0;

  constructor(options: PageCacheOptions) {
    const { map, files, bytesMax } = options;
    const evicts = Number.isFinite(bytesMax);
    this.map = map;
    this.bytesMax = bytesMax;
    this.#options = options;
    this.#byFirstSpan = new Map(evicts ? files.map((file) => [spanOf(file.firstPage), file]) : []);
    this.#own = evicts ? PageMap.of(files.map(({ size }) => size)) : null;
  }

  /** Runs `use` once the pages are there, and keeps them there until it has ended. */
  async using<Result>(ranges: readonly PageRange[], use: () => Result | Promise<Result>): Promise<Result> {
    const chunks = this.#own ? ranges.flatMap((range) => [...chunksOf(range)]) : [];
    for (const chunk of chunks) this.#users.set(chunk, (this.#users.get(chunk) ?? 0) + 1);
    try {
      for (const range of ranges) {
        while (this.map.lacks(range)) {
          const coming = [...chunksOf(range)].flatMap((chunk) => this.#coming.get(chunk) ?? []);
          // Another's failure may be of other pages.
          await (coming.length > 0 ? Promise.allSettled(coming) : this.#fetch([range], 'read'));
        }
      }
      return await use();
    } finally {
      for (const chunk of chunks) {
        const users = (this.#users.get(chunk) as number) - 1;
        if (users > 0) this.#users.set(chunk, users);
        else this.#users.delete(chunk);
      }
    }
  }

  /** Begins to fetch what is neither there nor on its way. Whoever needs it meets any failure for themselves. */
  prefetch(ranges: readonly PageRange[]): void {
    const isNew = ([first, end]: PageRange): boolean =>
      this.map.lacks([first, end]) && [...chunksOf([first, end])].some((chunk) => !this.#coming.has(chunk));
    const wanted = ranges.filter(isNew);
    if (wanted.length > 0) this.#fetch(wanted, 'ahead').catch(() => {});
  }

  /** Runs `change`, after which these pages of a file are no longer the backup's. */
  overwrite(range: PageRange, change: () => void): void {
    if (range[0] >= range[1] || (!this.#own && !this.map.lacks(range))) {
      change();
      return;
    }
    this.map.locked(range[0], () => {
      change();
      this.map.add(range);
      this.#own?.add(range);
    });
  }

  #fetch(ranges: readonly PageRange[], purpose: Purpose): Promise<void> {
    const chunks = ranges.flatMap((range) => [...chunksOf(range)]).filter((chunk) => !this.#coming.has(chunk));
    const coming = this.#options.fetch(ranges, purpose).then(({ added, error }) => {
      for (const chunk of chunks) this.#coming.delete(chunk);
      if (this.#own) this.#account(added, this.#own);
      if (error) throw fromWire(error);
    });
    for (const chunk of chunks) this.#coming.set(chunk, coming);
    return coming;
  }

  // The kernel keeps what is read often, so the order of arrival is as good as any.
  #account(added: FetchResult['added'], own: PageMap): void {
    for (const [chunk, pages] of added) {
      const before = this.#fetched.get(chunk) ?? 0;
      this.#fetched.delete(chunk);
      this.#fetched.set(chunk, before + pages);
      this.#pages += pages;
    }
    for (const [chunk, pages] of this.#fetched) {
      if (this.#pages * PAGE_BYTES <= this.bytesMax) return;
      if (this.#users.has(chunk)) continue;
      this.#fetched.delete(chunk);
      this.#pages -= pages;
      this.#evict(chunk * CHUNK_PAGES, own);
    }
  }

  #evict(first: number, own: PageMap): void {
    const { map } = this;
    const file = this.#byFirstSpan.get(map.memory.files[spanOf(first)] as number) as LazyFile;
    const chunk: PageRange = [first, Math.min(first + CHUNK_PAGES, pagesOf(file)[1])];
    if (!own.lacks(chunk)) return;
    const fd = openSync(bytesBeneath(this.#options.covered, file.location), constants.O_WRONLY | constants.O_NOFOLLOW);
    try {
      map.locked(first, () => {
        for (const [from, to] of stretchesOf(chunk, (page) => !own.has(page))) {
          map.remove([from, to]);
          const offset = (from - file.firstPage) * PAGE_BYTES;
          const bytes = Math.min((to - from) * PAGE_BYTES, file.size - offset);
          // Where that fails, the pages only go on taking space.
          nativeFuse().fallocate(fd, PUNCH_HOLE, offset, bytes);
        }
      });
    } finally {
      closeSync(fd);
    }
  }
}
