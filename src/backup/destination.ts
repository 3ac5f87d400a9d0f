import { hasCode } from '../errors.js';
import { type Announcement, announce } from '../pipeline/announce.js';
import { commitBackup } from '../pipeline/commit.js';
import type { Job } from '../pipeline/job.js';
import type { OpenedRepository } from '../pipeline/open-repository.js';
import { atSavePoints } from '../pipeline/save-points.js';
import { packName } from '../repository/layout.js';
import type { Manifest } from '../repository/manifest.js';
import type { Pack } from '../repository/pack-writer.js';
import type { ListedBackup } from '../repository/repository.js';
import { Heritage, type HeritageOptions } from './incremental/heritage.js';
import { ProgressNotes } from './incremental/progress-notes.js';
import { PackLedger } from './pack-ledger.js';

export const CLEAN_UP_TIMEOUT_MS = 2000;
/** A full disk is often a slow one, and giving up on it would leave it full. */
const MAKE_ROOM_TIMEOUT_MS = 30_000;
/** After these, what was uploaded is in the way. */
const OUT_OF_SPACE = ['DISK_FULL', 'REPOSITORY_UNSUITABLE'];
const STORE_FAULTS = ['STORAGE_UNAVAILABLE', 'STORAGE_FAILED', 'STORAGE_DENIED', 'STORAGE_NOT_FOUND', 'JOB_REVOKED'];

/** One push's claim on one repository, from its announcement to its commit or to what its failure leaves. */
export class Destination {
  /** Fails when this repository does. */
  readonly job: Job;
  readonly opened: OpenedRepository;
  readonly source: string;
  readonly ledger = new PackLedger();
  readonly notes: ProgressNotes;
  /** The latest backup here, once `findHeritage` has looked. */
  newest: ListedBackup | undefined;
  readonly #announcement: Announcement;
  readonly #elsewhere: AbortSignal | null;
  #mayBeCommitted = false;
  #makingRoom = Promise.resolve();

  private constructor(
    job: Job,
    opened: OpenedRepository,
    source: string,
    announcement: Announcement,
    elsewhere: AbortSignal | null,
  ) {
    this.job = job;
    this.opened = opened;
    this.source = source;
    this.notes = new ProgressNotes(announcement);
    this.#announcement = announcement;
    this.#elsewhere = elsewhere;
    job.signal.addEventListener('abort', () => this.#makeRoom(this.ledger.addedNames(source)));
    job.defer(async () => {
      await this.#makingRoom;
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
    elsewhere: AbortSignal | null,
  ): Promise<Destination> {
    return new Destination(job, opened, source, await announce(job, opened.repository, source, 'push'), elsewhere);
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

  async findHeritage(
    options: Omit<HeritageOptions, 'repository' | 'sourceId' | 'backups' | 'others' | 'now'>,
  ): Promise<Heritage> {
    // A standby's backup may need older WAL than any that a running prune knows to keep.
    if (options.start?.role === 'standby') await this.#announcement.outlastPrunes();
    const { others, lastSeenAt } = this.#announcement;
    const { repository } = this.opened;
    const backups = await repository.listBackups(this.source);
    this.newest = backups.at(-1);
    return Heritage.find(this.job, {
      ...options,
      repository,
      sourceId: this.source,
      backups,
      others,
      now: lastSeenAt ?? new Date(),
    });
  }

  /** A write that was on its way when the disk filled can arrive after the rest was deleted, and then finds room. */
  onPackSettled({ kind, id }: Pack): void {
    this.#makeRoom([packName(kind, this.source, id)]);
  }

  async commit(manifest: Manifest): Promise<void> {
    await commitBackup(this.job, this.opened.repository, this.#announcement, manifest, () => {
      this.#mayBeCommitted = true;
    });
    this.#announcement.finish();
  }

  get #isOutOfSpace(): boolean {
    const { reason } = this.job.signal;
    return hasCode(reason, ...OUT_OF_SPACE) && reason !== this.#elsewhere?.reason;
  }

  // Other repositories may take hours more, and a database that shares the disk cannot wait for them.
  #makeRoom(names: readonly string[]): void {
    if (this.#isOutOfSpace) this.#makingRoom = this.#makingRoom.then(() => this.#discardIfUseless(names));
  }

  // Where they are not in the way, leftovers do no harm and a prune clears them, so they get only a moment.
  async #discardIfUseless(names: readonly string[]): Promise<void> {
    if (this.#mayBeCommitted || names.length === 0) return;
    if (this.notes.hasSaved && !this.#isOutOfSpace) return;
    if (!(await this.#announcement.withdrawNotes(this.#isOutOfSpace ? MAKE_ROOM_TIMEOUT_MS : undefined))) return;
    const signal = this.#isOutOfSpace ? undefined : AbortSignal.timeout(CLEAN_UP_TIMEOUT_MS);
    await this.opened.repository.storage.delete(names, { signal }).catch(() => {});
  }
}
