import { BackupError } from '../common/errors.js';

/** Of each object, so that their number alone is never limited. */
const FREE_BYTES = 16 * 1024;
const SHARED_BYTES_MAX = 2 ** 30;

/** Bounds what a job keeps in memory of many objects. Each can be a hundred bytes as stored, and megabytes once read. */
export class MemoryBudget {
  #sharedBytes = 0;

  /** Fails once the objects so far have taken too much. */
  take(object: string, bytes: number): void {
    this.#sharedBytes += Math.max(0, bytes - FREE_BYTES);
    if (this.#sharedBytes <= SHARED_BYTES_MAX) return;
    throw new BackupError('LIMIT_EXCEEDED', `${object} and others like it would take more than 1 GiB of memory`, {
      hint: 'find out who wrote them, and move those that you do not need out of the repository',
    });
  }
}
