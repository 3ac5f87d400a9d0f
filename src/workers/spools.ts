// What the prefetcher and the helper of wal-push share: each is a process that a command leaves behind, with a spool
// directory that the launcher finds. Paths are relative, since all of them run in the data directory.
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { rmSync } from 'node:fs';
import { readdir, rm } from 'node:fs/promises';
import { join } from 'node:path';

/** Not pg_wal, where pg_rewind would trip over it. Backup tools skip what is in here. */
export const SPOOLS_PARENT = 'pg_stat_tmp';
const WHOLE = { recursive: true, force: true, maxRetries: 3 };

/** The process of each ends when it finds its spool gone. */
export async function removeSpools(prefix: string, dir = '.'): Promise<void> {
  for (const entry of await readdir(join(dir, SPOOLS_PARENT))) {
    if (entry.startsWith(prefix)) await rm(join(dir, SPOOLS_PARENT, entry), WHOLE);
  }
}

/** Returns its process id. Secrets go in `variables`, since any user can read a process's arguments. */
export async function leaveBehind(
  program: string,
  args: readonly string[],
  variables: NodeJS.ProcessEnv,
): Promise<number | undefined> {
  // Holding PostgreSQL's standard error would keep its logger, and whoever reads that pipe, waiting.
  const child = spawn(program, args, { env: { ...process.env, ...variables }, detached: true, stdio: 'ignore' });
  child.unref();
  await once(child, 'spawn');
  return child.pid;
}

/** For a process that is about to exit. */
export function removeOwnSpool(spool: string): void {
  rmSync(spool, WHOLE);
}
