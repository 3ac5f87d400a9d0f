import { BackupError } from '../../common/errors.js';
import { describeTimestamp, timestampOf } from '../../common/time.js';
import { CONTROL_TIME_RESOLUTION_MS } from '../../postgres/control-file.js';
import { formatLsn } from '../../postgres/wal/lsn.js';
import type { WalRecord } from '../../postgres/wal/record-list.js';
import { scanReplay } from '../replayed.js';
import type { PathRecord, WalPath } from '../wal-path.js';

/** A commit takes its time before it takes its place in the WAL, so neighbours can be out of order by a little. */
const DISORDER_US = 1_000_000;

interface Commit extends PathRecord {
  readonly timeUs: number;
}

export interface TimedStop extends PathRecord {
  /** Whether the WAL itself shows that no commit up to that time is missing. */
  readonly isCertain: boolean;
  /** About a commit that is kept, though its time is well after the target. */
  readonly warning: string | null;
}

/** The last commit or abort up to a time, or the end of the backup if none follows that. */
export async function stopAtTime(walPath: WalPath, timeUs: number): Promise<TimedStop> {
  const start = { ...(await walPath.backupEnd()), timeUs: timestampOf(walPath.backup.stopTime) };
  const last = (await lastCommitUpTo(walPath, start, timeUs)) ?? start;
  const isCertain =
    (await firstCommitAfter(walPath, last, timeUs)) !== null ||
    (last !== start && last.timeUs === timeUs) ||
    (start.timeUs === timeUs && (await holdsItsTime(walPath, last, timeUs)));
  const stop = { record: last.record, index: last.index, isCertain, warning: null };
  // Disorder is measured from that commit, since one that is dated far too early would draw in all that precede it.
  const late = await firstCommitAfter(walPath, start, Math.max(timeUs, last.timeUs + DISORDER_US), last.index);
  if (!late || late.record.lsn > last.record.lsn) return stop;

  const early = (await commitBefore(walPath, late, start)) ?? start;
  if (early.timeUs - last.timeUs > DISORDER_US) throw clockWentBack(early, last, timeUs);
  const warning =
    `the commit at ${formatLsn(late.record.lsn)} is dated ${describeTimestamp(late.timeUs)}, but commits up to the target ` +
    "follow it, so the server's clock was wrong and it is kept";
  return { ...stop, warning };
}

/**
 * A standby's time is that of a commit, rounded up to the millisecond. Where it knew of none, it is the end of its
 * checkpoint's second, within which the primary may have committed more.
 */
async function holdsItsTime(walPath: WalPath, end: PathRecord, timeUs: number): Promise<boolean> {
  if (!walPath.isOfStandby) return true;
  const isGuessed = timeUs === (walPath.carried.control.checkpointAt.getTime() + CONTROL_TIME_RESOLUTION_MS) * 1000;
  return !isGuessed && (await scanReplay(walPath, end)).lastCommitUs + 1000 > timeUs;
}

async function lastCommitUpTo(walPath: WalPath, start: PathRecord, timeUs: number): Promise<Commit | null> {
  for (const index of (await segmentsThatMayHave(walPath, start.index, timeUs)).toReversed()) {
    for (const record of (await walPath.records(index)).backwards()) {
      const itsUs = commitTime(walPath, record);
      if (itsUs !== null && itsUs <= timeUs && record.lsn > start.record.lsn) return { record, index, timeUs: itsUs };
    }
  }
  return null;
}

/** Those with a commit up to that time. Where a digest has only its latest, it is those that time has not clearly left. */
async function segmentsThatMayHave(walPath: WalPath, from: number, timeUs: number): Promise<number[]> {
  const indexes: number[] = [];
  let previousUs = 0;
  for (let index = from; index < walPath.segments.length; index++) {
    const { seam, firstCommitUs, lastCommitUs } = await walPath.digest(index);
    if (lastCommitUs === null) continue;
    const earliestUs = seam ? (firstCommitUs ?? 0) : lastCommitUs < previousUs ? 0 : previousUs;
    if (earliestUs <= timeUs) indexes.push(index);
    previousUs = lastCommitUs;
  }
  return indexes;
}

/** The first after a record in the WAL, and after a time. */
async function firstCommitAfter(
  walPath: WalPath,
  after: PathRecord,
  timeUs: number,
  lastIndex = walPath.segments.length - 1,
): Promise<Commit | null> {
  for (let index = after.index; index <= lastIndex; index++) {
    if (((await walPath.digest(index)).lastCommitUs ?? 0) <= timeUs) continue;
    for (const record of (await walPath.records(index)).forwards()) {
      const itsUs = commitTime(walPath, record);
      if (itsUs !== null && itsUs > timeUs && record.lsn > after.record.lsn) return { record, index, timeUs: itsUs };
    }
  }
  return null;
}

async function commitBefore(walPath: WalPath, later: PathRecord, start: PathRecord): Promise<Commit | null> {
  for await (const { record, index } of walPath.before(later)) {
    if (record.lsn <= start.record.lsn) break;
    const timeUs = commitTime(walPath, record);
    if (timeUs !== null) return { record, index, timeUs };
  }
  return null;
}

function commitTime(walPath: WalPath, record: WalRecord): number | null {
  const event = record.event(walPath.backup.version);
  return event?.kind === 'transaction-end' ? event.timeUs : null;
}

function clockWentBack(early: Commit, last: Commit, timeUs: number): BackupError {
  const choice = ({ record, timeUs: itsUs }: Commit): string =>
    `--to-lsn ${formatLsn(record.lsn)} (dated ${describeTimestamp(itsUs)})`;
  return new BackupError(
    'TARGET_UNREACHABLE',
    `cannot recover to ${describeTimestamp(timeUs)}: the server's clock went back, and came to that time twice`,
    { hint: `choose the first time with ${choice(early)}, or the second with ${choice(last)}` },
  );
}
