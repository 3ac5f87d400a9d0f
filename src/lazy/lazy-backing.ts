// What each operation on a file means while some of its pages are still only in the backup.
//
// After a crash, a page that the record lacks is fetched again, over whatever the file has there. That is right as long as
// a sync notes a file's pages before it returns, and no other file takes its name before all of them are noted.
import { type BigIntStats, constants, truncateSync } from 'node:fs';
import { dirname } from 'node:path';
import { isWithin } from '../common/paths.js';
import { bytesBeneath, type Covered } from '../fuse/beneath.js';
import type { Backing, PartialFile } from '../fuse/overlay.js';
import type { Attributes } from '../fuse/wire.js';
import { checked, nativeIo } from '../io/native-io.js';
import { isSmallCatalog } from '../postgres/file-classes.js';
import { PAGE_BYTES, pagesIn } from '../repository/format/layout.js';
import type { Entry } from '../repository/spans/file-list.js';
import type { PageCache } from './page-cache.js';
import type { PageRange } from './page-map.js';
import { ReadAhead } from './read-ahead.js';
import { type LazyFile, pagesOf } from './span-table.js';

/** What the mounts show other than what lies beneath them. */
export interface Appearance {
  readonly aliases: Map<string, string>;
  readonly hidden: ReadonlySet<string>;
  /** By location. */
  readonly attributes: ReadonlyMap<string, ShownAttributes>;
}

export type ShownAttributes = Pick<Entry, 'mode' | 'uid' | 'gid' | 'mtimeNs'>;

export class LazyBacking implements Backing {
  readonly isDurable: boolean;
  readonly aliases: Appearance['aliases'];
  readonly hidden: Appearance['hidden'];
  readonly #attributes: Appearance['attributes'];
  readonly #cache: PageCache;
  readonly #ahead: ReadAhead;
  readonly #covered: readonly Covered[];
  /** Those that are not settled, even if they have been removed. */
  readonly #files: Map<string, LazyFile>;
  /** Those that hold any of them, at any depth. */
  readonly #directories = new Set<string>();
  /** By the directory of a database that has not been asked for yet. */
  readonly #catalogs = new Map<string, PageRange[]>();

  constructor(cache: PageCache, files: readonly LazyFile[], covered: readonly Covered[], appearance: Appearance) {
    this.isDurable = cache.map.memory.recordFd !== null;
    this.aliases = appearance.aliases;
    this.hidden = appearance.hidden;
    this.#attributes = appearance.attributes;
    this.#cache = cache;
    this.#ahead = new ReadAhead(cache);
    this.#covered = covered;
    this.#files = new Map(files.map((file) => [file.location, file]));
    for (const file of files) {
      const directory = dirname(file.location);
      for (let above = directory; !this.#directories.has(above); above = dirname(above)) this.#directories.add(above);
      if (!isSmallCatalog(file.location, file.size)) continue;
      if (!this.#catalogs.has(directory)) this.#catalogs.set(directory, []);
      this.#catalogs.get(directory)?.push(pagesOf(file));
    }
  }

  /** A session reads dozens of them before its first query, which would each take two round trips. */
  fetchCatalogs(directory: string): void {
    this.#cache.prefetch(this.#catalogs.get(directory) ?? []);
    this.#catalogs.delete(directory);
  }

  partialAt(location: string): PartialFile | undefined {
    const file = this.#files.get(location);
    if (!file) return undefined;
    const cache = this.#cache;
    const [first, end] = pagesOf(file);
    const touched = (offset: number, bytes: number): PageRange => [
      first + Math.floor(offset / PAGE_BYTES),
      Math.min(end, first + pagesIn(offset + bytes)),
    ];
    /** The page that a change from or up to `offset` leaves a part of. */
    const cutAt = (offset: number): PageRange[] => (offset % PAGE_BYTES === 0 ? [] : [touched(offset, 0)]);
    return {
      read: (offset, bytes, read) => {
        const range = touched(offset, bytes);
        if (isSmallCatalog(location, file.size)) this.fetchCatalogs(dirname(location));
        this.#ahead.note(range[0], [first, end]);
        return cache.using([range], read);
      },
      write: (offset, bytes, write) =>
        cache.using([...cutAt(offset), ...cutAt(offset + bytes)], () => cache.overwrite(touched(offset, bytes), write)),
      truncate: (bytes, truncate) =>
        cache.using(cutAt(bytes), async () => {
          // Fetched again, that page would make the file longer.
          if (cutAt(bytes).length > 0) await this.#makeDurable(file);
          cache.overwrite(touched(bytes, Number.POSITIVE_INFINITY), truncate);
        }),
      sync: async (sync) => {
        await cache.map.record([first, end], sync);
        await cache.map.syncRecord();
      },
      unlink: (unlink) =>
        cache.overwrite([first, end], () => {
          // Whoever has it open then meets its end, and never a hole.
          if (cache.map.lacks([first, end])) truncateSync(bytesBeneath(this.#covered, location));
          unlink();
        }),
    };
  }

  async settle(location: string): Promise<void> {
    const below = this.#directories.has(location)
      ? [...this.#files.keys()].filter((one) => isWithin(one, location))
      : [];
    for (const file of [location, ...below].flatMap((one) => this.#files.get(one) ?? [])) {
      await this.#cache.using([pagesOf(file)], () => this.#cache.overwrite(pagesOf(file), () => {}));
      await this.#makeDurable(file);
      this.#files.delete(file.location);
    }
  }

  attributesOf(location: string, stats: BigIntStats): Attributes {
    const shown = this.#attributes.get(location);
    if (!shown) return stats;
    const { ino, size, nlink } = stats;
    const [mode, mtimeNs] = [(stats.mode & BigInt(constants.S_IFMT)) | BigInt(shown.mode), BigInt(shown.mtimeNs)];
    return { ino, size, nlink, mode, uid: BigInt(shown.uid), gid: BigInt(shown.gid), mtimeNs, ctimeNs: mtimeNs };
  }

  // The whole file system is synced, since what must last may be that the file is gone.
  async #makeDurable(file: LazyFile): Promise<void> {
    const cover = this.#covered.find(({ point }) => isWithin(file.location, point));
    if (!this.isDurable || !cover) return;
    const { map } = this.#cache;
    await map.record(pagesOf(file), async () =>
      checked(await nativeIo().syncFileSystem(cover.fd), 'syncfs', cover.point),
    );
    await map.syncRecord();
  }
}
