import type { SegmentDigest } from '../../postgres/wal/digest.js';
import { parseLsn } from '../../postgres/wal/lsn.js';
import { endsSubtransaction } from '../../postgres/wal/record.js';
import type { Target } from '../target.js';
import type { PathRecord, WalPath } from '../wal-path.js';
import { lastHarmlessRecord } from './before-transaction.js';
import { isSpelledAs } from './point-names.js';

/** How many segments are read for a subtransaction, on either side of the first in which a later transaction ends. */
export const PARENT_SEGMENTS_MAX = 16;

/** The last record to replay. */
export interface Stop extends PathRecord {
  /** The time that it stands for, if that is not the time of the last commit. */
  readonly timeUs?: number;
}

export type RestorePoint = SegmentDigest['restorePoints'][number];

/** Where on a path a target other than a time lies; null if it is not there. It may be inside the backup. */
export async function findStop(walPath: WalPath, target: Exclude<Target, { kind: 'time' }>): Promise<Stop | null> {
  switch (target.kind) {
    case 'end':
      return walPath.last();
    case 'backup-end':
      return walPath.backupEnd();
    case 'lsn':
      return walPath.recordFrom(target.lsn);
    case 'name':
      return stopAtName(walPath, target.value);
    case 'xid':
      return transactionEnd(walPath, target.xid);
    case 'before-xid': {
      const end = await transactionEnd(walPath, target.xid);
      return end && lastHarmlessRecord(walPath, end);
    }
  }
}

/** Those that replay meets, in order. */
export async function restorePointsOn(walPath: WalPath): Promise<RestorePoint[]> {
  const points: RestorePoint[] = [];
  for (const index of walPath.segments.keys())
    for (const point of (await walPath.digest(index)).restorePoints) points.push(point);
  return points.filter(({ lsn }) => parseLsn(lsn) >= parseLsn(walPath.backup.startLsn));
}

async function stopAtName(walPath: WalPath, name: string): Promise<Stop | null> {
  const points = await restorePointsOn(walPath);
  const point = points.find((one) => one.name === name) ?? points.find((one) => isSpelledAs(one.name, name));
  const found = point && (await walPath.recordFrom(parseLsn(point.lsn)));
  return found ? { ...found, timeUs: point.timeUs } : null;
}

/** Its commit or its abort; for a subtransaction, such as a row's xmin may be, that of its transaction. */
async function transactionEnd(walPath: WalPath, xid: number): Promise<Stop | null> {
  const own: number[] = [];
  const [earlier, later]: [number[], number[]] = [[], []];
  let isPassed = false;
  for (const index of walPath.segments.keys()) {
    const { xids } = await walPath.digest(index);
    if (!xids) continue;
    isPassed ||= xids.max > xid;
    if (xids.min <= xid) (xid <= xids.max ? own : isPassed ? later : earlier).push(index);
  }
  // A subtransaction's id is higher than its transaction's, which is the only one that a digest counts.
  const startLsn = parseLsn(walPath.backup.startLsn);
  for (const index of [...own, ...earlier.slice(-PARENT_SEGMENTS_MAX), ...later.slice(0, PARENT_SEGMENTS_MAX)]) {
    for (const record of (await walPath.records(index)).forwards()) {
      const event = record.event(walPath.backup.version);
      if (event?.kind !== 'transaction-end' || record.lsn < startLsn) continue;
      if (event.xid === xid || endsSubtransaction(record.read, xid)) return { record, index, timeUs: event.timeUs };
    }
  }
  return null;
}
