import { readFile, stat } from 'node:fs/promises';
import { fileError, hasCode } from './errors.js';
import { encodePath } from './paths.js';

/** The text of a small file, or null when there is none. */
export function readIfPresent(path: string): Promise<string | null> {
  return readFile(encodePath(path), 'utf8').catch((error: unknown) => nullIfAbsent(error, path));
}

export async function exists(path: string): Promise<boolean> {
  return (await stat(encodePath(path)).catch((error: unknown) => nullIfAbsent(error, path))) !== null;
}

function nullIfAbsent(error: unknown, path: string): null {
  if (hasCode(error, 'ENOENT', 'ENOTDIR')) return null;
  throw fileError(error, `read ${path}`);
}
