// What the file system's thread and the calling thread say to each other.
import type { Covered } from '../fuse/beneath.js';
import type { Appearance } from './lazy-backing.js';
import type { PageMapMemory, PageRange } from './page-map.js';
import type { LazyFile } from './span-table.js';
import type { FetchResult, Purpose } from './task.js';

export interface FileSystemSetup {
  readonly map: PageMapMemory;
  readonly files: readonly LazyFile[];
  readonly covered: readonly Covered[];
  readonly appearance: Appearance;
  /** For fetched pages on disk. */
  readonly cacheBytes: number;
  /** The directories of the databases whose catalogs are fetched at once. */
  readonly likelyDatabases: readonly string[];
}

export type ToFileSystem =
  | { readonly type: 'serve'; readonly device: number; readonly covered: Covered }
  | { readonly type: 'fetched'; readonly id: number; readonly result: FetchResult }
  /** Gives each file that has an alias that name. */
  | { readonly type: 'reveal' };

export type FromFileSystem =
  | { readonly type: 'fetch'; readonly id: number; readonly ranges: readonly PageRange[]; readonly purpose: Purpose }
  | { readonly type: 'revealed' }
  | { readonly type: 'unmounted'; readonly point: string };
