// What is known to be wrong with a backup, without reading its data.

import { formatAge, formatTime } from '../../common/time.js';
import { type DamageError, OfflineError } from '../../repository/format/damage.js';
import type { Manifest, Summary } from '../../repository/format/manifest.js';
import { type StoredPacks, unusablePacks } from '../../repository/stored-packs.js';

/** Hosts' clocks differ by this much without either being wrong. */
export const CLOCK_SLACK_MS = 300_000;

/** Something that makes a backup unfit to rely on. */
export interface BackupFault {
  readonly kind: 'damage' | 'offline' | 'bad-pages' | 'stale-standby' | 'future-date';
  /** Completes "the backup …". */
  readonly message: string;
}

/** Those of the packs that its manifest names. `marked` are the ids of the packs in which damage was found. */
export function packFaults(manifest: Manifest, stored: StoredPacks, marked: ReadonlySet<string>): BackupFault[] {
  const { damaged, offline } = unusablePacks(manifest, stored, marked);
  return [damaged, offline].flatMap(([first, ...others]) => (first ? objectFault(first, others.length) : []));
}

export function objectFault(error: DamageError, others = 0): BackupFault {
  const more = others > 0 ? `, like ${others} more` : '';
  return {
    kind: error instanceof OfflineError ? 'offline' : 'damage',
    message: `is not whole: ${error.message}${more}`,
  };
}

/** Those that its summary shows. */
export function notedFaults({ damagedPages, finishedAt, postgres }: Summary, nowMs: number): BackupFault[] {
  const faults: BackupFault[] = [];
  if (damagedPages > 0) {
    const pages =
      damagedPages === 1 ? '1 page that failed its checksum' : `${damagedPages} pages that failed their checksums`;
    faults.push({ kind: 'bad-pages', message: `holds ${pages} in the cluster` });
  }
  if (postgres?.isCutOff) {
    const age = formatAge(Math.max(0, Date.parse(finishedAt) - Date.parse(postgres.stopTime)) / 1000);
    faults.push({ kind: 'stale-standby', message: `is of a standby that followed nothing, whose data was ${age} old` });
  }
  const [ahead] = [finishedAt, postgres?.stopTime ?? ''].filter((time) => Date.parse(time) > nowMs + CLOCK_SLACK_MS);
  if (ahead) faults.push({ kind: 'future-date', message: `is dated in the future, ${formatTime(ahead)}` });
  return faults;
}
