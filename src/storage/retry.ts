import { setTimeout as sleep } from 'node:timers/promises';
import { BackupError, toBackupError } from '../errors.js';
import type { ReadsInParts } from './capped-reads.js';
import type { CallOptions, Storage, StoredObject } from './storage.js';

/** A store that has never answered is more likely a wrong address than an outage. */
const FIRST_CONTACT_BUDGET_MS = 2_000;
const DELAY_MAX_MS = 15_000;
const WARNING_INTERVAL_MS = 30_000;

/** Repeats calls that fail as `STORAGE_UNAVAILABLE`, until it is closed. */
export function retrier(policy: RetryPolicy): Retrier {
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
        const answered = policy.hasAnswered();
        const leftMs = answered
          ? failedAtMs + policy.budgetMs - nowMs
          : startedAtMs + Math.min(policy.budgetMs, FIRST_CONTACT_BUDGET_MS) - nowMs;
        if (leftMs <= 0) throw answered ? gaveUp(error, attempt, nowMs - startedAtMs) : error;
        if (answered && nowMs - warnedAtMs >= WARNING_INTERVAL_MS) {
          warnedAtMs = nowMs;
          policy.warn(`${error.message}; trying again for up to ${Math.ceil(leftMs / 1000)} s`);
        }
        const ceilingMs = Math.min(policy.firstDelayMs * 2 ** (attempt - 1), DELAY_MAX_MS);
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
export function withRetry(store: PagedStore, policy: RetryPolicy): Storage & ReadsInParts {
  const { retry, close } = retrier(policy);
  return {
    url: store.url,
    prepare: (options) => retry(options, () => store.prepare(options)),
    put: (name, data, options) => retry(options, () => store.put(name, data, options)),
    get: (name, options) => retry(options, () => store.get(name, options)),
    readBytesMax: Number.POSITIVE_INFINITY,
    getStart: (name, bytes, options) => retry(options, () => store.getStart(name, bytes, options)),
    readInto: (name, offset, target, options) => retry(options, () => store.readInto(name, offset, target, options)),
    async *list(prefix, options) {
      let token: string | undefined;
      do {
        const page = await retry(options, () => store.listPage(prefix, token, options));
        for (const object of page.objects) {
          if (options?.signal?.aborted) throw toBackupError(null, options.signal);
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
    keepsDeleted: (options) => retry(options, async () => (await store.keepsDeleted?.(options)) ?? false),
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
  listPage(prefix: string, token: string | undefined, options?: CallOptions): Promise<ListPage>;
}

export interface ListPage {
  readonly objects: readonly StoredObject[];
  readonly nextToken: string | undefined;
}

export interface RetryPolicy {
  readonly budgetMs: number;
  readonly firstDelayMs: number;
  hasAnswered(): boolean;
  warn(warning: string): void;
}

function gaveUp(error: BackupError, attempts: number, elapsedMs: number): BackupError {
  const message = `${error.message} (tried ${attempts} times in ${Math.ceil(elapsedMs / 1000)} s)`;
  return new BackupError(error.code, message, { hint: error.hint, cause: error.cause });
}
