import { timestampOf } from '../common/time.js';
import type { Tablespace } from '../postgres/cluster-info.js';
import { highestLimits, type Limits } from '../postgres/config/limits.js';
import { CONTROL_TIME_RESOLUTION_MS } from '../postgres/control-file.js';
import { parseLsn } from '../postgres/wal/lsn.js';
import type { PathRecord, WalPath } from './wal-path.js';

/** A CREATE TABLESPACE that replay applies. */
export interface CreatedTablespace extends Tablespace {
  readonly lsn: bigint;
}

/** What replay up to a record does that has to be known beforehand. */
export interface Replayed {
  /** The time of its last commit, or of the backup's end if none follows that. */
  readonly lastCommitUs: number;
  readonly tablespaces: readonly CreatedTablespace[];
  /** The highest that any of its WAL was written with. */
  readonly limits: Limits;
  /** False if some segments were stored without theirs. */
  readonly knowsLimits: boolean;
}

export async function scanReplay(walPath: WalPath, end: PathRecord): Promise<Replayed> {
  const { version, stopTime } = walPath.backup;
  const { checkpointAt } = walPath.carried.control;
  const [startLsn, stopLsn] = [parseLsn(walPath.backup.startLsn), parseLsn(walPath.backup.stopLsn)];
  const isReplayed = (lsn: bigint): boolean => lsn >= startLsn && lsn <= end.record.lsn;
  const backupEndIndex = (await walPath.backupEnd()).index;
  const tablespaces: CreatedTablespace[] = [];
  let { limits } = walPath.carried.control;
  let knowsLimits = true;
  // A standby's backup need not hold all that it had replayed, so only its WAL tells what time it has.
  const { isOfStandby } = walPath;
  const checkpointUs = checkpointAt.getTime() * 1000;
  let lastCommitUs = Math.min(
    timestampOf(stopTime),
    isOfStandby ? checkpointUs + CONTROL_TIME_RESOLUTION_MS * 1000 : Infinity,
  );
  for (let index = 0; index <= end.index; index++) {
    const digest = await walPath.digest(index);
    for (const { oid, location, lsn } of digest.newTablespaces)
      if (isReplayed(parseLsn(lsn))) tablespaces.push({ oid, location, lsn: parseLsn(lsn) });
    knowsLimits &&= digest.seam !== undefined;
    // A digest also covers what lies before the backup's start or end, or after the last record.
    if (index !== backupEndIndex && index !== end.index && !(index === 0 && digest.limits)) {
      limits = highestLimits(limits, digest.limits);
      if (index > backupEndIndex || isOfStandby) lastCommitUs = digest.lastCommitUs ?? lastCommitUs;
      continue;
    }
    let latestUs = 0;
    for (const record of (await walPath.records(index)).forwards()) {
      const event = record.event(version);
      if (!event || !isReplayed(record.lsn)) continue;
      if (event.kind === 'parameters') limits = highestLimits(limits, event.limits);
      if (event.kind === 'transaction-end' && (record.lsn >= stopLsn || isOfStandby))
        latestUs = Math.max(latestUs, event.timeUs);
    }
    lastCommitUs = latestUs || lastCommitUs;
  }
  if (isOfStandby) lastCommitUs = Math.max(lastCommitUs, checkpointUs);
  return { lastCommitUs, tablespaces, limits, knowsLimits };
}
