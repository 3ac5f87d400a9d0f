import type { ClusterBackup, ClusterHistory } from '../archive/cluster-history.js';
import { describeGap, type Gap, type GapCause } from '../archive/gaps.js';
import { recoverableRanges } from '../archive/recoverable.js';
import { BackupError, type ErrorCode } from '../common/errors.js';
import { describeTimestamp, formatTime } from '../common/time.js';
import { formatLsn, parseLsn } from '../postgres/wal/lsn.js';
import type { RestorePoint, Stop } from './stops/stops.js';
import { describeTarget, type Target } from './target.js';
import type { WalPath } from './wal-path.js';

export const NAMES_SHOWN_MAX = 10;
const GAP_CODES: Partial<Record<GapCause, ErrorCode>> = { damaged: 'OBJECT_DAMAGED', minimal: 'TARGET_UNREACHABLE' };

/** A backup that was tried, and what replay from it would meet. */
export interface Attempt {
  readonly backup: ClusterBackup;
  readonly walPath: WalPath;
  /** The archive's WAL is another copy's, and must not be replayed on this backup. */
  readonly isForeign: boolean;
  readonly stop: Stop | null;
  /** The last few restore points after the backup, if one is looked for. */
  readonly points: readonly RestorePoint[];
  /** If there is no stop. `inside`: the backup is not yet consistent there. `minimal`: wal_level forbids replay. */
  readonly why: 'ran out' | 'inside' | 'minimal';
}

export interface ReplayGoal {
  readonly history: ClusterHistory;
  readonly target: Target;
  readonly timeline: number;
}

export function lacksHistory({ id }: ClusterBackup, name: string, timeline: number): BackupError {
  return new BackupError(
    'WAL_GAP',
    `the archive lacks ${name}, so recovery from backup ${id} would stay on timeline ${timeline} and lose the later one`,
    {
      hint: "store that file from a server's pg_wal with `direct-backup wal-push`, or accept the loss with --allow-gap",
    },
  );
}

export function stopsAtGap(backup: ClusterBackup, gap: Gap, reachedUs: number): BackupError {
  const mending = gap.cause === 'missing' ? 'store the missing WAL with `direct-backup wal-push`, ' : '';
  const fetching = gap.cause === 'offline' ? "bring that WAL back with the store's own tools, " : '';
  return new BackupError(
    GAP_CODES[gap.cause] ?? 'WAL_GAP',
    `the archive lacks ${describeGap(gap)}, so recovery from backup ${backup.id} would stop at ${describeTimestamp(reachedUs)} and lose what follows`,
    {
      hint: gap.isPruned
        ? 'this backup has kept only its own WAL: restore it with --to-backup-end, or use a later backup'
        : `${mending}${fetching}use a backup from after the gap, or accept the loss with --allow-gap`,
    },
  );
}

/** No backup on the timeline ended early enough. */
export function noBackupBefore(goal: ReplayGoal, named: ClusterBackup | null): Promise<BackupError> {
  const ending =
    named &&
    `backup ${named.id} ended at ${formatTime(named.cluster.stopTime)} (LSN ${named.cluster.stopLsn}) on timeline ${named.cluster.timeline}`;
  return unreachable(goal, ending ? `${ending}, which is not on the way there` : 'no backup ended before it', null);
}

export function ranOut(goal: ReplayGoal, attempt: Attempt): Promise<BackupError> {
  const { backup, walPath } = attempt;
  const { gap } = walPath;
  const { kind } = goal.target;
  let why = `the archive has no such ${kind === 'name' ? 'restore point' : 'commit or abort'} after backup ${backup.id}`;
  if (kind === 'time') why = 'the archive has no commit after it, so commits before it may still be missing';
  if (kind === 'lsn') why = 'the archive has no record at or after it';
  if (gap) why = `it is not in the WAL between backup ${backup.id} and a gap: the archive lacks ${describeGap(gap)}`;
  if (attempt.isForeign) why = `backup ${backup.id} is of another copy of the cluster than the archived WAL`;
  if (attempt.why === 'inside') why = `it lies inside backup ${backup.id}, and no earlier backup leads there`;
  if (attempt.why === 'minimal')
    why = `after backup ${backup.id} the server ran with wal_level = minimal, which cannot be replayed`;
  return unreachable(goal, why, attempt);
}

async function unreachable(goal: ReplayGoal, why: string, attempt: Attempt | null): Promise<BackupError> {
  const { target, timeline } = goal;
  const hints = [...(await nearest(goal, attempt))];
  // More WAL does not help a target that lies before every backup.
  if (attempt || hints.length === 0) {
    if (target.kind !== 'end') hints.push('--to-end replays all that is archived');
    // An idle server has no commit after that time until it is made to.
    const commit = target.kind === 'time' ? '`SELECT pg_current_xact_id()` and then ' : '';
    hints.push(`if the server still runs, ${commit}\`SELECT pg_switch_wal()\` archives its latest WAL`);
  }
  const code = 'TARGET_UNREACHABLE';
  return new BackupError(code, `cannot recover to ${describeTarget(target)} on timeline ${timeline}: ${why}`, {
    hint: hints.join('; '),
  });
}

async function nearest({ history, target, timeline }: ReplayGoal, attempt: Attempt | null): Promise<string[]> {
  const { walPath, points = [] } = attempt ?? {};
  const names = points.map(({ name, lsn }) => `${JSON.stringify(name)} at ${lsn}`);
  if (names.length > 0) return [`the restore points there are ${names.join(', ')}`];
  const clusters = history.backups.map(({ cluster }) => cluster);
  if (target.kind === 'lsn') {
    const later = clusters.find(({ stopLsn, timeline: its }) => its <= timeline && parseLsn(stopLsn) > target.lsn);
    const last = walPath && formatLsn((await walPath.last()).record.lsn);
    return [
      ...(last ? [`the last LSN before it that can be reached is ${last}`] : []),
      ...(later ? [`the first after it is ${later.stopLsn}`] : []),
    ];
  }
  const ranges = await recoverableRanges(history.timelines, clusters);
  const own = ranges.filter((range) => range.timeline === timeline);
  // Where a target that was not found lies is unknown, so no time can be said to come before it.
  if (target.kind !== 'time')
    return own.slice(-1).map(({ toUs }) => `what can be recovered ends at ${describeTimestamp(toUs)}`);
  const { timeUs } = target;
  const before = own.findLast(({ toUs }) => toUs < timeUs);
  const after = own.find(({ fromUs }) => fromUs > timeUs);
  const elsewhere = ranges.findLast(
    (other) => other.timeline !== timeline && other.fromUs <= timeUs && timeUs < other.toUs,
  );
  return [
    ...(before ? [`the nearest moment before it that can be recovered is ${describeTimestamp(before.toUs)}`] : []),
    ...(after ? [`the nearest after it is ${describeTimestamp(after.fromUs)}`] : []),
    ...(elsewhere ? [`--timeline ${elsewhere.timeline} covers it`] : []),
  ];
}
