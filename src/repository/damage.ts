import { BackupError, hasCode } from '../errors.js';

const VERIFY_HINT = 'run `direct-backup verify` to see which backups are affected, use another, and take a new backup';

/** A stored object is missing, or does not hold what it should. */
export class DamageError extends BackupError {
  readonly object: string;
  readonly why: string;

  /** A `why` that starts with `it is missing` is reported as an absence. */
  constructor(object: string, why: string, cause?: unknown, hint = VERIFY_HINT) {
    const state = why.startsWith('it is missing') ? why.slice('it '.length) : `is damaged: ${why}`;
    super('OBJECT_DAMAGED', `the stored object ${object} ${state}`, { hint, cause });
    this.object = object;
    this.why = why;
  }
}

/** Awaits a read of an object that must exist: its absence is damage, while an outage stays an outage. */
export async function mustExist<T>(object: string, read: Promise<T>): Promise<T> {
  try {
    return await read;
  } catch (error) {
    if (hasCode(error, 'OBJECT_NOT_FOUND')) throw new DamageError(object, 'it is missing', error);
    if (hasCode(error, 'OBJECT_DAMAGED')) throw new DamageError(object, 'it has the wrong size', error);
    throw error;
  }
}

/** For a `catch` that takes damage as a finding, and nothing else. */
export function onlyDamage(error: unknown): DamageError {
  if (error instanceof DamageError) return error;
  throw error;
}

/** Whether an object was simply not there, as a manifest is when it was pruned after the listing. */
export function isMissing(error: unknown): boolean {
  return error instanceof DamageError && hasCode(error.cause, 'OBJECT_NOT_FOUND');
}
