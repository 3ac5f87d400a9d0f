import { realpath } from 'node:fs/promises';
import { fileError } from '../errors.js';
import { decodePath, encodePath } from './path-bytes.js';

/** `fs.realpath` for a path of any bytes. It fails as that does. */
export async function resolveLinks(path: string): Promise<string> {
  return decodePath(await realpath(encodePath(path), 'buffer'));
}

/** The same for a path that the user gave, and so with a `BackupError`. */
export function resolveGiven(path: string): Promise<string> {
  return resolveLinks(path).catch((error: unknown) => Promise.reject(fileError(error, `open ${path}`)));
}

/** The same, but null when the path cannot be followed. */
export function realPathOf(path: string): Promise<string | null> {
  return resolveLinks(path).catch(() => null);
}
