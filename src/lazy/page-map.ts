// Which pages of a backup are in their local files, in memory that all threads share. A page is known by one number: that
// of its span among all the backup's, times SPAN_PAGES, plus its place there. So the pages of a file follow each other.
import { fdatasync, readSync } from 'node:fs';
import { promisify } from 'node:util';
import { writeAll } from '../io/write-all.js';
import { PAGE_BYTES, pagesIn, SPAN_BYTES } from '../repository/format/layout.js';

export const SPAN_PAGES = SPAN_BYTES / PAGE_BYTES;
/** What is read ahead, waited for and evicted together: the pages of a full backup's frame. */
export const CHUNK_PAGES = 128;
const WORD_BITS = 32;
const WORD_BYTES = 4;
/** Files share locks, but the last is the record's alone. */
const LOCKS = 1024;

export type PageRange = readonly [first: number, end: number];

export interface PageMapMemory {
  readonly bits: Int32Array;
  /** Where each span's bits begin, and at the end how many words there are. */
  readonly firstWords: Float64Array;
  /** For each span: its pages, those that are missing, and the first span of its file. */
  readonly pages: Int32Array;
  readonly missing: Int32Array;
  readonly files: Int32Array;
  readonly locks: Int32Array;
  /** How often the record has been written. */
  readonly writes: Int32Array;
  /** The record: a file that outlasts this process. Null if nothing need. */
  readonly recordFd: number | null;
}

export class PageMap {
  readonly memory: PageMapMemory;
  #writesSynced = -1;

  /** With every page missing, but for those that the record has. */
  static of(fileSizes: Iterable<number>, recordFd: number | null = null): PageMap {
    const [pages, files, firstWords]: [number[], number[], number[]] = [[], [], [0]];
    for (const size of fileSizes) {
      const firstSpan = pages.length;
      for (let left = pagesIn(size); left > 0; left -= SPAN_PAGES) {
        pages.push(Math.min(left, SPAN_PAGES));
        files.push(firstSpan);
        firstWords.push((firstWords.at(-1) as number) + Math.ceil(Math.min(left, SPAN_PAGES) / WORD_BITS));
      }
    }
    const map = new PageMap({
      bits: sharedWords(firstWords.at(-1) as number),
      firstWords: sharedNumbers(firstWords),
      pages: sharedWords(pages.length, pages),
      missing: sharedWords(pages.length, pages),
      files: sharedWords(files.length, files),
      locks: sharedWords(LOCKS + 1),
      writes: sharedWords(1),
      recordFd,
    });
    if (recordFd !== null) map.#load(recordFd);
    return map;
  }

  constructor(memory: PageMapMemory) {
    this.memory = memory;
  }

  get missingPages(): number {
    return this.memory.missing.reduce((sum, pages) => sum + pages, 0);
  }

  has(page: number): boolean {
    return (Atomics.load(this.memory.bits, this.#wordOf(page)) & (1 << (page % WORD_BITS))) !== 0;
  }

  lacks([first, end]: PageRange): boolean {
    for (let page = first; page < end; page = wordEnd(page)) {
      if (~Atomics.load(this.memory.bits, this.#wordOf(page)) & maskOf(page, end)) return true;
    }
    return false;
  }

  /** Call it under the file's lock, once the file has them. */
  add(range: PageRange): void {
    this.#set(range, true);
  }

  /** Call it under the file's lock. */
  remove(range: PageRange): void {
    this.#set(range, false);
  }

  /** Keeps other threads from writing the file that has `page`, and from changing its bits. */
  locked<Result>(page: number, work: () => Result): Result {
    return this.#holding((this.memory.files[spanOf(page)] as number) % LOCKS, work);
  }

  /**
   * Notes in the record the pages of those spans that are there now, once `sync` has made them durable. Bits are only
   * ever added, so a write of the record that is torn or lost does no harm.
   */
  async record([first, end]: PageRange, sync: () => Promise<unknown>): Promise<void> {
    const { bits, firstWords } = this.memory;
    const [firstWord = 0, endWord = 0] = [firstWords[spanOf(first)], firstWords[spanOf(end - 1) + 1]];
    const words = bits.slice(firstWord, endWord);
    await sync();
    this.#merge(firstWord, words);
  }

  /** Makes durable what any thread has noted. */
  async syncRecord(): Promise<void> {
    const { recordFd, writes } = this.memory;
    const count = Atomics.load(writes, 0);
    if (recordFd === null || count === this.#writesSynced) return;
    await promisify(fdatasync)(recordFd);
    this.#writesSynced = count;
  }

  #merge(firstWord: number, words: Int32Array): void {
    const { recordFd, writes } = this.memory;
    if (recordFd === null) return;
    this.#holding(LOCKS, () => {
      const noted = new Int32Array(words.length);
      readSync(recordFd, noted, 0, noted.byteLength, firstWord * WORD_BYTES);
      if (words.every((word, i) => (word & ~(noted[i] as number)) === 0)) return;
      const merged = noted.map((word, i) => word | (words[i] as number));
      writeAll(recordFd, new Uint8Array(merged.buffer), firstWord * WORD_BYTES);
      Atomics.add(writes, 0, 1);
    });
  }

  #load(recordFd: number): void {
    const { bits, firstWords, missing } = this.memory;
    readSync(recordFd, bits, 0, bits.byteLength, 0);
    for (const span of missing.keys())
      for (const word of bits.subarray(firstWords[span], firstWords[span + 1]))
        Atomics.sub(missing, span, countBits(word));
  }

  #set([first, end]: PageRange, isThere: boolean): void {
    const { bits, missing } = this.memory;
    for (let page = first; page < end; page = wordEnd(page)) {
      const [word, mask] = [this.#wordOf(page), maskOf(page, end)];
      if (isThere) Atomics.sub(missing, spanOf(page), countBits(~Atomics.or(bits, word, mask) & mask));
      else Atomics.add(missing, spanOf(page), countBits(Atomics.and(bits, word, ~mask) & mask));
    }
  }

  #wordOf(page: number): number {
    return (this.memory.firstWords[spanOf(page)] as number) + Math.floor((page % SPAN_PAGES) / WORD_BITS);
  }

  #holding<Result>(lock: number, work: () => Result): Result {
    const { locks } = this.memory;
    while (Atomics.compareExchange(locks, lock, 0, 1) !== 0) Atomics.wait(locks, lock, 1);
    try {
      return work();
    } finally {
      Atomics.store(locks, lock, 0);
      Atomics.notify(locks, lock);
    }
  }
}

function wordEnd(page: number): number {
  return page - (page % WORD_BITS) + WORD_BITS;
}

/** The bits of the pages from `page` to `end`, as far as its word goes. */
function maskOf(page: number, end: number): number {
  return (-1 >>> (WORD_BITS - (Math.min(end, wordEnd(page)) - page))) << (page % WORD_BITS);
}

function countBits(word: number): number {
  let count = 0;
  for (let rest = word; rest !== 0; rest &= rest - 1) count++;
  return count;
}

export function spanOf(page: number): number {
  return Math.floor(page / SPAN_PAGES);
}

export function chunkOf(page: number): number {
  return Math.floor(page / CHUNK_PAGES);
}

/** Cut where spans end. */
export function* bySpan([first, end]: PageRange): Generator<PageRange> {
  for (let from = first; from < end; from = (spanOf(from) + 1) * SPAN_PAGES)
    yield [from, Math.min(end, (spanOf(from) + 1) * SPAN_PAGES)];
}

export function* chunksOf([first, end]: PageRange): Generator<number> {
  for (let chunk = chunkOf(first); first < end && chunk <= chunkOf(end - 1); chunk++) yield chunk;
}

/** The longest stretches of `range` whose pages all pass `test`. */
export function* stretchesOf([first, end]: PageRange, test: (page: number) => boolean): Generator<PageRange> {
  for (let page = first; page < end; page++) {
    const from = page;
    while (page < end && test(page)) page++;
    if (page > from) yield [from, page];
  }
}

export function sharedWords(length: number, values: readonly number[] = []): Int32Array {
  const words = new Int32Array(new SharedArrayBuffer(length * WORD_BYTES));
  words.set(values);
  return words;
}

export function sharedNumbers(values: readonly number[]): Float64Array {
  const numbers = new Float64Array(new SharedArrayBuffer(values.length * Float64Array.BYTES_PER_ELEMENT));
  numbers.set(values);
  return numbers;
}
