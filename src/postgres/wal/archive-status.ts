import { join } from 'node:path';
import { linkStatus } from '../../common/live-files.js';
import { isSegmentName } from './segment.js';

/** Relative to the data directory. */
export const ARCHIVE_STATUS_PATH = 'pg_wal/archive_status';

/** The file that says a WAL file waits for the archiver or is archived, relative to the data directory. */
export function statusPathOf(name: string, status: 'ready' | 'done'): string {
  return `${ARCHIVE_STATUS_PATH}/${name}.${status}`;
}

/** A WAL file's marker now. They are looked for in this order, because the archiver renames the first to the second. */
export function markerOf(
  dir: string,
  name: string,
): { readonly status: 'ready' | 'done'; readonly sinceMs: number } | null {
  for (const status of ['ready', 'done'] as const) {
    const marker = linkStatus(join(dir, statusPathOf(name, status)));
    if (marker) return { status, sinceMs: Number(marker.mtimeMs) };
  }
  return null;
}

export interface SegmentStatus {
  /** The segment's. */
  readonly name: string;
  readonly file: string;
  /** It waits for the archiver. Otherwise it is archived. */
  readonly isReady: boolean;
}

/** The finished segments, from a listing of archive_status. That has files for histories and backup labels too. */
export function segmentStatuses(files: readonly string[]): SegmentStatus[] {
  return files.flatMap((file) => {
    const [, name = '', status] = /^(.*)\.(ready|done)$/.exec(file) ?? [];
    return isSegmentName(name) ? { name, file, isReady: status === 'ready' } : [];
  });
}

/** The files of every kind that wait for the archiver, from a listing of archive_status. */
export function readyNames(files: readonly string[]): string[] {
  return files.flatMap((file) => /^(.*)\.ready$/.exec(file)?.[1] ?? []);
}
