// What is asked of the workers that fetch pages.
import type { Covered } from '../fuse/beneath.js';
import type { WireError } from '../workers/protocol.js';
import type { PageMapMemory, PageRange } from './page-map.js';
import type { SharedSpanTable } from './span-table.js';

/** A `read` waits for it, a reader is expected to want it `ahead`, or it only helps to `fill` the files. */
export type Purpose = 'read' | 'ahead' | 'fill';

/** The local files of one backup. */
export interface LocalFiles {
  readonly source: string;
  readonly map: PageMapMemory;
  readonly table: SharedSpanTable;
  readonly covered: readonly Covered[];
  /** How many tasks are under way that a fill gives way to. */
  readonly demands: Int32Array;
}

export interface FetchTask {
  readonly files: LocalFiles;
  readonly ranges: readonly PageRange[];
  readonly purpose: Purpose;
}

export interface FetchResult {
  /** By chunk, how many pages it has put in. A frame may hold others than were asked for. */
  readonly added: ReadonlyMap<number, number>;
  readonly error?: WireError | undefined;
}
