import { join } from 'node:path';
import { inspectArchivingCluster } from '../../archive/cluster.js';
import { clearTemporaries, deliver } from '../../archive/deliver.js';
import { checkWalName } from '../../archive/file.js';
import { segmentsAhead } from '../../archive/prefetch-limits.js';
import { toBackupError, usageError } from '../../common/errors.js';
import { exists } from '../../common/optional-file.js';
import type { JobOptions } from '../../common/progress.js';
import { runJob } from '../../job/job.js';
import { openWalRepositories, requireRepositories } from '../../mirrors/mirror-set.js';
import { SlowRepositories } from '../../mirrors/slow.js';
import { type KeyOptions, type RepositoryInput, resolveRepository } from '../../repository/input.js';
import { RETRY_POLICIES } from '../../storage/retry.js';
import { keptToPlan } from './fetch-plan.js';
import { startPrefetcher } from './prefetch-spool.js';
import { ArchiveReaders } from './readers.js';
import { askAsStandby, isForStandby } from './standby.js';

const PREFETCH_SEGMENTS_MAX = 1024;

/** The file that `walFetch` takes from the archive, and where to. */
export interface WalFetchOptions extends JobOptions, KeyOptions {
  /** PostgreSQL's `%f`. */
  readonly name: string;
  /** Where to put it: PostgreSQL's `%p`. A relative path starts at `dir`. */
  readonly path: string;
  /** Of several, the next is asked for a file that one lacks, has damaged or does not deliver. */
  readonly repo: RepositoryInput | readonly RepositoryInput[];
  /** The data directory. The default is the one whose pg_wal `path` is in, or else the working directory. */
  readonly dir?: string | undefined;
  /** The name under which the WAL was archived, if it had one. */
  readonly source?: string | undefined;
  /** How many segments to keep ready ahead of replay, under the launcher. The default is 128 MiB of them. */
  readonly prefetch?: number | undefined;
  /** The file in which `restore` has noted what recovery needs, and what it may not have. A relative path starts at `dir`. */
  readonly plan?: string | undefined;
}

/** Whether `walFetch` found the file. */
export interface WalFetchResult {
  readonly name: string;
  /** False only when the file is certainly in none of the archives. */
  readonly found: boolean;
  readonly seconds: number;
  readonly warnings: string[];
}

/** Fetches one archived file and verifies it. Whenever there is doubt whether it exists, the call rejects. */
export function walFetch(options: WalFetchOptions): Promise<WalFetchResult> {
  return runJob(options, async (job) => {
    const { name } = options;
    const inputs = checkOptions(options);
    const { cluster, source, path, spoolKey } = await inspectArchivingCluster(options);
    // Only pg_rewind asks for a file in its own place. It reads what the server has replayed, whatever was planned.
    const plan = path.endsWith(`/pg_wal/${name}`) ? undefined : options.plan;
    await clearTemporaries(path);
    const { version, control } = cluster;
    const segmentBytes = control.walSegmentSize;
    const window = options.prefetch ?? segmentsAhead(segmentBytes);
    const prefetch = async (): Promise<void> => {
      if (spoolKey === null || window === 0) return;
      const repos = inputs.map((input) => resolveRepository(input, options));
      await startPrefetcher(spoolKey, repos, { source, version, segmentBytes, window, after: name, plan }).catch(
        (error: unknown) => job.warn(`WAL is not prefetched: ${toBackupError(error).message}`),
      );
    };

    // A standby that has caught up asks every few seconds for a file that is not there yet.
    const isStandby = await exists(join(cluster.dir, 'standby.signal'));
    if (!isStandby) await prefetch();
    // Where a failure stops the server, even a store that has never answered is given time to come back.
    const policy = { reached: true, ...(isForStandby() && RETRY_POLICIES.walStandby) };
    const mirrors = await openWalRepositories(job, inputs, options, () => policy);
    const ask = isForStandby() ? await askAsStandby(mirrors) : undefined;
    const slow = await SlowRepositories.load(mirrors, spoolKey !== null);
    const archives = new ArchiveReaders(mirrors, { source, version, slow, ask, warn: job.warn });
    const readers = await keptToPlan(archives, plan, { dir: cluster.dir, version, segmentBytes });
    const content = await readers.read(name);
    if (isStandby && content?.length === segmentBytes) await prefetch();
    if (content) await deliver(content, path, cluster.dir);
    else await readers.confirmMiss(name);
    return { name, found: content !== null, seconds: job.seconds, warnings: job.warnings };
  });
}

function checkOptions({ name, path, repo, prefetch = 0 }: WalFetchOptions): RepositoryInput[] {
  if (typeof name !== 'string' || typeof path !== 'string' || path === '') {
    throw usageError('a name and a path are needed', 'pass what PostgreSQL gives as %f and %p');
  }
  checkWalName(name);
  if (!Number.isInteger(prefetch) || prefetch < 0 || prefetch > PREFETCH_SEGMENTS_MAX) {
    throw usageError(
      `cannot prefetch ${prefetch} segments`,
      `choose a whole number from 0 to ${PREFETCH_SEGMENTS_MAX}`,
    );
  }
  return requireRepositories(repo);
}
