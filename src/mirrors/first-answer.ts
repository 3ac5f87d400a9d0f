// The policy of restore: each read goes to the first mirror that answers it.

import { BackupError, toBackupError } from '../common/errors.js';
import { shellWord } from '../common/text.js';
import type { Job } from '../job/job.js';
import type { RepositoryInput } from '../repository/input.js';
import type { OpenedRepository, OpenOptions } from '../repository/open.js';
import type { Repository } from '../repository/repository.js';
import { RETRY_POLICIES } from '../storage/retry.js';
import { Failover, newHealth } from './failover.js';
import { errorFields, openMirrors } from './mirror-set.js';

/** The part that one repository had in a restore. */
export interface RepositoryUse {
  readonly url: string;
  /** How much of the backup came from it. */
  readonly bytesRestored: number;
  /** Why it was skipped or dropped; null if it answered to the end. */
  readonly error: Pick<BackupError, 'code' | 'message' | 'hint'> | null;
}

/** The repositories that a restore was given, numbered in that order. */
export class Repositories {
  readonly opened: readonly OpenedRepository[];
  readonly failover: Failover;
  /** Those that answered at the start. Only they are ever read. */
  answering: readonly number[] = [];
  /** Until then, one that fails takes its backups and its WAL out of the choice. */
  hasListed = false;
  readonly #job: Job;
  readonly #errors = new Map<number, BackupError>();

  /** Sends nothing. */
  static async open(
    job: Job,
    given: RepositoryInput | readonly RepositoryInput[] | undefined,
    options: OpenOptions,
  ): Promise<Repositories> {
    const inputs = [given ?? []].flat();
    const policy = { ...(inputs.length > 1 && RETRY_POLICIES.brief), caps: job.caps };
    const mirrors = await openMirrors(job, inputs, options, policy);
    return new Repositories(
      job,
      mirrors.map(({ opened }) => opened),
    );
  }

  /** For repositories that the caller has opened, and found to be there. */
  static answered(job: Job, opened: readonly OpenedRepository[]): Repositories {
    const repositories = new Repositories(job, opened);
    repositories.answering = [...opened.keys()];
    return repositories;
  }

  private constructor(job: Job, opened: readonly OpenedRepository[]) {
    this.#job = job;
    this.opened = opened;
    const health = newHealth(opened.map(({ repository }) => repository.storage.url));
    this.failover = new Failover(health, { warn: job.warn, signal: job.signal, failRepository: this.noteFailure });
  }

  /** Finds out which of them answer, and unlocks those. Fails if none does. */
  async contact(): Promise<void> {
    const { failover } = this;
    const contact = (number: number): Promise<void> =>
      this.at(number)
        .mustExist()
        .catch((thrown: unknown) => {
          // Without its marker nothing in it can be read, so this damage drops it too.
          const { code, message, hint } = toBackupError(thrown);
          if (failover.isSingle || code !== 'OBJECT_DAMAGED') throw thrown;
          throw new BackupError(code, message, { hint, cause: thrown });
        });
    this.answering = [...(await failover.each([...this.opened.keys()], contact, { waitsForLast: false })).keys()];
  }

  /** Those that the server is to fetch WAL from. It can do without one that is down, unless the rest may have missed WAL. */
  get forRecovery(): readonly OpenedRepository[] {
    const answering = this.opened.filter((_, number) => this.answering.includes(number));
    return answering.every(({ optional }) => optional) ? this.opened : answering;
  }

  /** Fails if one could not be listed, since it may have the very thing that is asked for. */
  requireAll(what: string): void {
    const [failed] = this.#errors;
    if (!failed) return;
    const [number, cause] = failed;
    const others = this.opened.filter((_, other) => !this.#errors.has(other));
    const naming = others.map(({ repository }) => `--repo ${shellWord(repository.storage.url)}`).join(' ');
    throw new BackupError(
      cause.code,
      `${what} is unknown while ${this.at(number).storage.url} is down: ${cause.message}`,
      {
        hint: `bring it back; or, to do without a newer backup and later WAL that only it may have, give just ${naming}`,
        cause,
      },
    );
  }

  at(number: number): Repository {
    return (this.opened[number] as OpenedRepository).repository;
  }

  /** What `read` gives in each repository that still answers. */
  each<Result>(read: (repository: Repository) => Promise<Result>): Promise<Map<number, Result>> {
    return this.failover.each(this.answering, (number) => read(this.at(number)));
  }

  readonly noteFailure = (number: number, error: BackupError): void => {
    this.#errors.set(number, error);
    const { url } = this.at(number).storage;
    this.#job.warn(
      this.hasListed
        ? `${url} is dropped for the rest of this restore: ${error.message}`
        : `${url} is skipped, so a newer backup or later WAL that only it has is not seen: ${error.message}`,
    );
  };

  describeUse(bytesRestored: readonly number[]): RepositoryUse[] {
    return this.failover.health.urls.map((url, number) => {
      const error = this.#errors.get(number);
      return { url, bytesRestored: bytesRestored[number] ?? 0, error: error ? errorFields(error) : null };
    });
  }
}
