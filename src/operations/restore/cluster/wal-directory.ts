// The directory that a restored cluster's pg_wal links to, as initdb's and pg_basebackup's --waldir make one.
import { rm } from 'node:fs/promises';
import { isAbsolute, join, resolve } from 'node:path';
import { BackupError, usageError } from '../../../common/errors.js';
import { linkStatus, listNames } from '../../../common/live-files.js';
import { encodePath, isWithin, resolveExisting } from '../../../common/paths.js';
import { readMarker, refuseRunning } from '../target/unfinished-marker.js';

/** What PostgreSQL keeps in pg_wal. Anything else behind a link there is somebody else's. */
export const WAL_NAME = /^([0-9A-F]{8}[0-9A-F.]|(archive_status|summaries|RECOVERYXLOG|RECOVERYHISTORY)$|xlogtemp\.)/;

/**
 * Checks that the WAL of the data directory `dir` may go to `given`, and returns that path. `others` are the real paths
 * of all else that the restore writes to, and `linked` is where a delta restore has found the cluster's own WAL.
 */
export async function checkWalDirectory(
  given: string,
  { dir, others, linked }: { dir: string; others: readonly string[]; linked: string | null },
): Promise<string> {
  if (!isAbsolute(given)) {
    throw usageError(
      `the WAL directory ${JSON.stringify(given)} is not an absolute path`,
      `give --wal-dir the whole path, such as ${resolve(given)}`,
    );
  }
  const walDir = resolve(given);
  const { real } = await resolveExisting(walDir);
  const refuse = (code: BackupError['code'], why: string, hint: string): never => {
    throw new BackupError(code, `cannot put the WAL into ${walDir}: ${why}`, { hint });
  };
  const overlap = others.find((other) => isWithin(real, other) || isWithin(other, real));
  if (overlap !== undefined)
    refuse('USAGE', `it is not apart from ${overlap}`, 'give --wal-dir a directory of its own, or leave it out');
  if (linkStatus(real)?.isDirectory() === false) refuse('USAGE', 'it is not a directory', 'check --wal-dir');
  const present = linkStatus(join(dir, 'pg_wal'));
  if (present?.isDirectory() && present.dev !== linkStatus(dir)?.dev)
    refuse('USAGE', `a file system is mounted at ${join(dir, 'pg_wal')}`, 'unmount that, or leave out --wal-dir');

  const marker = await readMarker(real);
  refuseRunning(real, marker);
  // No server has run from what an unfinished restore left, so that may go even if its data directory has.
  if (real === linked || marker?.entries.at(-1)?.dir === dir) return walDir;
  const names = (listNames(real) ?? []).filter((name) => name !== 'lost+found');
  if (names.some((name) => WAL_NAME.test(name))) {
    refuse(
      'TARGET_NOT_EMPTY',
      'it holds WAL, which may be in use or the only copy',
      'choose an empty directory; or, if no server uses this one, move all that is in it aside',
    );
  }
  if (names.length > 0) refuse('TARGET_NOT_EMPTY', 'it is not empty', 'choose an empty or a new directory');
  return walDir;
}

/** Deletes what an unfinished restore left there. Call it only with the directory locked. */
export async function clearWalDirectory(walDir: string): Promise<void> {
  for (const name of listNames(walDir) ?? [])
    if (WAL_NAME.test(name)) await rm(encodePath(join(walDir, name)), { recursive: true });
}
