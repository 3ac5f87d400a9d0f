// Takes the seal out of postgresql.auto.conf. Its lines become comments where they stand: a new file could undo an ALTER
// SYSTEM of the same moment, whose lock only the server can take, and would need the old one's owner, mode and ACL.
import { open } from 'node:fs/promises';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { BackupError, fileError } from '../errors.js';
import { linkStatus } from '../io/live-files.js';
import { decodePath, encodePath } from '../io/path-bytes.js';
import { AUTO_FILE, findHolds, linesOf, readAutoFile } from '../postgres/seal.js';

const COMMENT = '# (adopted)';
const TRIES_MAX = 20;
const POLL_MS = 100;
/** What ALTER SYSTEM and our recovery_end_command write, before they rename it. */
const DRAFT_SUFFIXES = ['.tmp', '.new'];
const DRAFT_AGE_MS_MAX = 10_000;

export async function liftSeal(dir: string, options: { isRunning: boolean; signal: AbortSignal }): Promise<void> {
  const path = join(dir, AUTO_FILE);
  for (let tries = 0; tries < TRIES_MAX; tries++) {
    await commentOut(path).catch((error: unknown) => Promise.reject(fileError(error, `change ${path}`)));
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

async function commentOut(path: string): Promise<void> {
  const file = await open(encodePath(path), 'r+');
  try {
    const text = decodePath(await file.readFile());
    const lines = linesOf(text);
    for (const number of findHolds(text).flatMap((hold) => hold.lines)) {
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
