// A server on a backup, without waiting for its bytes:
//   site.ts      claims the directory, or takes it over after a crash
//   lay-out.ts   plans as a restore does, makes the files as holes, and mounts src/lazy over them
//   copy.ts      replays the WAL, and leaves that server up until it is thrown away
//   fill.ts      or starts the cluster's own server, and downloads the rest behind it
import { setTimeout as sleep } from 'node:timers/promises';
import { untilAborted } from '../../common/async.js';
import { BackupError } from '../../common/errors.js';
import { requireFuse } from '../../fuse/mounts.js';
import { type Job, runJob } from '../../job/job.js';
import { likelySuperusers } from '../../postgres/role-catalog.js';
import { startCopy } from './copy.js';
import { checkCacheLimit } from './fetching.js';
import { resumeFill, startFill } from './fill.js';
import { Interrupt } from './interrupt.js';
import { checkServeOptions, type ServedServer, type ServeOptions } from './options.js';
import { serverEnded } from './own-server.js';
import { releaseEarlierPins } from './pins.js';
import type { Running } from './running.js';
import { Site } from './site.js';

const PG_CTL_NOTICES_MS = 500;

/** A server that `serve` has run and stopped. */
export interface ServeResult extends ServedServer {
  /** What its reads have fetched, with what was read ahead for them. */
  readonly bytesFetched: number;
  readonly warnings: readonly string[];
}

export async function serve(options: ServeOptions): Promise<ServeResult> {
  checkServeOptions(options);
  checkCacheLimit(options);
  const interrupt = new Interrupt(options.signal);
  const keepUp = async (job: Job): Promise<ServeResult> => {
    requireFuse();
    const site = await Site.open(job, options.dir);
    job.defer(() => releaseEarlierPins(job, null, site));
    const running = await (site.state ? resumeFill : options.fill ? startFill : startCopy)(job, site, options);
    const users = await likelySuperusers(site.dir).catch((): string[] => []);
    const user = users.includes('postgres') ? 'postgres' : (users[0] ?? null);
    const server = { ...running.about, user, dir: site.dir, seconds: job.seconds };
    job.enter('serving');
    const asked = interrupt.soften();
    options.onReady?.(server);
    running.begin();
    await untilAborted(Promise.race([asked, endOf(running)]), job.signal);
    await running.stop();
    return { ...server, bytesFetched: running.tree?.bytesFetched ?? 0, warnings: job.warnings };
  };
  return runJob({ ...options, signal: interrupt.signal }, keepUp).finally(() => interrupt.close());
}

/** Resolves if somebody else shuts the server down. */
async function endOf({ postmaster, tree }: Running): Promise<void> {
  const end = await Promise.race([postmaster.ended, ...(tree ? [tree.unmounted] : [])]);
  if (end === false)
    throw serverEnded('ended by itself', postmaster, 'see what its log says, and run the command again');
  // pg_ctl, which waits for that, fails if it finds the directory gone.
  if (end === true) return sleep(PG_CTL_NOTICES_MS);
  throw new BackupError('FUSE_UNAVAILABLE', `${end} was unmounted under the server`, { hint: 'run the command again' });
}
