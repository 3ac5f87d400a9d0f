// Archives segment after segment in one process. helper-spool.ts says how it is spoken to.
import { existsSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { createInterface } from 'node:readline';
import { type Job, runJob } from '../../job/job.js';
import { clusterModes } from '../../postgres/data-directory.js';
import { isAlive, readPostmaster } from '../../postgres/postmaster-pid.js';
import { isSegmentName } from '../../postgres/wal/segment.js';
import { rememberDerivedKeys } from '../../repository/keys/key-slot.js';
import { HELPER_IDLE_MS, type HelperOptions } from './helper-spool.js';
import { openSpoolEnds } from './spool-ends.js';
import { archiveFile, type Kept } from './wal-push.js';

/** A new one then has whatever has been installed or set up since. */
const LIFETIME_MS = 600_000;
const CHECK_INTERVAL_MS = 250;

/** Each file goes through every check of a command of its own. It resolves or rejects when the helper is to end. */
export function serveLauncher(
  spool: string,
  { signal, ...options }: HelperOptions & { readonly signal: AbortSignal },
  wordWarning: (warning: string) => string,
): Promise<void> {
  return runJob({ signal }, async (job) => {
    const { requests, replies } = await openSpoolEnds(spool, '.');
    writeFileSync(join(spool, 'owner'), `${process.env.DIRECT_BACKUP_SPOOL_KEY}\n`, { mode: clusterModes('.').file });
    const reply = (line: string): Promise<unknown> => new Promise((resolve) => replies.write(`${line}\n`, resolve));
    const onWarning = (warning: string): void => void reply(wordWarning(warning));
    const kept: Kept = { storages: { byUrl: new Map(), onWarning } };
    rememberDerivedKeys();

    let idleSinceMs: number | null = performance.now();
    await endWithServer(job, spool, () => idleSinceMs !== null && performance.now() - idleSinceMs > HELPER_IDLE_MS);
    for await (const request of createInterface({ input: requests, signal: job.signal })) {
      const name = request.slice(request.indexOf(' ') + 1);
      if (!isSegmentName(name)) return;
      idleSinceMs = null;
      const call = { ...options, path: join('pg_wal', name), signal: job.signal, onWarning };
      const { repos } = await runJob(call, (part) => archiveFile(part, call, kept));
      await reply(request);
      if (repos.some(({ ok }) => !ok) || job.seconds * 1000 > LIFETIME_MS) return;
      idleSinceMs = performance.now();
    }
  });
}

async function endWithServer(job: Job, spool: string, isIdle: () => boolean): Promise<void> {
  const postmaster = await readPostmaster('.');
  job.every(CHECK_INTERVAL_MS, () => {
    if (!postmaster || !isAlive(postmaster) || !existsSync(spool) || isIdle()) throw new Error('it is not needed');
  });
}
