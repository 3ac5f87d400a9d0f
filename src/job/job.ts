import { setMaxListeners } from 'node:events';
import { type Duration, parseShortDuration, readDuration } from '../common/duration.js';
import { BackupError, toBackupError } from '../common/errors.js';
import type { JobOptions, Progress } from '../common/progress.js';
import { NO_WAITS, type Waits } from '../common/waits.js';
import { type CapOptions, type Caps, capsOf } from '../throttle/caps.js';

const PROGRESS_INTERVAL_MS = 250;
const WARNINGS_MAX = 1000;
/** Beyond this, about 24.8 days, setTimeout fires at once. */
const TIMER_MS_MAX = 2 ** 31 - 1;
const TIMEOUT_HINT = 'give it a longer --timeout, or none';

interface Timing {
  /** By `performance.now()`. A second try passes that of the first. */
  readonly startedAtMs?: number;
  /** What to do once `timeout` has stopped the job. */
  readonly timeoutHint?: string;
}

export interface WaitsAround {
  before: Waits;
  during: Waits;
}

/** Runs one long call: whatever ends it, its clean-ups run and the caller gets a BackupError. */
export async function runJob<Result>(
  options: JobOptions & Restraint,
  body: (job: Job) => Promise<Result>,
  { startedAtMs = performance.now(), timeoutHint: hint = TIMEOUT_HINT }: Timing = {},
): Promise<Result> {
  const job = new Job(options, capsOf(options), startedAtMs);
  let cancelTimeout: (() => void) | undefined;
  try {
    if (options.timeout !== undefined) cancelTimeout = startTimeout(options.timeout, { startedAtMs, hint }, job.fail);
    job.enter('starting');
    const result = await body(job);
    if (!job.callbackFailure) return result;
    job.aftermath = 'the call had done its work before it could stop';
    throw job.callbackFailure;
  } catch (error) {
    const failure = toBackupError(error, job.signal);
    job.fail(failure);
    if (job.aftermath === undefined) throw failure;
    const { code, message, hint, cause = failure } = failure;
    throw new BackupError(code, message, { hint: `${hint}; ${job.aftermath}`, cause });
  } finally {
    cancelTimeout?.();
    await job.end();
  }
}

/** What the parts of a long call share: one signal, its warnings, its progress and its clean-ups. */
export class Job {
  readonly warnings: string[] = [];
  /** Bytes done so far, in memory that workers add to. */
  readonly bytesDone = new BigInt64Array(new SharedArrayBuffer(8));
  bytesTotal = 0;
  reachedTime: string | undefined;
  readonly caps: Caps;
  /** How long the job has yielded to PostgreSQL's clients. */
  secondsYielded = 0;
  /** Of PostgreSQL's clients for a CPU, and of everyone for the disks that those share with the job. */
  readonly waits: Record<'cpu' | 'disk', WaitsAround> = {
    cpu: { before: NO_WAITS, during: NO_WAITS },
    disk: { before: NO_WAITS, during: NO_WAITS },
  };
  /** What a failure from now on leaves for the user to do. It is added to the error's hint. */
  aftermath: string | undefined;
  /** What `onWarning` or `onProgress` threw first. */
  callbackFailure: BackupError | undefined;
  readonly #options: JobOptions;
  readonly #controller = new AbortController();
  readonly #cleanups: (() => unknown)[] = [];
  readonly #startedAtMs: number;
  #phase: Progress['phase'] = 'starting';

  constructor(options: JobOptions & Restraint, caps: Caps = capsOf(options), startedAtMs = performance.now()) {
    this.#startedAtMs = startedAtMs;
    this.caps = caps;
    this.#options = options;
    setMaxListeners(0, this.signal);
    if (options.signal) this.failWith(options.signal);
    if (options.onProgress) this.every(PROGRESS_INTERVAL_MS, () => this.#report());
  }

  /** Aborted by the caller, or by the first failure anywhere in the job. */
  get signal(): AbortSignal {
    return this.#controller.signal;
  }

  get seconds(): number {
    return Math.round(performance.now() - this.#startedAtMs) / 1000;
  }

  readonly warn = (warning: string): void => {
    if (this.warnings.length >= WARNINGS_MAX || this.warnings.includes(warning)) return;
    this.warnings.push(warning);
    this.#tellCaller(() => this.#options.onWarning?.(warning));
  };

  readonly fail = (error: unknown): void => this.#controller.abort(toBackupError(error));

  failWith(signal: AbortSignal): void {
    const stop = (): void => this.fail(toBackupError(signal.reason, signal));
    if (signal.aborted) stop();
    signal.addEventListener('abort', stop);
    this.defer(() => signal.removeEventListener('abort', stop));
  }

  advance(bytes: number): void {
    Atomics.add(this.bytesDone, 0, BigInt(bytes));
  }

  /** For a phase that counts other bytes. */
  restartProgress(bytesTotal: number): void {
    Atomics.store(this.bytesDone, 0, 0n);
    this.bytesTotal = bytesTotal;
  }

  enter(phase: Progress['phase']): void {
    this.signal.throwIfAborted();
    this.#phase = phase;
    this.#report();
    if (this.callbackFailure) throw this.callbackFailure;
  }

  /** Runs `check` until the job ends. If it throws, the job fails. */
  every(intervalMs: number, check: () => unknown): void {
    const timer = setInterval(() => Promise.resolve().then(check).catch(this.fail), intervalMs).unref();
    this.defer(() => clearInterval(timer));
  }

  /** Clean-ups run when the job ends, last first. */
  defer(cleanup: () => unknown): void {
    this.#cleanups.push(cleanup);
  }

  async end(): Promise<void> {
    for (const cleanup of this.#cleanups.splice(0).reverse()) {
      try {
        await cleanup();
      } catch (error) {
        this.warn(`could not clean up: ${toBackupError(error).message}`);
      }
    }
  }

  #report(): void {
    const bytesDone = Number(Atomics.load(this.bytesDone, 0));
    const bytesTotal = this.#phase === 'finishing' ? bytesDone : Math.max(this.bytesTotal, bytesDone);
    const reachedTime = this.#phase === 'replaying' && this.reachedTime;
    const progress = { phase: this.#phase, bytesDone, bytesTotal, ...(reachedTime && { reachedTime }) };
    this.#tellCaller(() => this.#options.onProgress?.(progress));
  }

  /** Warnings come from event handlers, retries and clean-ups, where an exception would be lost or blamed on a store. */
  #tellCaller(callback: () => void): void {
    try {
      callback();
    } catch (error) {
      this.callbackFailure ??= toBackupError(error);
      this.fail(this.callbackFailure);
    }
  }
}

/** How a job shares the host with the database. */
export interface Restraint extends CapOptions {
  /** `auto`, the default, yields the CPU and the disk to whoever else wants them. */
  readonly pace?: 'auto' | 'off' | undefined;
  /** Spread the work over this long, and yield less if it would be late. */
  readonly finishWithin?: Duration | undefined;
  /** Stop after this long. The call cleans up, then rejects with the code `TIMEOUT`. */
  readonly timeout?: Duration | undefined;
}

/** Calls `stop` once `timeout` has passed since `startedAtMs`, by `performance.now()`. Returns how to call that off. */
export function startTimeout(
  timeout: Duration,
  { startedAtMs, hint }: { readonly startedAtMs: number; readonly hint: string },
  stop: (error: BackupError) => void,
): () => void {
  const endsAtMs = startedAtMs + readDuration('timeout', timeout, parseShortDuration);
  let timer: NodeJS.Timeout | undefined;
  const check = (): void => {
    const leftMs = endsAtMs - performance.now();
    if (leftMs > 0) timer = setTimeout(check, Math.min(Math.ceil(leftMs), TIMER_MS_MAX));
    else stop(new BackupError('TIMEOUT', 'stopped by --timeout before it finished', { hint }));
  };
  check();
  return () => clearTimeout(timer);
}
