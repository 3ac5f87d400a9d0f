import { setTimeout as sleep } from 'node:timers/promises';
import { BackupError, hasCode, toBackupError } from '../common/errors.js';
import { DamageError } from '../repository/format/damage.js';
import type { PackStorage } from '../repository/packs/frame-fetcher.js';
import { RETRY_POLICIES } from '../storage/retry.js';

/** The last one left is given as long as a single repository. */
const LAST_RETRY_BUDGET_MS = RETRY_POLICIES.default.retryBudgetMs;
const RETRY_DELAY_MS = 1000;
/** For each repository, so that a lost folder of packs leaves room for other warnings. */
const DAMAGE_WARNINGS_MAX = 10;

/** What all the threads of a job know of its repositories. The arrays are shared memory. */
export interface MirrorHealth {
  readonly urls: readonly string[];
  readonly dropped: Int32Array;
  readonly damageCounts: Int32Array;
}

interface Reports {
  warn(warning: string): void;
  failRepository(repository: number, error: BackupError): void;
  readonly signal?: AbortSignal;
}

type Attempt<Result> = (repository: number) => Promise<Result>;

export function newHealth(urls: readonly string[]): MirrorHealth {
  const counters = (): Int32Array => new Int32Array(new SharedArrayBuffer(Int32Array.BYTES_PER_ELEMENT * urls.length));
  return { urls, dropped: counters(), damageCounts: counters() };
}

/**
 * Reads from whichever repository answers. They go by their numbers, in the order given. Damage counts only against
 * the read that met it. Any other failure drops the repository, which is then asked only for what no other can give.
 */
export class Failover {
  readonly health: MirrorHealth;
  readonly #reports: Reports;
  readonly #reported = new Set<string>();

  constructor(health: MirrorHealth, reports: Reports) {
    this.health = health;
    this.#reports = reports;
  }

  get isSingle(): boolean {
    return this.health.urls.length === 1;
  }

  readonly isLive = (repository: number): boolean => Atomics.load(this.health.dropped, repository) === 0;

  /** The result from the first of `holders` that gives one. */
  async first<Result>(holders: readonly number[], attempt: Attempt<Result>): Promise<Result> {
    const failures = new Map<number, BackupError>();
    for (const repository of [...holders.filter(this.isLive), ...holders.filter((one) => !this.isLive(one))]) {
      try {
        return await this.#retryIfLast(repository, holders, () => attempt(repository));
      } catch (error) {
        failures.set(repository, this.note(repository, error));
      }
    }
    throw this.explain(failures);
  }

  /** The results of all the `holders` that give one. It fails if none does. */
  async each<Result>(
    holders: readonly number[],
    attempt: Attempt<Result>,
    { waitsForLast = true } = {},
  ): Promise<Map<number, Result>> {
    const failures = new Map<number, BackupError>();
    const results = await Promise.all(
      (holders.some(this.isLive) ? holders.filter(this.isLive) : holders).map(async (repository) => {
        const call = (): Promise<Result> => attempt(repository);
        try {
          return [[repository, await (waitsForLast ? this.#retryIfLast(repository, holders, call) : call())] as const];
        } catch (error) {
          failures.set(repository, this.note(repository, error));
          return [];
        }
      }),
    );
    if (failures.size === results.length) throw this.explain(failures);
    return new Map(results.flat());
  }

  /** `storage` for one pass over it. Once the repository is dropped, reads that were still queued fail at once. */
  guard(repository: number, holders: readonly number[], storage: PackStorage): PackStorage {
    if (this.isSingle) return storage;
    const wasLive = this.isLive(repository);
    return {
      key: storage.key,
      readInto: async (...args) => {
        if (wasLive && !this.isLive(repository) && holders.some(this.isLive)) {
          throw new BackupError('STORAGE_UNAVAILABLE', 'it stopped answering', {
            hint: 'check it, and run this again',
          });
        }
        try {
          await this.#retryIfLast(repository, holders, () => storage.readInto(...args));
        } catch (error) {
          throw hasCode(error, 'STORAGE_UNAVAILABLE') ? this.note(repository, error) : error;
        }
      },
    };
  }

  /** Takes in a repository's failure, and gives it back. One that no other repository could make up for is thrown. */
  note(repository: number, thrown: unknown): BackupError {
    const error = toBackupError(thrown);
    // A mistake in the command, such as a wrong key, is better mended than worked around.
    const isOurs = hasCode(error, 'INTERNAL', 'USAGE', 'ABORTED', 'TIMEOUT') || error.code.startsWith('KEY_');
    if (this.isSingle || isOurs || this.#reports.signal?.aborted) throw thrown;
    if (error instanceof DamageError) this.#reportDamage(repository, error);
    else this.drop(repository, error);
    return error;
  }

  drop(repository: number, error: BackupError): void {
    if (Atomics.exchange(this.health.dropped, repository, 1) === 0) this.#reports.failRepository(repository, error);
  }

  /** One error for the failures of all that were tried. It is damage only if all of them are. */
  explain(failures: ReadonlyMap<number, BackupError>): BackupError {
    const inOrder = [...failures].sort(([a], [b]) => a - b);
    const errors = inOrder.map(([, error]) => error);
    const outage = errors.find((error) => !(error instanceof DamageError));
    if (!outage || errors.length === 1) return errors[0] as BackupError;
    const reasons = inOrder.map(([repository, { message }]) => `${this.health.urls[repository]} (${message})`);
    return new BackupError(outage.code, `no repository can be read: ${reasons.join('; ')}`, {
      hint: outage.hint,
      cause: outage,
    });
  }

  #reportDamage(repository: number, { object, message }: DamageError): void {
    const { urls, damageCounts } = this.health;
    const subject = `${repository} ${object}`;
    if (this.#reported.has(subject) || Atomics.load(damageCounts, repository) > DAMAGE_WARNINGS_MAX) return;
    this.#reported.add(subject);
    this.#reports.warn(
      Atomics.add(damageCounts, repository, 1) < DAMAGE_WARNINGS_MAX
        ? `in ${urls[repository]}, ${message}`
        : `${urls[repository]} has more damage, which \`direct-backup verify\` lists`,
    );
  }

  async #retryIfLast<Result>(
    repository: number,
    holders: readonly number[],
    call: () => Promise<Result>,
  ): Promise<Result> {
    if (this.isSingle) return call();
    const { warn, signal } = this.#reports;
    const untilMs = performance.now() + LAST_RETRY_BUDGET_MS;
    for (;;) {
      try {
        return await call();
      } catch (error) {
        const isLast = holders.length === 1 || holders.every((one) => this.isLive(one) === (one === repository));
        if (!isLast || !hasCode(error, 'STORAGE_UNAVAILABLE') || performance.now() > untilMs) throw error;
        warn(`no other repository can stand in for ${this.health.urls[repository]}, so it is tried for five minutes`);
        await sleep(RETRY_DELAY_MS, undefined, { signal });
      }
    }
  }
}
