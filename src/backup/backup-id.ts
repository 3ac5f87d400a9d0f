import { byOrderTaken, eraOf, timeMsOf } from '../repository/backup-order.js';
import { newBackupId } from '../repository/manifest.js';

/** How far an id may lie ahead of the clock, for the sake of sorting as text too. */
const AHEAD_MS_MAX = 7 * 24 * 3600_000;

/**
 * The id of a backup that began at `startedAt`, which comes after all of `earlier`. `latest`, the choice of a parent
 * and `prune` go by that order, and the clock of this host or of an earlier one may be wrong by years.
 */
export function backupIdAfter(earlier: readonly string[], startedAt: Date): string {
  const last = earlier.toSorted((a, b) => byOrderTaken({ id: a }, { id: b })).at(-1) ?? '';
  const timeMs = Math.max(timeMsOf(last) + 1, startedAt.getTime());
  const beginsEra = timeMs - startedAt.getTime() > AHEAD_MS_MAX;
  const era = eraOf(last) + Number(beginsEra);
  return newBackupId(beginsEra ? startedAt : new Date(timeMs)) + (era > 0 ? `-${era}` : '');
}
