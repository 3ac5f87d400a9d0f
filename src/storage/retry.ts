import { setTimeout as sleep } from 'node:timers/promises';
import { BackupError, toBackupError } from '../common/errors.js';
import type { ReadsInParts } from './rate-limit.js';
import type { CallOptions, ListOptions, Storage, StoredObject } from './storage.js';
import { wrapStorage } from './wrap.js';

/** How long each kind of command waits for a store. The others are changes to `default`. */
export const RETRY_POLICIES = {
  default: { retryBudgetMs: 5 * 60_000, retryDelayMs: 200, stallTimeoutMs: 30_000 },
  /** Another repository may answer in this one's place, or somebody is waiting for a report. */
  brief: { retryBudgetMs: 5000, stallTimeoutMs: 15_000 },
  /** PostgreSQL waits for wal-push and wal-fetch, also when it is asked to shut down. The next three change this. */
  wal: { retryBudgetMs: 10_000, stallTimeoutMs: 15_000 },
  /** An optional repository beside a required one gets a second and a third try, and no more. */
  walOptional: { retryBudgetMs: 200, retryDelayMs: 100 },
  /** A standby can stream from its primary instead, and asks again. */
  walStandby: { retryBudgetMs: 2000 },
  /** What is not fetched ahead, wal-fetch fetches itself. */
  walPrefetch: { retryBudgetMs: 1000 },
  /** Commits may be waiting for wal-stream, which never gives up but starts afresh. */
  walStream: { retryBudgetMs: 5000, retryDelayMs: 50, stallTimeoutMs: 5000 },
  /** Choosing which node of a cluster takes the backup. */
  election: { retryBudgetMs: 30_000 },
} as const satisfies Record<string, RetryPolicy>;

export interface RetryPolicy {
  /** How long a call is tried again after its first failure. */
  readonly retryBudgetMs?: number | undefined;
  /** The longest wait before the first retry. It doubles with each one. */
  readonly retryDelayMs?: number | undefined;
  /** How long a request may go without a byte moving in either direction. */
  readonly stallTimeoutMs?: number | undefined;
}

/** A store that has never answered is more likely a wrong address than an outage. */
const FIRST_CONTACT_BUDGET_MS = 2_000;
const DELAY_MAX_MS = 15_000;
const WARNING_INTERVAL_MS = 30_000;

/** Repeats calls that fail as `STORAGE_UNAVAILABLE`, until it is closed. */
export function retrier(policy: RetryPolicy, { hasAnswered, warn }: RetryContext): Retrier {
  const budgetMs = policy.retryBudgetMs ?? RETRY_POLICIES.default.retryBudgetMs;
  const firstDelayMs = policy.retryDelayMs ?? RETRY_POLICIES.default.retryDelayMs;
  const closing = new AbortController();
  let warnedAtMs = Number.NEGATIVE_INFINITY;

  async function retry<Result>(options: CallOptions | undefined, call: () => Promise<Result>): Promise<Result> {
    const startedAtMs = performance.now();
    let failedAtMs: number | undefined;
    for (let attempt = 1; ; attempt++) {
      try {
        options?.signal?.throwIfAborted();
        closing.signal.throwIfAborted();
        return await call();
      } catch (thrown) {
        const stop = closing.signal.aborted ? closing.signal : options?.signal;
        const error = toBackupError(thrown, stop);
        // The reason for an abort may itself be an outage, which another call of the same job has given up on.
        if (stop?.aborted || error.code !== 'STORAGE_UNAVAILABLE') throw error;
        const nowMs = performance.now();
        failedAtMs ??= nowMs;
        const answered = hasAnswered();
        const leftMs = answered
          ? failedAtMs + budgetMs - nowMs
          : startedAtMs + Math.min(budgetMs, FIRST_CONTACT_BUDGET_MS) - nowMs;
        if (leftMs <= 0) throw answered ? gaveUp(error, attempt, nowMs - startedAtMs) : error;
        if (answered && nowMs - warnedAtMs >= WARNING_INTERVAL_MS) {
          warnedAtMs = nowMs;
          warn(`${error.message}; trying again for up to ${Math.ceil(leftMs / 1000)} s`);
        }
        const ceilingMs = Math.min(firstDelayMs * 2 ** (attempt - 1), DELAY_MAX_MS);
        const signal = AbortSignal.any(options?.signal ? [options.signal, closing.signal] : [closing.signal]);
        // An abort ends the wait, and the next turn reports it.
        await sleep(Math.min((ceilingMs * (1 + Math.random())) / 2, leftMs), undefined, { signal }).catch(() => {});
      }
    }
  }

  return { retry, close: () => closing.abort() };
}

interface Retrier {
  retry<Result>(options: CallOptions | undefined, call: () => Promise<Result>): Promise<Result>;
  close(): void;
}

/** Makes a storage of a store whose calls are tried once. */
export function withRetry(store: PagedStore, policy: RetryPolicy, context: RetryContext): Storage & ReadsInParts {
  const { retry, close } = retrier(policy, context);
  return {
    // Its own `list` and `delete` are missing, and are supplied below.
    ...wrapStorage(store as PagedStore & Storage, (_method, options, call) => retry(options, call)),
    readBytesMax: Number.POSITIVE_INFINITY,
    getStart: (name, bytes, options) => retry(options, () => store.getStart(name, bytes, options)),
    async *list(prefix, options) {
      // No character of a name sorts after this one.
      const end = options?.folders && `${prefix}${options.folders[1]}/~`;
      let token: string | undefined;
      do {
        const page = await retry(options, () => store.listPage(prefix, token, options));
        for (const object of page.objects) {
          if (options?.signal?.aborted) throw toBackupError(null, options.signal);
          if (end !== undefined && object.name > end) return;
          yield object;
        }
        token = page.nextToken;
      } while (token !== undefined);
    },
    async delete(names, options) {
      for (let at = 0; at < names.length; at += store.deleteBatchNames) {
        const pending = new Set(names.slice(at, at + store.deleteBatchNames));
        await retry(options, () => store.deletePending(pending, options));
      }
    },
    close() {
      close();
      return store.close();
    },
  };
}

/** Lists and deletes in steps, so that a failure repeats one step and not the whole call. */
export interface PagedStore extends Omit<Storage, 'list' | 'delete'>, Pick<ReadsInParts, 'getStart'> {
  /** The most names that one `deletePending` takes. */
  readonly deleteBatchNames: number;
  /** Deletes these objects. If it fails, those that are known to be gone have left the set. */
  deletePending(pending: Set<string>, options?: CallOptions): Promise<void>;
  listPage(prefix: string, token: string | undefined, options?: ListOptions): Promise<ListPage>;
}

export interface ListPage {
  readonly objects: readonly StoredObject[];
  readonly nextToken: string | undefined;
}

interface RetryContext {
  hasAnswered(): boolean;
  warn(warning: string): void;
}

function gaveUp(error: BackupError, attempts: number, elapsedMs: number): BackupError {
  const message = `${error.message} (tried ${attempts} times in ${Math.ceil(elapsedMs / 1000)} s)`;
  return new BackupError(error.code, message, { hint: error.hint, cause: error.cause });
}
