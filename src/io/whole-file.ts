import { constants } from 'node:fs';
import { open, stat } from 'node:fs/promises';
import { dirname } from 'node:path';
import { BackupError, hasCode } from '../common/errors.js';
import { encodePath, resolveLinks } from '../common/paths.js';
import { alignUp, allocateAligned } from './aligned-buffer.js';
import { type IoChoice, openDirect } from './direct-file.js';

/** Reads a small file without the page cache. One longer than `maxBytes` fails with `LIMIT_EXCEEDED`. */
export async function readWholeFile(
  path: string,
  options: { readonly maxBytes: number; readonly io?: IoChoice | undefined },
): Promise<Buffer> {
  const file = await openDirect(path, { io: options.io });
  try {
    // Only a read that comes up short proves that the file has not grown since it was opened.
    for (let bytes = file.size, capacity = bytes + 1; bytes <= options.maxBytes; capacity = bytes * 2) {
      const buffer = allocateAligned(alignUp(capacity));
      bytes = await file.read(buffer, 0);
      if (bytes < buffer.length && bytes <= options.maxBytes) return buffer.subarray(0, bytes);
    }
    throw new BackupError('LIMIT_EXCEEDED', `cannot read ${path}: it is longer than ${options.maxBytes} bytes`, {
      hint: 'check that it is the right file and is not damaged',
    });
  } finally {
    await file.close();
  }
}

/** Makes the creations, renames and deletions in a directory durable. */
export async function syncDirectory(path: string): Promise<void> {
  const directory = await open(encodePath(path), constants.O_RDONLY | constants.O_DIRECTORY);
  try {
    await directory.sync();
  } catch (error) {
    // Some network file systems cannot sync a directory; PostgreSQL accepts the same two answers.
    if (!hasCode(error, 'EINVAL', 'EBADF')) throw error;
  } finally {
    await directory.close();
  }
}

/**
 * Makes the way to a directory durable, from where its file system is mounted. That a directory was there already
 * proves nothing: an operator, or a run that was killed, may have made it a moment ago.
 */
export async function syncAncestors(directory: string): Promise<void> {
  let path = await resolveLinks(directory);
  const { dev } = await stat(encodePath(path));
  while (path !== dirname(path)) {
    path = dirname(path);
    if ((await stat(encodePath(path))).dev !== dev) return;
    await syncDirectory(path).catch((error: unknown) => {
      // One that this user may only pass through, or that a sandbox has made read-only, was not changed by it.
      if (!hasCode(error, 'EACCES', 'EPERM', 'EROFS')) throw error;
    });
  }
}
