// What `serve` and `mount` read from, and the room that they have for it.
import { open } from 'node:fs/promises';
import { BackupError, usageError } from '../../common/errors.js';
import { encodePath } from '../../common/paths.js';
import type { Job } from '../../job/job.js';
import { Downloads } from '../../lazy/downloads.js';
import { diskSpace, inMib } from '../../linux/disk-space.js';
import { MirroredBackup } from '../../mirrors/backup.js';
import { Repositories } from '../../mirrors/first-answer.js';
import { MirroredBackups } from '../../mirrors/history.js';
import { resolveBackup } from '../../recovery/latest-backup.js';
import { orPruned } from '../../recovery/plan-recovery.js';
import { tryReaderLease } from '../../repository/leases/lease.js';
import type { OpenedRepository } from '../../repository/open.js';
import type { ListedBackup } from '../../repository/repository.js';
import { ofSource, selectBackup } from '../../repository/select-backup.js';
import { planPageWorkers, tuningWith } from '../../workers/memory-plan.js';
import type { OnDemandOptions } from './options.js';

/** With less, the readers of a few sessions would take each other's pages. */
const CACHE_BYTES_MIN = 16 * 2 ** 20;
const CACHE_SHARE_OF_FREE = 0.25;
const DISK_CHECK_MS = 1000;

export async function contact(job: Job, options: OnDemandOptions): Promise<Repositories> {
  const repositories = await Repositories.open(job, options.repo, options);
  await repositories.contact();
  return repositories;
}

/** A backup as it is, whose packs outlast the job. */
export async function openBackup(
  job: Job,
  repositories: Repositories,
  wanted: { readonly source?: string | undefined; readonly backup?: string | undefined },
): Promise<{ backup: ListedBackup; stored: MirroredBackup }> {
  const select = ({ all }: MirroredBackups): ListedBackup => selectBackup(ofSource(all, wanted.source), wanted.backup);
  const { source } = select(await MirroredBackups.list(repositories));
  await repositories.each((repository) => tryReaderLease(job, repository, source, 'restore'));
  const listed = await MirroredBackups.list(repositories);
  if ((wanted.backup ?? 'latest') === 'latest') repositories.requireAll('the latest backup');
  repositories.hasListed = true;
  const [holder = 0] = listed.holdersOf(select(listed));
  const held = ofSource(listed.all, wanted.source).filter((one) => listed.holdersOf(one).includes(holder));
  const backup = await resolveBackup(job, repositories.opened[holder] as OpenedRepository, held, wanted.backup);
  const stored = await MirroredBackup.open(repositories, backup, listed.holdersOf(backup)).catch((error: unknown) =>
    Promise.reject(orPruned(backup, error)),
  );
  return { backup, stored };
}

export function startDownloads(job: Job, stored: MirroredBackup, options: OnDemandOptions, fills: boolean): Downloads {
  const { repositories, summary } = stored;
  const tuning = tuningWith(options, [options.repo].flat());
  const workers = planPageWorkers(tuning, { repositories: repositories.opened.length, fills }, summary);
  return new Downloads(job, repositories, workers);
}

export function checkCacheLimit({ maxCache = CACHE_BYTES_MIN }: OnDemandOptions): void {
  if (maxCache >= CACHE_BYTES_MIN) return;
  throw usageError(
    `a cache of ${maxCache} bytes is too small`,
    `set --max-cache to at least ${inMib(CACHE_BYTES_MIN)}`,
  );
}

/** The disk may be a database's, which panics when that is full. So the job ends rather than eats into its reserve. */
export async function limitCache(job: Job, dir: string, { maxCache }: OnDemandOptions): Promise<number> {
  // By a descriptor, which leads beneath any mount that comes later.
  const handle = await open(encodePath(dir), 'r');
  job.defer(() => handle.close());
  const spareBytes = async (): Promise<number> => {
    const { freeBytes, reserveBytes } = await diskSpace(`/proc/self/fd/${handle.fd}`);
    if (freeBytes >= reserveBytes) return freeBytes - reserveBytes;
    throw new BackupError('DISK_FULL', `the disk of ${dir} is nearly full, and ${inMib(reserveBytes)} must stay free`, {
      hint: 'free some space there, lower --max-cache, or choose a larger disk',
    });
  };
  const bytes = await spareBytes();
  job.every(DISK_CHECK_MS, spareBytes);
  return maxCache ?? Math.max(CACHE_BYTES_MIN, bytes * CACHE_SHARE_OF_FREE);
}
