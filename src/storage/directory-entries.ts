import type { Stats } from 'node:fs';
import { stat } from 'node:fs/promises';
import { hasCode } from '../errors.js';
import { encodePath } from '../io/path-bytes.js';
import { syncDirectory } from '../io/whole-file.js';

export interface Owner {
  readonly uid: number;
  readonly gid: number;
}

/**
 * A writer removes a file's temporary name only once the real one is durable. So one with two names may have been left
 * by a writer that was killed, and whoever finds it must sync `directory` before relying on it. True if it did.
 */
export async function syncIfUnsettled(directory: string, { nlink }: Stats): Promise<boolean> {
  if (nlink < 2) return false;
  await syncDirectory(directory).catch((error: unknown) => hasCode(error, 'EROFS') || nullIfAbsent(error));
  return true;
}

export function statIfPresent(path: string): Promise<Stats | null> {
  return stat(encodePath(path)).catch(nullIfAbsent);
}

export function nullIfAbsent(error: unknown): null {
  if (hasCode(error, 'ENOENT', 'ENOTDIR')) return null;
  throw error;
}
