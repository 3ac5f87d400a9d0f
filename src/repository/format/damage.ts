import { BackupError, hasCode } from '../../common/errors.js';
import { OFFLINE_HINT, OfflineReadError } from '../../storage/objects.js';

const VERIFY_HINT = 'run `direct-backup verify` to see which backups are affected, use another, and take a new backup';

/** A stored object is missing, or does not hold what it should. */
export class DamageError extends BackupError {
  readonly object: string;
  readonly why: string;

  /** A `why` that starts with `it is missing` or `it is in` is not reported as damage. */
  constructor(object: string, why: string, cause?: unknown, hint = VERIFY_HINT) {
    const state = /^it is (missing|in )/.test(why) ? why.slice('it '.length) : `is damaged: ${why}`;
    super('OBJECT_DAMAGED', `the stored object ${object} ${state}`, { hint, cause });
    this.object = object;
    this.why = why;
  }
}

/** An object that a backup needs lies in an archive storage class. It is sound, so it is never marked as damaged. */
export class OfflineError extends DamageError {
  constructor(object: string, archiveClass: string | undefined) {
    const where = archiveClass ? `the archive storage class ${archiveClass}` : 'an archive storage class';
    super(object, `it is in ${where}, and cannot be read now`, undefined, OFFLINE_HINT);
  }
}

/** Awaits a read of an object that must exist: its absence is damage, while an outage stays an outage. */
export async function mustExist<T>(object: string, read: Promise<T>): Promise<T> {
  try {
    return await read;
  } catch (error) {
    if (error instanceof OfflineReadError) throw new OfflineError(object, error.archiveClass);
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

/** For sound bytes that a later release wrote. This is never damage, which jobs would mark, heal or advise deleting. */
export function newerFormat(subject: string, feature: string): BackupError {
  return new BackupError('FORMAT_UNSUPPORTED', `${subject} uses ${feature}, which this release cannot read`, {
    hint: 'upgrade direct-backup',
  });
}
