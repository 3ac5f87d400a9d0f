import { newBackupId } from '../repository/manifest.js';

const ID_TIME = /^(\d{4})(\d\d)(\d\d)T(\d\d)(\d\d)(\d\d\.\d{3})Z-/;
/** An id has four digits for its year, and one with more would not be listed. */
const TIME_MS_MAX = Date.UTC(10_000, 0) - 1;

/**
 * The id of a backup that began at `startedAt`, which sorts after all of `earlier`. `latest`, the choice of a parent
 * and `prune` go by that order, and the clock of this host or of an earlier one may be wrong by days.
 */
export function backupIdAfter(earlier: readonly string[], startedAt: Date): string {
  const timeMs = earlier.reduce((latest, id) => Math.max(latest, timeMsOf(id) + 1), startedAt.getTime());
  return newBackupId(new Date(Math.min(timeMs, TIME_MS_MAX)));
}

function timeMsOf(id: string): number {
  const [, year, month, day, hour, minute, second] = ID_TIME.exec(id) ?? [];
  return Date.parse(`${year}-${month}-${day}T${hour}:${minute}:${second}Z`) || 0;
}
