import { constants } from 'node:fs';
import { fileError, hasCode } from '../common/errors.js';
import { beneath } from '../fuse/beneath.js';
import { checked, type NativeFile, nativeIo, openNative } from '../io/native-io.js';
import { writeAll } from '../io/write-all.js';
import { PAGE_BYTES, pagesIn } from '../repository/format/layout.js';
import type { Run } from '../repository/spans/span-plan.js';
import { CHUNK_PAGES, chunksOf, type PageMap, type PageRange, SPAN_PAGES, stretchesOf } from './page-map.js';
import type { SpanRecord } from './span-table.js';
import type { FetchTask } from './task.js';

/** A fill syncs this much at a time: more would keep the server's commits waiting, and less would slow the fill. */
const SYNC_BYTES = 16 * 2 ** 20;
/** A sync of its own would take longer than fetching it again after a crash. */
const SMALL_SPAN_BYTES = 2 ** 20;

/** Puts fetched pages of one span into its file, but never over one that is there: the server may have written that. */
export class SpanSink {
  readonly #map: PageMap;
  readonly #record: SpanRecord;
  readonly #pages: PageRange;
  readonly #file: NativeFile;
  readonly #syncs: boolean;
  #unsyncedBytes = 0;
  #syncing: Promise<void> = Promise.resolve();

  /** Null if the file has been removed meanwhile, and so lacks nothing. */
  static async open(task: FetchTask, map: PageMap, span: number, record: SpanRecord): Promise<SpanSink | null> {
    const pages: PageRange = [span * SPAN_PAGES, span * SPAN_PAGES + pagesIn(record.bytes)];
    try {
      const path = beneath(task.files.covered, record.location);
      const file = await openNative(path, constants.O_WRONLY | constants.O_NOFOLLOW);
      return new SpanSink(map, record, pages, file, task.purpose === 'fill' && map.memory.recordFd !== null);
    } catch (error) {
      if (hasCode(error, 'ENOENT') && !map.locked(pages[0], () => map.lacks(pages))) return null;
      throw fileError(error, `write ${record.location}`);
    }
  }

  private constructor(map: PageMap, record: SpanRecord, pages: PageRange, file: NativeFile, syncs: boolean) {
    this.#map = map;
    this.#record = record;
    this.#pages = pages;
    this.#file = file;
    this.#syncs = syncs && record.bytes > SMALL_SPAN_BYTES;
  }

  /** Counts the pages that it adds in `added`, by chunk. */
  async write(frame: Buffer, runs: readonly Run[], added: Map<number, number>): Promise<void> {
    const [map, [base]] = [this.#map, this.#pages];
    const put = ({ inFrame, inSpan, bytes }: Run): void => {
      const first = base + inSpan / PAGE_BYTES;
      for (const [from, to] of stretchesOf([first, first + pagesIn(bytes)], (page) => !map.has(page))) {
        const [start, end] = [(from - first) * PAGE_BYTES, Math.min(bytes, (to - first) * PAGE_BYTES)];
        writeAll(this.#file.fd, frame.subarray(inFrame + start, inFrame + end), this.#record.offset + inSpan + start);
        map.add([from, to]);
        for (const chunk of chunksOf([from, to])) {
          const pages = Math.min(to, (chunk + 1) * CHUNK_PAGES) - Math.max(from, chunk * CHUNK_PAGES);
          added.set(chunk, (added.get(chunk) ?? 0) + pages);
        }
        this.#unsyncedBytes += end - start;
      }
    };
    try {
      map.locked(base, () => runs.forEach(put));
    } catch (error) {
      throw fileError(error, `write ${this.#record.location}`);
    }
    if (this.#syncs && this.#unsyncedBytes >= SYNC_BYTES) await this.#beginSync();
  }

  async close(): Promise<void> {
    try {
      if (this.#syncs) await this.#beginSync();
      await this.#syncing;
    } finally {
      await nativeIo().closeFile(this.#file.handle);
    }
  }

  async #beginSync(): Promise<void> {
    const { handle } = this.#file;
    await this.#syncing;
    this.#unsyncedBytes = 0;
    this.#syncing = this.#map.record(this.#pages, async () => {
      checked(await nativeIo().syncFile(handle), 'fsync', this.#record.location);
      // What the server reads is cached by the mount.
      await nativeIo().evictFile(handle);
    });
    this.#syncing.catch(() => {}); // It is awaited in its turn.
  }
}
