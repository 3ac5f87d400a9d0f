import { BackupError, toBackupError } from '../errors.js';
import type { Job } from '../pipeline/job.js';
import type { Repository } from '../repository/repository.js';
import type { Laggards } from './laggards.js';
import { WalArchive } from './wal-archive.js';
import type { ArchivingCluster } from './wal-command.js';
import type { EncodedWal } from './wal-object.js';
import { type WalRepository, workingRepository } from './wal-repositories.js';

/** How long an optional repository is waited for, once a file is safe without it. */
const GRACE_MS = { usual: 2000, laggard: 200 };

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
  readonly #all: readonly WalRepository[];
  readonly #archiving: ArchivingCluster;
  readonly #laggards: Laggards;
  readonly #prepare: Preparation;
  readonly #archives = new Map<WalRepository, WalArchive>();

  constructor(
    job: Job,
    all: readonly WalRepository[],
    archiving: ArchivingCluster,
    laggards: Laggards,
    prepare: Preparation,
  ) {
    this.#job = job;
    this.#all = all;
    this.#archiving = archiving;
    this.#laggards = laggards;
    this.#prepare = prepare;
  }

  /** Stores a file everywhere at once, and says how each fared. Its bytes may be reused afterwards. */
  async store(file: EncodedWal): Promise<WalOutcome[]> {
    const attempts = this.#all.map((one) => ({ one, outcome: this.#attempt(one, file) }));
    const required = attempts.filter(({ one }) => !one.optional).map(({ outcome }) => outcome);
    if (required.length > 0) await Promise.all(required);
    else await Promise.any(attempts.map(async ({ outcome }) => (await outcome).ok || Promise.reject())).catch(() => {});
    return Promise.all(attempts.map(({ one, outcome }) => (one.optional ? this.#withinGrace(one, outcome) : outcome)));
  }

  /** Why a file is not archived: the failure of the first repository that it could not do without. */
  reasonFor(outcomes: readonly WalOutcome[]): BackupError {
    const failed = this.#all.filter((_, number) => !outcomes[number]?.ok);
    return toBackupError(null, (failed.find(({ optional }) => !optional) ?? failed[0])?.job.signal);
  }

  async #attempt(one: WalRepository, file: EncodedWal): Promise<WalOutcome> {
    const { url, optional, job } = one;
    try {
      const repository = workingRepository(one);
      // A write that is no longer waited for may still be reading its bytes.
      const own = optional ? { ...file, data: Buffer.from(file.data) } : file;
      const archive = this.#archives.get(one) ?? (await this.#open(one, repository));
      return { url, optional, ok: true, outcome: await archive.store(own) };
    } catch (error) {
      job.fail(toBackupError(error, job.signal));
      return failureOf(one);
    }
  }

  async #open(one: WalRepository, repository: Repository): Promise<WalArchive> {
    const archive = new WalArchive(repository, this.#archiving.source, this.#archiving.cluster.version);
    await this.#prepare(repository, archive);
    this.#archives.set(one, archive);
    return archive;
  }

  async #withinGrace(one: WalRepository, attempt: Promise<WalOutcome>): Promise<WalOutcome> {
    const graceMs = this.#laggards.has(one.url) ? GRACE_MS.laggard : GRACE_MS.usual;
    let timer: NodeJS.Timeout | undefined;
    const timeout = new Promise<null>((resolve) => {
      timer = setTimeout(resolve, graceMs, null);
    });
    const outcome = await Promise.race([attempt, timeout]);
    clearTimeout(timer);
    if (outcome?.ok) await this.#laggards.delete(one.url);
    if (outcome) return outcome;
    const message = `it had not finished ${graceMs / 1000} s after the file was safe without it`;
    one.job.fail(new BackupError('STORAGE_UNAVAILABLE', message, { hint: 'check that store and the way to it' }));
    if (!this.#job.signal.aborted) await this.#laggards.add(one.url);
    return failureOf(one);
  }
}

/** Whether PostgreSQL may recycle the file: every required repository has it, and at least one does. */
export function isArchived(outcomes: readonly WalOutcome[]): boolean {
  return outcomes.every(({ ok, optional }) => ok || optional) && outcomes.some(({ ok }) => ok);
}

export function countStored(outcomes: readonly WalOutcome[]): number {
  return outcomes.filter((one) => one.ok && one.outcome === 'stored').length;
}

function failureOf({ url, optional, job }: WalRepository): WalOutcome {
  const { code, message, hint } = toBackupError(null, job.signal);
  return { url, optional, ok: false, error: { code, message, hint } };
}
