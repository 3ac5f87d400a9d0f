import type { Tablespace } from '../postgres/cluster-info.js';
import { CONTROL_TIME_RESOLUTION_MS } from '../postgres/control-file.js';
import { highestLimits, type Limits } from '../postgres/limits.js';
import { parseLsn } from '../postgres/lsn.js';
import { momentOf } from '../wal/moments.js';
import type { Place, Way } from './way.js';

/** A CREATE TABLESPACE that replay applies. */
export interface CreatedTablespace extends Tablespace {
  readonly lsn: bigint;
}

/** What replay up to a place does that has to be known beforehand. */
export interface Replayed {
  /** The time of its last commit, or of the backup's end if none follows that. */
  readonly lastCommitUs: number;
  readonly tablespaces: readonly CreatedTablespace[];
  /** The highest that any of its WAL was written with. */
  readonly limits: Limits;
  /** False if some segments were stored without theirs. */
  readonly knowsLimits: boolean;
}

export async function surveyReplay(way: Way, end: Place): Promise<Replayed> {
  const { version, stopTime } = way.backup;
  const { checkpointAt } = way.carried.control;
  const [startLsn, stopLsn] = [parseLsn(way.backup.startLsn), parseLsn(way.backup.stopLsn)];
  const isReplayed = (lsn: bigint): boolean => lsn >= startLsn && lsn <= end.record.lsn;
  const backupEndLeg = (await way.backupEnd()).leg;
  const tablespaces: CreatedTablespace[] = [];
  let { limits } = way.carried.control;
  let knowsLimits = true;
  // A standby's backup need not hold all that it had replayed, so only its WAL tells what time it has.
  const { isOfStandby } = way;
  const checkpointUs = checkpointAt.getTime() * 1000;
  let lastCommitUs = Math.min(
    momentOf(stopTime),
    isOfStandby ? checkpointUs + CONTROL_TIME_RESOLUTION_MS * 1000 : Infinity,
  );
  for (let leg = 0; leg <= end.leg; leg++) {
    const summary = await way.summary(leg);
    for (const { oid, location, lsn } of summary.newTablespaces)
      if (isReplayed(parseLsn(lsn))) tablespaces.push({ oid, location, lsn: parseLsn(lsn) });
    knowsLimits &&= summary.seam !== undefined;
    // A summary also covers what lies before the backup's start or end, or after the last record.
    if (leg !== backupEndLeg && leg !== end.leg && !(leg === 0 && summary.limits)) {
      limits = highestLimits(limits, summary.limits);
      if (leg > backupEndLeg || isOfStandby) lastCommitUs = summary.lastCommitUs ?? lastCommitUs;
      continue;
    }
    let latestUs = 0;
    for (const record of (await way.records(leg)).forwards()) {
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
