import { WalArchive } from '../../archive/archive.js';
import type { ArchivingCluster } from '../../archive/cluster.js';
import type { EncodedWal } from '../../archive/object.js';
import { type BackupError, toBackupError } from '../../common/errors.js';
import type { Job } from '../../job/job.js';
import { errorFields, failureOf, type Mirror, workingRepository } from '../../mirrors/mirror-set.js';
import type { SlowRepositories } from '../../mirrors/slow.js';
import { writeWithGrace } from '../../mirrors/write-all.js';
import type { Repository } from '../../repository/repository.js';

/** How archiving a file went in one repository. */
export type WalOutcome = { readonly url: string; readonly optional: boolean } & (
  | { readonly ok: true; readonly outcome: 'stored' | 'present' }
  | { readonly ok: false; readonly error: Pick<BackupError, 'code' | 'message' | 'hint'> }
);

/** Called before a repository's first file. */
type Preparation = (repository: Repository, archive: WalArchive) => Promise<void>;

/** The archives of one `wal-push`. One that fails is left out for the rest of the call. */
export class ArchiveWriters {
  readonly #job: Job;
  readonly #mirrors: readonly Mirror[];
  readonly #archiving: ArchivingCluster;
  readonly #slow: SlowRepositories;
  readonly #prepare: Preparation;
  readonly #archives = new Map<Mirror, WalArchive>();

  constructor(
    job: Job,
    mirrors: readonly Mirror[],
    archiving: ArchivingCluster,
    slow: SlowRepositories,
    prepare: Preparation,
  ) {
    this.#job = job;
    this.#mirrors = mirrors;
    this.#archiving = archiving;
    this.#slow = slow;
    this.#prepare = prepare;
  }

  /** Stores a file everywhere at once, and says how each fared. Its bytes may be reused afterwards. */
  async store(file: EncodedWal): Promise<WalOutcome[]> {
    const outcomes = await writeWithGrace(this.#job, this.#mirrors, this.#slow, async (mirror) => {
      // A write that is no longer waited for may still be reading its bytes.
      const own = mirror.optional ? { ...file, data: Buffer.from(file.data) } : file;
      return (this.#archives.get(mirror) ?? (await this.#open(mirror))).store(own);
    });
    return this.#mirrors.map((mirror, number) => {
      const { url, optional } = mirror;
      const outcome = outcomes[number];
      return outcome
        ? { url, optional, ok: true, outcome }
        : { url, optional, ok: false, error: errorFields(failureOf(mirror)) };
    });
  }

  /** The archives that count: the required ones, or if all are optional, those that work. Ask after a `store`. */
  get essential(): WalArchive[] {
    const hasRequired = this.#mirrors.some(({ optional }) => !optional);
    return [...this.#archives].flatMap(([{ optional, job }, archive]) =>
      (hasRequired ? optional : job.signal.aborted) ? [] : archive,
    );
  }

  /** Why a file is not archived: the failure of the first repository that it could not do without. */
  reasonFor(outcomes: readonly WalOutcome[]): BackupError {
    const failed = this.#mirrors.filter((_, number) => !outcomes[number]?.ok);
    return toBackupError(null, (failed.find(({ optional }) => !optional) ?? failed[0])?.job.signal);
  }

  async #open(mirror: Mirror): Promise<WalArchive> {
    const repository = workingRepository(mirror);
    const archive = new WalArchive(repository, this.#archiving.source, this.#archiving.cluster.version);
    await this.#prepare(repository, archive);
    this.#archives.set(mirror, archive);
    return archive;
  }
}

/** Whether PostgreSQL may recycle the file: every required repository has it, and at least one does. */
export function isArchived(outcomes: readonly WalOutcome[]): boolean {
  return outcomes.every(({ ok, optional }) => ok || optional) && outcomes.some(({ ok }) => ok);
}

export function countStored(outcomes: readonly WalOutcome[]): number {
  return outcomes.filter((one) => one.ok && one.outcome === 'stored').length;
}
