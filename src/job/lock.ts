import { type FileHandle, open } from 'node:fs/promises';
import { setTimeout as sleep } from 'node:timers/promises';
import { type Duration, parseWait, readDuration } from '../common/duration.js';
import { BackupError, fileError, hasCode } from '../common/errors.js';
import { encodePath } from '../common/paths.js';
import { tryLock } from '../linux/file-lock.js';
import { describeHolder, isHeldForUs, JOB_LOCK_FLAGS } from '../linux/lock-holder.js';
import type { Job } from './job.js';

const DEFAULT_WAIT = '6h';
const POLL_INTERVAL_MS = 100;

/** What a job does when another is at work on its directory. */
export interface LockOptions {
  /** How long to wait for another push or restore of `dir` before failing with `LOCKED`. 6 hours by default; 0 is allowed. */
  readonly lockWait?: Duration | undefined;
}

/**
 * One job at a time on a directory, by an flock on the directory itself. That needs no file, holds between users and
 * through links and bind mounts, and dies with its holder. Node opens with O_CLOEXEC, so no child keeps it alive.
 */
export class JobLock {
  secondsWaited = 0;
  readonly waitMs: number;
  readonly #dir: string;
  #handle: FileHandle | undefined;
  #isSettled = false;

  constructor({ dir, lockWait = DEFAULT_WAIT }: LockOptions & { readonly dir: string }) {
    this.#dir = dir;
    this.waitMs = readDuration('lockWait', lockWait, parseWait);
  }

  /** Waits for this job's turn, unless it has it already. A directory that is not there is left to the job's own checks. */
  async take(job: Job): Promise<void> {
    const startedAtMs = performance.now();
    let isWaiting = false;
    while (!this.#isSettled) {
      // Opened afresh each time: the directory may be replaced during a long wait.
      const handle = await this.#open();
      if (!handle) break;
      try {
        if (this.#tryLock(job, handle)) break;
        const isOverdue = performance.now() - startedAtMs >= this.waitMs;
        if (!isWaiting || isOverdue) {
          const directory = await handle.stat({ bigint: true });
          this.#isSettled = isHeldForUs(directory);
          if (this.#isSettled) break;
          const holder = describeHolder(directory);
          // It may have ended while it was being looked up.
          if (this.#tryLock(job, handle)) break;
          if (isOverdue) throw this.#refusal(holder);
          job.warn(`waiting for ${holder} to finish with ${this.#dir}`);
          isWaiting = true;
        }
      } finally {
        if (handle !== this.#handle) await handle.close();
      }
      await sleep(POLL_INTERVAL_MS, undefined, { signal: job.signal });
    }
    if (isWaiting) this.secondsWaited += Math.round(performance.now() - startedAtMs) / 1000;
  }

  /** How long `job` has run, without the wait for its turn. */
  secondsAtWork(job: Job): number {
    return Math.round((job.seconds - this.secondsWaited) * 1000) / 1000;
  }

  async release(): Promise<void> {
    await this.#handle?.close();
  }

  async #open(): Promise<FileHandle | null> {
    try {
      return await open(encodePath(this.#dir), JOB_LOCK_FLAGS);
    } catch (error) {
      if (hasCode(error, 'ENOENT', 'ENOTDIR', 'EACCES', 'ELOOP', 'ENAMETOOLONG')) return null;
      throw fileError(error, `lock ${this.#dir}`);
    }
  }

  /** False if someone else has it. */
  #tryLock(job: Job, handle: FileHandle): boolean {
    const attempt = tryLock(handle.fd);
    if (attempt === 'held') return false;
    this.#isSettled = true;
    if (attempt === 'taken') this.#handle = handle;
    // The lock only spares the host. Pushes are safe beside each other, and a restore has its markers.
    else {
      const reason = attempt.refusal;
      job.warn(`the file system cannot lock ${this.#dir} (${reason}), so other jobs on it will not wait for this one`);
    }
    return true;
  }

  #refusal(holder: string): BackupError {
    return new BackupError('LOCKED', `${this.#dir} is ${this.waitMs > 0 ? 'still ' : ''}in use by ${holder}`, {
      hint: 'let that finish or stop it, or give a longer --lock-wait',
    });
  }
}
