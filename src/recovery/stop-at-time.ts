import { BackupError } from '../errors.js';
import { CONTROL_TIME_RESOLUTION_MS } from '../postgres/control-file.js';
import { formatLsn } from '../postgres/lsn.js';
import type { WalRecord } from '../postgres/wal-record-list.js';
import { describeMoment, momentOf } from '../wal/moments.js';
import { surveyReplay } from './replayed.js';
import type { Place, Way } from './way.js';

/** A commit takes its time before it takes its place in the WAL, so neighbours can be out of order by a little. */
const DISORDER_US = 1_000_000;

interface Commit extends Place {
  readonly timeUs: number;
}

export interface TimedStop extends Place {
  /** Whether the way itself shows that no commit up to that time is missing. */
  readonly isCertain: boolean;
  /** About a commit that is kept, though its time is well after the target. */
  readonly warning: string | null;
}

/** The last commit or abort up to a time, or the end of the backup if none follows that. */
export async function stopAtTime(way: Way, timeUs: number): Promise<TimedStop> {
  const start = { ...(await way.backupEnd()), timeUs: momentOf(way.backup.stopTime) };
  const last = (await lastCommitUpTo(way, start, timeUs)) ?? start;
  const isCertain =
    (await firstCommitAfter(way, last, timeUs)) !== null ||
    (last !== start && last.timeUs === timeUs) ||
    (start.timeUs === timeUs && (await holdsItsTime(way, last, timeUs)));
  const stop = { record: last.record, leg: last.leg, isCertain, warning: null };
  // Disorder is measured from that commit, since one that is dated far too early would draw in all that precede it.
  const late = await firstCommitAfter(way, start, Math.max(timeUs, last.timeUs + DISORDER_US), last.leg);
  if (!late || late.record.lsn > last.record.lsn) return stop;

  const early = (await commitBefore(way, late, start)) ?? start;
  if (early.timeUs - last.timeUs > DISORDER_US) throw clockWentBack(early, last, timeUs);
  const warning =
    `the commit at ${formatLsn(late.record.lsn)} is dated ${describeMoment(late.timeUs)}, but commits up to the target ` +
    "follow it, so the server's clock was wrong and it is kept";
  return { ...stop, warning };
}

/**
 * A standby's time is that of a commit, rounded up to the millisecond. Where it knew of none, it is the end of its
 * checkpoint's second, within which the primary may have committed more.
 */
async function holdsItsTime(way: Way, end: Place, timeUs: number): Promise<boolean> {
  if (!way.isOfStandby) return true;
  const isGuessed = timeUs === (way.carried.control.checkpointAt.getTime() + CONTROL_TIME_RESOLUTION_MS) * 1000;
  return !isGuessed && (await surveyReplay(way, end)).lastCommitUs + 1000 > timeUs;
}

async function lastCommitUpTo(way: Way, start: Place, timeUs: number): Promise<Commit | null> {
  for (const leg of (await legsThatMayHave(way, start.leg, timeUs)).toReversed()) {
    for (const record of (await way.records(leg)).backwards()) {
      const itsUs = commitTime(way, record);
      if (itsUs !== null && itsUs <= timeUs && record.lsn > start.record.lsn) return { record, leg, timeUs: itsUs };
    }
  }
  return null;
}

/** Those with a commit up to that time. Where a summary has only its latest, it is those that time has not clearly left. */
async function legsThatMayHave(way: Way, from: number, timeUs: number): Promise<number[]> {
  const legs: number[] = [];
  let previousUs = 0;
  for (let leg = from; leg < way.legs.length; leg++) {
    const { seam, firstCommitUs, lastCommitUs } = await way.summary(leg);
    if (lastCommitUs === null) continue;
    const earliestUs = seam ? (firstCommitUs ?? 0) : lastCommitUs < previousUs ? 0 : previousUs;
    if (earliestUs <= timeUs) legs.push(leg);
    previousUs = lastCommitUs;
  }
  return legs;
}

/** The first after a place in the WAL, and after a time. */
async function firstCommitAfter(
  way: Way,
  after: Place,
  timeUs: number,
  lastLeg = way.legs.length - 1,
): Promise<Commit | null> {
  for (let leg = after.leg; leg <= lastLeg; leg++) {
    if (((await way.summary(leg)).lastCommitUs ?? 0) <= timeUs) continue;
    for (const record of (await way.records(leg)).forwards()) {
      const itsUs = commitTime(way, record);
      if (itsUs !== null && itsUs > timeUs && record.lsn > after.record.lsn) return { record, leg, timeUs: itsUs };
    }
  }
  return null;
}

async function commitBefore(way: Way, place: Place, start: Place): Promise<Commit | null> {
  for await (const { record, leg } of way.before(place)) {
    if (record.lsn <= start.record.lsn) break;
    const timeUs = commitTime(way, record);
    if (timeUs !== null) return { record, leg, timeUs };
  }
  return null;
}

function commitTime(way: Way, record: WalRecord): number | null {
  const event = record.event(way.backup.version);
  return event?.kind === 'transaction-end' ? event.timeUs : null;
}

function clockWentBack(early: Commit, last: Commit, timeUs: number): BackupError {
  const choice = ({ record, timeUs: itsUs }: Commit): string =>
    `--to-lsn ${formatLsn(record.lsn)} (dated ${describeMoment(itsUs)})`;
  return new BackupError(
    'TARGET_UNREACHABLE',
    `cannot recover to ${describeMoment(timeUs)}: the server's clock went back, and came to that time twice`,
    { hint: `choose the first time with ${choice(early)}, or the second with ${choice(last)}` },
  );
}
