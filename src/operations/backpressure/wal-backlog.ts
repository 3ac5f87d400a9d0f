import { statSync } from 'node:fs';
import { readdir } from 'node:fs/promises';
import { join } from 'node:path';
import { fileError } from '../../common/errors.js';
import { encodePath } from '../../common/paths.js';
import { diskSpace } from '../../linux/disk-space.js';
import type { DataDirectory } from '../../postgres/data-directory.js';
import { ARCHIVE_STATUS_PATH, segmentStatuses } from '../../postgres/wal/archive-status.js';
import { parseSegmentName } from '../../postgres/wal/segment.js';

const RESERVE_SEGMENTS_MIN = 4;

/** What pg_wal shows of the archiver's work, whatever the archive_command is. */
export interface WalBacklog {
  /** Those that wait to be archived. */
  readonly segments: number;
  /** The number of the newest segment that is finished. Null when none has a status file. */
  readonly newest: number | null;
  /** How much more WAL fits, in free space and recycled segments. */
  readonly roomBytes: number;
  readonly reserveBytes: number;
}

export async function readBacklog(cluster: DataDirectory): Promise<WalBacklog> {
  const { walSegmentSize } = cluster.control;
  const numberOf = (name: string): number =>
    Number((parseSegmentName(name, walSegmentSize)?.startLsn ?? 0n) / BigInt(walSegmentSize));
  const walDir = join(cluster.dir, 'pg_wal');
  const statuses = await statusFiles(cluster);
  const newest = statuses.length > 0 ? statuses.reduce((most, { name }) => Math.max(most, numberOf(name)), 0) : null;
  // The one after the newest is being written.
  const recycled = newest === null ? [] : (await namesIn(walDir)).filter((name) => numberOf(name) > newest + 1);
  const { freeBytes, reserveBytes } = await diskSpace(walDir);
  return {
    segments: statuses.filter(({ isReady }) => isReady).length,
    newest,
    roomBytes: freeBytes + recycled.length * walSegmentSize,
    reserveBytes: Math.max(reserveBytes, RESERVE_SEGMENTS_MIN * walSegmentSize),
  };
}

/**
 * How many segments were finished and archived since then, for want of an earlier look. A status file is made when its
 * segment is finished and renamed when that is archived, but a checkpoint deletes it, so both can be too low.
 */
export async function countSince(cluster: DataDirectory, sinceMs: number): Promise<{ made: number; drained: number }> {
  const counts = { made: 0, drained: 0 };
  for (const { path, isReady } of await statusFiles(cluster)) {
    const { mtimeMs = 0, ctimeMs = 0 } = statSync(encodePath(path), { throwIfNoEntry: false }) ?? {};
    if (mtimeMs >= sinceMs) counts.made++;
    if (!isReady && ctimeMs >= sinceMs) counts.drained++;
  }
  return counts;
}

/** The segment that the archiver is to take next, and when it was finished. */
export async function oldestWaiting(cluster: DataDirectory): Promise<{ name: string; sinceMs: number } | null> {
  const waiting = (await statusFiles(cluster)).filter(({ isReady }) => isReady);
  for (const { name, path } of waiting.sort((a, b) => (a.name < b.name ? -1 : 1))) {
    const found = statSync(encodePath(path), { throwIfNoEntry: false });
    if (found) return { name, sinceMs: found.mtimeMs };
  }
  return null;
}

export function statusDirectory({ dir }: DataDirectory): string {
  return join(dir, ARCHIVE_STATUS_PATH);
}

async function statusFiles(cluster: DataDirectory): Promise<{ name: string; path: string; isReady: boolean }[]> {
  const directory = statusDirectory(cluster);
  return segmentStatuses(await namesIn(directory)).map((status) => ({ ...status, path: join(directory, status.file) }));
}

function namesIn(directory: string): Promise<string[]> {
  return readdir(encodePath(directory)).catch((error: unknown) =>
    Promise.reject(fileError(error, `list ${directory}`)),
  );
}
