import { parseLsn } from '../postgres/lsn.js';
import { endsSubtransaction } from '../postgres/wal-record.js';
import type { WalSummary } from '../postgres/wal-scan.js';
import { lastHarmlessRecord } from './before-transaction.js';
import { isSpelledAs } from './point-names.js';
import type { Target } from './target.js';
import type { Place, Way } from './way.js';

/** How many segments are read for a subtransaction, on either side of the first in which a later transaction ends. */
const PARENT_LEGS_MAX = 16;

/** The last record to replay. */
export interface Stop extends Place {
  /** The moment that it stands for, if that is not the time of the last commit. */
  readonly timeUs?: number;
}

type RestorePoint = WalSummary['restorePoints'][number];

/** Where on a way a target other than a time lies; null if it is not there. It may be inside the backup. */
export async function findStop(way: Way, target: Exclude<Target, { kind: 'time' }>): Promise<Stop | null> {
  switch (target.kind) {
    case 'end':
      return way.last();
    case 'backup-end':
      return way.backupEnd();
    case 'lsn':
      return way.recordFrom(target.lsn);
    case 'name':
      return stopAtName(way, target.value);
    case 'xid':
      return transactionEnd(way, target.xid);
    case 'before-xid': {
      const end = await transactionEnd(way, target.xid);
      return end && lastHarmlessRecord(way, end);
    }
  }
}

/** Those that replay meets, in order. */
export async function restorePointsOn(way: Way): Promise<RestorePoint[]> {
  const points: RestorePoint[] = [];
  for (const leg of way.legs.keys()) for (const point of (await way.summary(leg)).restorePoints) points.push(point);
  return points.filter(({ lsn }) => parseLsn(lsn) >= parseLsn(way.backup.startLsn));
}

async function stopAtName(way: Way, name: string): Promise<Stop | null> {
  const points = await restorePointsOn(way);
  const point = points.find((one) => one.name === name) ?? points.find((one) => isSpelledAs(one.name, name));
  const place = point && (await way.recordFrom(parseLsn(point.lsn)));
  return place ? { ...place, timeUs: point.timeUs } : null;
}

/** Its commit or its abort; for a subtransaction, such as a row's xmin may be, that of its transaction. */
async function transactionEnd(way: Way, xid: number): Promise<Stop | null> {
  const own: number[] = [];
  const [earlier, later]: [number[], number[]] = [[], []];
  let isPassed = false;
  for (const leg of way.legs.keys()) {
    const { xids } = await way.summary(leg);
    if (!xids) continue;
    isPassed ||= xids.max > xid;
    if (xids.min <= xid) (xid <= xids.max ? own : isPassed ? later : earlier).push(leg);
  }
  // A subtransaction's id is higher than its transaction's, which is the only one that a summary counts.
  const startLsn = parseLsn(way.backup.startLsn);
  for (const leg of [...own, ...earlier.slice(-PARENT_LEGS_MAX), ...later.slice(0, PARENT_LEGS_MAX)]) {
    for (const record of (await way.records(leg)).forwards()) {
      const event = record.event(way.backup.version);
      if (event?.kind !== 'transaction-end' || record.lsn < startLsn) continue;
      if (event.xid === xid || endsSubtransaction(record.read, xid)) return { record, leg, timeUs: event.timeUs };
    }
  }
  return null;
}
