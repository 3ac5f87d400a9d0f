import { formatTime, timestampOf } from '../../common/time.js';
import { byOrderTaken } from '../../repository/backup-order.js';
import { type BackupFault, CLOCK_SLACK_MS, objectFault } from './backup-faults.js';
import type { SourceScan } from './scan.js';

/** A reason not to rely on a plain restore, or on the newest backup. */
export interface RestoreFault {
  readonly kind: BackupFault['kind'];
  readonly message: string;
  /** What to do about it. */
  readonly hint: string;
}

const HINTS: Readonly<Record<BackupFault['kind'], string>> = {
  damage:
    'run `direct-backup push DIR`, which stores that data again; `direct-backup verify` shows how far the damage goes',
  offline:
    "run `direct-backup push DIR`, which stores that data again, and take the repository out of the bucket's lifecycle rule",
  'bad-pages':
    'the cluster itself is damaged: mend it from the last backup with no bad page, which prune keeps, and take a new one',
  'stale-standby': 'make that standby follow its primary, or back up the primary; then take a new backup',
  'future-date': "set the clocks of this host and the database's right, then take a new backup",
};

/** The faults of the backup that a plain restore takes, of the WAL that it replays, and of any newer one that it passes over. */
export function restoreFaults(
  { outlook, plan, backups, latest, unusable, damagedWal }: SourceScan,
  nowMs: number,
): RestoreFault[] {
  const faults: RestoreFault[] = [];
  const add = (id: string, { kind, message }: BackupFault): void =>
    void faults.push({ kind, message: `the backup ${id} ${message}`, hint: HINTS[kind] });
  const used = backups.find(({ id }) => id === outlook.backup);
  const isTakenFurther = (plan?.replay?.reachesUs ?? 0) > timestampOf(used?.summary.finishedAt ?? '');
  for (const backup of new Set([used, latest])) {
    for (const fault of backup?.faults ?? []) {
      // The archive, or another backup, may make up for it.
      if (fault.kind !== 'stale-standby' || (backup === used && !isTakenFurther)) add(backup?.id ?? '', fault);
    }
  }
  for (const lost of used ? unusable : [])
    if (!latest || byOrderTaken(lost, latest) > 0) add(lost.id, objectFault(lost.damage));

  const [spoiled] = damagedWal;
  if (spoiled) {
    faults.push({
      kind: 'damage',
      message: `verify has found damage in ${spoiled.name}, which a restore would have to replay`,
      hint: 'take a backup now, which needs none of that WAL',
    });
  }
  const isAhead = outlook.reaches !== null && Date.parse(outlook.reaches) > nowMs + CLOCK_SLACK_MS;
  if (isAhead && !faults.some(({ kind }) => kind === 'future-date')) {
    const message = `the last archived commit is dated in the future, ${formatTime(outlook.reaches)}`;
    faults.push({ kind: 'future-date', message, hint: HINTS['future-date'] });
  }
  return faults;
}
