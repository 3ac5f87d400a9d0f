import { hasCode } from '../../common/errors.js';
import type { Job } from '../../job/job.js';
import { type Lease, takeLease } from '../../repository/leases/lease.js';
import { listJobs, type RecordedJob } from '../../repository/leases/records.js';
import type { Repository } from '../../repository/repository.js';

/** How long a job may be taken for paused, and not dead, at the one step where the difference matters. */
const PAUSE_MS_MAX = 24 * 3600_000;

/**
 * A prune's lease on one source. A dry run takes none and only looks. So does a prune in a store that is too full for
 * its records, since freeing space is its purpose; other jobs are safe all the same, because they take leases.
 */
export class PruneLease {
  /** When it began, by the store's clock; null where that cannot be known without writing. */
  startedAt: Date | null = null;
  readonly #job: Job;
  readonly #repository: Repository;
  readonly #source: string;
  #lease: Lease | null = null;

  constructor(job: Job, repository: Repository, source: string) {
    this.#job = job;
    this.#repository = repository;
    this.#source = source;
  }

  /** The store's time at the last `others`. */
  get lastSeenAt(): Date | null {
    return this.#lease?.lastSeenAt ?? null;
  }

  /** False if another prune is at work. Two that each kept what the other deletes could not tell what is needed. */
  async take(): Promise<boolean> {
    this.#lease = await this.#unlessFull(takeLease(this.#job, this.#repository, this.#source, 'prune'));
    const own = this.#lease;
    const rivals = (own?.others ?? (await this.others())).filter(isLivePrune);
    // Of two that see each other the later gives way, and the earlier waits to see that it does.
    if (rivals.some(({ id }) => own === null || id < own.id)) return false;
    this.startedAt = own?.lastSeenAt ?? null;
    await own?.outlastPrunes();
    return true;
  }

  /** The other jobs. Throws if this one has been silent for so long that they may have gone ahead. */
  async others(): Promise<RecordedJob[]> {
    const confirmed = this.#lease && (await this.#unlessFull(this.#lease.confirm()));
    return confirmed ?? listJobs(this.#repository, this.#source);
  }

  /** Those of `jobs` that may need a pack or WAL which no manifest in `committed` names. */
  obstacles(jobs: readonly RecordedJob[], committed: ReadonlySet<string>): RecordedJob[] {
    return jobs.filter((job) => {
      // A prune that can see this one gives way to it.
      if (job.kind === 'prune') return job.state === 'live' && this.#lease === null;
      return job.state === 'live' || (this.mayBePaused(job) && job.commits.some((id) => !committed.has(id)));
    });
  }

  /** Whether it fell silent just before a request that nothing can stop: to commit a backup, or to delete one. */
  mayBePaused(job: RecordedJob): boolean {
    const silentMs = (this.startedAt?.getTime() ?? Date.now()) - job.lastSeenAt.getTime();
    return !job.hasStopped && silentMs < PAUSE_MS_MAX && (job.commits.length > 0 || intentsOf(job).length > 0);
  }

  /** Tells `pin` which backups are about to go, for as long as `remove` runs. */
  async intending(ids: readonly string[], remove: () => Promise<void>): Promise<void> {
    if (this.#lease) await this.#unlessFull(this.#lease.note(Buffer.from(ids.join('\n'))));
    await remove();
    await this.#lease?.withdrawNotes();
  }

  async release(): Promise<void> {
    this.#lease?.finish();
    await this.#lease?.end();
    this.#lease = null;
  }

  async #unlessFull<Result>(write: Promise<Result>): Promise<Result | null> {
    try {
      return await write;
    } catch (error) {
      if (!hasCode(error, 'DISK_FULL')) throw error;
      this.#job.warn('the repository is too full to record this prune, so a backup that is pinned meanwhile may go');
      await this.release();
      return null;
    }
  }
}

/** The names of a prune's notes, also after it was revoked. Each lists backups that it is about to delete. */
export function intentsOf({ kind, records }: RecordedJob): string[] {
  return kind === 'prune'
    ? records.map(({ name }) => name).filter((name) => name.includes('/note-', name.lastIndexOf('/')))
    : [];
}

function isLivePrune({ kind, state }: RecordedJob): boolean {
  return kind === 'prune' && state === 'live';
}
