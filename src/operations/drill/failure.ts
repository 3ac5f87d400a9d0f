import { BackupError } from '../../common/errors.js';
import type { ServerFailure } from '../../server/failure.js';
import { LARGER_DISK_HINT, type Purpose } from '../scratch/workspace.js';

export const DRILL: Purpose = { command: 'drill', unavailable };

/** The drill was held, and the backup did not pass. */
export class DrillFailure extends Error {}

export function unavailable(why: string, hint: string): BackupError {
  return new BackupError('DRILL_UNAVAILABLE', `cannot hold the drill: ${why}`, { hint });
}

/** What it means for the drill that one of PostgreSQL's programs failed. */
export function blame({ message, hint, isHostsFault, said }: ServerFailure): BackupError | DrillFailure {
  if (!isHostsFault) return new DrillFailure(message);
  return unavailable(message, /No space left|quota/.test(said) ? LARGER_DISK_HINT : hint);
}
