// The times of a source's backups, where any clock may have been wrong. Only the order in which they were taken is sure.
import { byOrderTaken } from '../../repository/backup-order.js';

export const DAY_MS = 24 * 3600_000;
/** Clocks that differ by no more are taken to agree. */
const SLACK_MS = 30 * 60_000;
/** So many backups in a row with a plausible date show that the earlier ones, dated ahead, were the wrong ones. */
const PLAUSIBLE_RUN_MIN = 3;

export interface Dated {
  readonly id: string;
  /** By the clock of the host that took it. */
  readonly finishedMs: number;
  /** By the store's clock. */
  readonly committedMs: number;
}

/** A host whose clock is ahead cannot make its backup the newest for ever, and copying a repository changes no order. */
export function timeOf({ finishedMs, committedMs }: Dated): number {
  return Math.min(finishedMs, committedMs);
}

/** A backup is too old only when both clocks say so. */
export function isSince({ finishedMs, committedMs }: Dated, startMs: number): boolean {
  return Math.max(finishedMs, committedMs) >= startMs;
}

export function isAhead(backup: Dated, nowMs: number): boolean {
  return timeOf(backup) > nowMs + SLACK_MS;
}

/**
 * The ways in which the dates may be true, each newest first; they are all the same while the clocks were right.
 * The first has every backup, with one that is dated in the future put just before the next that was taken.
 */
export function readingsOf<Backup extends Dated>(backups: readonly Backup[], nowMs: number): Backup[][] {
  const taken = backups.toSorted(byOrderTaken);
  const at = (backup: Backup, ms: number): Backup => ({ ...backup, finishedMs: ms, committedMs: ms });
  const [ahead, rest] = [taken.filter((one) => isAhead(one, nowMs)), taken.filter((one) => !isAhead(one, nowMs))];

  let next: Backup | undefined;
  const main = taken.toReversed().map((backup) => {
    if (isAhead(backup, nowMs)) return next ? at(backup, timeOf(next)) : backup;
    next = backup;
    return backup;
  });

  let latestMs = -Infinity;
  const inOrder: Backup[] = [];
  const lifted = rest.map((backup) => {
    if (timeOf(backup) < latestMs - SLACK_MS) return at(backup, latestMs);
    latestMs = Math.max(latestMs, timeOf(backup));
    inOrder.push(backup);
    return backup;
  });

  const plausibleRun = taken.length - 1 - taken.findLastIndex((one) => isAhead(one, nowMs));
  const mayBeRight = plausibleRun < PLAUSIBLE_RUN_MIN || plausibleRun <= ahead.length;
  const others = [
    ...(ahead.length > 0 ? [rest, mayBeRight ? taken.slice(0, taken.length - plausibleRun) : []] : []),
    ...(inOrder.length < rest.length ? [inOrder, lifted] : []),
  ];
  return [main, ...others].map((some) => some.toSorted(newestFirst));
}

export function newestFirst(a: Dated, b: Dated): number {
  return timeOf(b) - timeOf(a) || byOrderTaken(b, a);
}

/** Where a window ends. Time in which no backup was taken does not count, so a clock that runs ahead empties none. */
export function presentOf([newest]: readonly Dated[], nowMs: number): number {
  return newest && nowMs > timeOf(newest) + SLACK_MS ? timeOf(newest) : nowMs;
}

/** Whether the newest is dated so far from the present that either may be wrong. */
export function isOutOfStep([newest]: readonly Dated[], nowMs: number): boolean {
  return newest !== undefined && (isAhead(newest, nowMs) || nowMs - timeOf(newest) > 2 * DAY_MS);
}

/** The backup after a pause, and the two before it, which show how long a pause usually is. */
type Leap<Backup> = readonly [after: Backup, before: Backup, earlier: Backup];

/**
 * The pauses that may be leaps of the clock, under which a push then ran. One is believed after a day of backups, or,
 * if it is longer than `windowMs`, once they fill that window. `backups` is newest first.
 */
export function leapsIn<Backup extends Dated>(backups: readonly Backup[], windowMs: number): Leap<Backup>[] {
  return backups.flatMap((after, i): Leap<Backup>[] => {
    const [before, earlier] = [backups[i + 1], backups[i + 2]];
    if (!before || !earlier) return [];
    const [pauseMs, sinceMs] = [timeOf(after) - timeOf(before), timeOf(backups[0] as Backup) - timeOf(after)];
    const isUnusual = pauseMs > 2 * (timeOf(before) - timeOf(earlier)) + SLACK_MS;
    const isRecent = pauseMs > windowMs ? sinceMs < windowMs : pauseMs > 2 * DAY_MS && sinceMs < DAY_MS;
    return isUnusual && isRecent ? [[after, before, earlier]] : [];
  });
}
