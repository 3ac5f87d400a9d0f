// Takes the seal out of postgresql.auto.conf. Its lines become comments where they stand: a new file could undo an ALTER
// SYSTEM of the same moment, whose lock only the server can take, and would need the old one's owner, mode and ACL.
import { open } from 'node:fs/promises';
import { isAbsolute, join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { BackupError, fileError } from '../../common/errors.js';
import { linkStatus } from '../../common/live-files.js';
import { decodePath, encodePath } from '../../common/paths.js';
import { AUTO_FILE, BLOCK_END, BLOCK_START, findHolds, linesOf, readAutoFile } from '../../postgres/config/seal.js';
import { formatSetting } from '../../postgres/config/syntax.js';
import { statusOf } from './host-files.js';

const COMMENT = '# (adopted)';
const TRIES_MAX = 20;
const POLL_MS = 100;
/** What ALTER SYSTEM and our recovery_end_command write, before they rename it. */
const DRAFT_SUFFIXES = ['.tmp', '.new'];
const DRAFT_AGE_MS_MAX = 10_000;

/** `logDirectory` is what postgresql.conf sets. If this host has that, the logs go there again. */
export async function liftSeal(
  dir: string,
  options: { isRunning: boolean; signal: AbortSignal; logDirectory: string | undefined },
): Promise<void> {
  const freesLogs =
    options.logDirectory !== undefined && isAbsolute(options.logDirectory) && statusOf(options.logDirectory) !== null;
  const path = join(dir, AUTO_FILE);
  for (let tries = 0; tries < TRIES_MAX; tries++) {
    await commentOut(path, freesLogs).catch((error: unknown) => Promise.reject(fileError(error, `change ${path}`)));
    // A writer that has read the file before us brings the seal back.
    if (options.isRunning) {
      do await sleep(POLL_MS, undefined, { signal: options.signal });
      while (isBeingRewritten(path));
    }
    if (findHolds(await readAutoFile(dir)).length === 0) return;
  }
  throw new BackupError('CLUSTER_CHANGED', `something keeps putting the seal back into ${path}`, {
    hint: 'stop whatever rewrites that file, and run adopt again',
  });
}

async function commentOut(path: string, freesLogs: boolean): Promise<void> {
  const file = await open(encodePath(path), 'r+');
  try {
    const text = decodePath(await file.readFile());
    const lines = linesOf(text);
    const logs = freesLogs ? lines.lastIndexOf(formatSetting('log_directory', 'log')) : -1;
    const isOurs =
      lines.includes(BLOCK_START) && lines.lastIndexOf(BLOCK_START) < logs && logs < lines.lastIndexOf(BLOCK_END);
    for (const number of [...(isOurs ? [logs] : []), ...findHolds(text).flatMap((hold) => hold.lines)]) {
      const position = encodePath(lines.slice(0, number).join('')).length;
      const bytes = encodePath(lines[number]?.trimEnd() ?? '').length;
      // One byte first, so that the file is sound to whoever reads it meanwhile, and after a crash.
      await file.write('#', position);
      await file.sync();
      await file.write(COMMENT.padEnd(bytes).slice(0, bytes), position);
    }
    await file.sync();
  } finally {
    await file.close();
  }
}

// A draft that a crash has left stays for ever.
function isBeingRewritten(path: string): boolean {
  return DRAFT_SUFFIXES.some((suffix) => {
    const draft = linkStatus(path + suffix);
    return draft !== null && Math.abs(Date.now() - Number(draft.mtimeMs)) < DRAFT_AGE_MS_MAX;
  });
}
