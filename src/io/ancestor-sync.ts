import { stat } from 'node:fs/promises';
import { dirname } from 'node:path';
import { hasCode } from '../errors.js';
import { encodePath } from './path-bytes.js';
import { resolveLinks } from './real-path.js';
import { syncDirectory } from './whole-file.js';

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
