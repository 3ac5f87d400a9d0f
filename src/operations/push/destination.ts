import { hasCode } from '../../common/errors.js';
import type { Job } from '../../job/job.js';
import { formatLsn } from '../../postgres/wal/lsn.js';
import { packName } from '../../repository/format/layout.js';
import type { Manifest } from '../../repository/format/manifest.js';
import { commitBackup, type Lease, takeLease } from '../../repository/leases/lease.js';
import type { OpenedRepository } from '../../repository/open.js';
import type { Pack } from '../../repository/packs/pack-writer.js';
import type { ListedBackup } from '../../repository/repository.js';
import { ProgressNotes } from './incremental/resume.js';
import { Reuse, type ReuseOptions } from './incremental/reuse.js';
import { PackLedger } from './pack-ledger.js';
import { atSavePoints } from './worker/save-points.js';

export const CLEAN_UP_TIMEOUT_MS = 2000;
/** A full disk is often a slow one, and giving up on it would leave it full. */
const FREE_SPACE_TIMEOUT_MS = 30_000;
/** After these, what was uploaded is in the way. */
const OUT_OF_SPACE = ['DISK_FULL', 'REPOSITORY_UNSUITABLE'];
const STORE_FAULTS = ['STORAGE_UNAVAILABLE', 'STORAGE_FAILED', 'STORAGE_DENIED', 'STORAGE_NOT_FOUND', 'JOB_REVOKED'];

/** One push's work in one repository, from its lease to its commit or to what its failure leaves. */
export class Destination {
  /** Fails when this repository does. */
  readonly job: Job;
  readonly opened: OpenedRepository;
  readonly source: string;
  readonly ledger = new PackLedger();
  readonly notes: ProgressNotes;
  /** The latest backup here, once `findReusable` has looked. */
  newest: ListedBackup | undefined;
  readonly #lease: Lease;
  readonly #elsewhere: AbortSignal | null;
  #mayBeCommitted = false;
  #freeingSpace = Promise.resolve();

  private constructor(job: Job, opened: OpenedRepository, source: string, lease: Lease, elsewhere: AbortSignal | null) {
    this.job = job;
    this.opened = opened;
    this.source = source;
    this.notes = new ProgressNotes(lease);
    this.#lease = lease;
    this.#elsewhere = elsewhere;
    job.signal.addEventListener('abort', () => this.#freeSpace(this.ledger.addedNames(source)));
    job.defer(async () => {
      await this.#freeingSpace;
      await this.#discardIfUseless(this.ledger.addedNames(source));
    });
    job.defer(atSavePoints(() => this.#mayBeCommitted || job.signal.aborted || this.notes.save().catch(job.fail)));
  }

  /**
   * From here on, no prune takes away what this push may build on. If `elsewhere` fails the push for lack of space,
   * that is on another disk, where deleting the uploads would not help.
   */
  static async open(
    job: Job,
    opened: OpenedRepository,
    source: string,
    { elsewhere, walFromLsn }: { readonly elsewhere: AbortSignal | null; readonly walFromLsn: bigint | null },
  ): Promise<Destination> {
    const about = { walFromLsn: walFromLsn === null ? null : formatLsn(walFromLsn) };
    return new Destination(
      job,
      opened,
      source,
      await takeLease(job, opened.repository, source, 'push', about),
      elsewhere,
    );
  }

  /** Whether the push has stopped short with work that another could go on from, and the store still works. */
  get isWorthSaving(): boolean {
    return (
      !this.#mayBeCommitted &&
      this.notes.hasAny &&
      !this.#isOutOfSpace &&
      !hasCode(this.job.signal.reason, ...STORE_FAULTS)
    );
  }

  async findReusable(
    options: Omit<ReuseOptions, 'repository' | 'sourceId' | 'backups' | 'others' | 'now' | 'mayResume'>,
  ): Promise<Reuse> {
    // A standby's backup may need older WAL than any that a running prune knows to keep.
    if (options.start?.role === 'standby') await this.#lease.outlastPrunes();
    const { others, lastSeenAt } = this.#lease;
    const { repository } = this.opened;
    const backups = await repository.listBackups(this.source);
    this.newest = backups.at(-1);
    return Reuse.find(this.job, {
      ...options,
      repository,
      sourceId: this.source,
      backups,
      others,
      mayResume: () => this.#lease.mayResume(),
      now: lastSeenAt ?? new Date(),
    });
  }

  /** A write that was on its way when the disk filled can arrive after the rest was deleted, and then fits. */
  onPackSettled({ kind, id }: Pack): void {
    this.#freeSpace([packName(kind, this.source, id)]);
  }

  async commit(manifest: Manifest): Promise<void> {
    await commitBackup(this.job, this.opened.repository, this.#lease, manifest, () => {
      this.#mayBeCommitted = true;
    });
    this.#lease.finish();
  }

  get #isOutOfSpace(): boolean {
    const { reason } = this.job.signal;
    return hasCode(reason, ...OUT_OF_SPACE) && reason !== this.#elsewhere?.reason;
  }

  // Other repositories may take hours more, and a database that shares the disk cannot wait for them.
  #freeSpace(names: readonly string[]): void {
    if (this.#isOutOfSpace) this.#freeingSpace = this.#freeingSpace.then(() => this.#discardIfUseless(names));
  }

  // Where they are not in the way, leftovers do no harm and a prune clears them, so they get only a moment.
  async #discardIfUseless(names: readonly string[]): Promise<void> {
    if (this.#mayBeCommitted || names.length === 0) return;
    if (this.notes.hasSaved && !this.#isOutOfSpace) return;
    if (!(await this.#lease.withdrawNotes(this.#isOutOfSpace ? FREE_SPACE_TIMEOUT_MS : undefined))) return;
    const signal = this.#isOutOfSpace ? undefined : AbortSignal.timeout(CLEAN_UP_TIMEOUT_MS);
    await this.opened.repository.storage.delete(names, { signal }).catch(() => {});
  }
}
