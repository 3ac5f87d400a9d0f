import { lstat, readdir } from 'node:fs/promises';
import { join } from 'node:path';
import { fileError, hasCode } from '../../common/errors.js';
import { decodePath, encodePath } from '../../common/paths.js';
import { ALIGNMENT_BYTES, alignUp } from '../../io/aligned-buffer.js';
import { cachedBytes } from '../../io/page-cache.js';

/** Part of a file, starting on an aligned position. */
export interface FileRange {
  readonly path: string;
  readonly position: number;
  readonly bytes: number;
}

// The cache is measured file by file around every row.
const MAX_SAMPLED_FILES = 2000;
// A file that would fill more of one slice than this is shared among them all.
const MAX_UNSPLIT_SHARE = 0.25;

/** The regular files below `dir`, largest first. Links are not followed: they may lead to another device. */
export async function listFiles(dir: string, signal: AbortSignal | undefined): Promise<FileRange[]> {
  const files: FileRange[] = [];
  const directories = [dir];
  for (const directory of directories) {
    const reading = readdir(encodePath(directory), 'buffer');
    const names = await (directory === dir ? reading : unlessGone(reading)).catch((error: unknown) => {
      throw fileError(error, `list ${directory}`);
    });
    for (const name of names ?? []) {
      signal?.throwIfAborted();
      const path = join(directory, decodePath(name));
      const stats = await unlessGone(lstat(encodePath(path)));
      // Only root may look into the lost+found of a mount point.
      if (stats?.isDirectory() && name.toString() !== 'lost+found') directories.push(path);
      if (stats?.isFile()) files.push({ path, position: 0, bytes: stats.size });
    }
  }
  return files.sort((a, b) => b.bytes - a.bytes);
}

/**
 * Deals the first files into `count` slices of at most `maxBytes`. All get a like mix of large and small files, or the
 * rows would compare files rather than ways of reading. The parts of one file go to the slices in ascending order.
 */
export function takeSlices(files: readonly FileRange[], count: number, maxBytes: number): FileRange[][] {
  const candidates = files.slice(0, MAX_SAMPLED_FILES);
  const sliceBytes = Math.min(maxBytes, alignUp(bytesOf(candidates)) / count);
  const slices = Array.from({ length: count }, () => ({
    ranges: [] as FileRange[],
    freeBytes: sliceBytes - (sliceBytes % ALIGNMENT_BYTES),
  }));
  for (const file of candidates) {
    const isLarge = file.bytes > sliceBytes * MAX_UNSPLIT_SHARE;
    const takers = isLarge ? slices : slices.toSorted((a, b) => b.freeBytes - a.freeBytes).slice(0, 1);
    const partBytes = alignUp(file.bytes / takers.length);
    let position = 0;
    for (const slice of takers) {
      const bytes = Math.min(partBytes, slice.freeBytes, file.bytes - position);
      if (bytes > 0) slice.ranges.push({ path: file.path, position, bytes });
      slice.freeBytes -= alignUp(bytes);
      position += bytes;
    }
  }
  return slices.map(({ ranges }) => ranges);
}

export function bytesOf(ranges: readonly FileRange[]): number {
  return ranges.reduce((sum, { bytes }) => sum + bytes, 0);
}

/** Null when the kernel will not say for one of the files. */
export async function cachedBytesOf(ranges: readonly FileRange[]): Promise<number | null> {
  let total = 0;
  for (const range of ranges) {
    const use = await unlessGone(cachedBytes(range.path, range));
    if (use === null) return null;
    total += use?.cachedBytes ?? 0;
  }
  return total;
}

/** A running database removes files at any moment. */
export function unlessGone<T>(call: Promise<T>): Promise<T | undefined> {
  return call.catch((error: unknown) => {
    if (hasCode(error, 'ENOENT')) return undefined;
    throw error;
  });
}
