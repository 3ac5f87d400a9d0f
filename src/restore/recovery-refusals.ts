import { BackupError } from '../errors.js';
import { parseLsn } from '../postgres/lsn.js';
import { formatTime } from '../time-text.js';
import type { ClusterBackup, ClusterHistory } from '../wal/cluster-history.js';
import { describeMoment, momentOf } from '../wal/moments.js';
import { recoverableStretches } from '../wal/recoverable.js';
import { describeGap, type Gap } from '../wal/timelines.js';
import type { Survey } from './recovery-survey.js';
import { describeTarget, type Target } from './recovery-target.js';

const NAMES_SHOWN_MAX = 10;

/** A backup that was tried, and what replay from it would meet. */
export interface Attempt {
  readonly backup: ClusterBackup;
  readonly survey: Survey;
  readonly gap: Gap | null;
  /** The archive's WAL is another copy's, and must not be replayed on this backup. */
  readonly isForeign: boolean;
}

interface Request {
  readonly history: ClusterHistory;
  readonly target: Target;
  readonly timeline: number;
}

/** How far an attempt gets when it replays all that it can. */
export function lastMoment({ backup, survey }: Attempt): number {
  return Math.max(survey.timeUs ?? 0, momentOf(backup.cluster.stopTime));
}

export function stopsAtGap(attempt: Attempt, gap: Gap): BackupError {
  const { backup } = attempt;
  const reached = describeMoment(lastMoment(attempt));
  return new BackupError(
    'WAL_GAP',
    `the archive lacks ${describeGap(gap)}, so recovery from backup ${backup.id} would stop at ${reached} and lose what follows`,
    {
      hint: gap.isPruned
        ? 'this backup has kept only its own WAL: restore it with --to-backup-end, or use a later backup'
        : 'store the missing WAL with `direct-backup wal-push`, use a backup from after the gap, or accept the loss with --allow-gap',
    },
  );
}

/** No backup on the timeline ended early enough. */
export function noBackupBefore(request: Request, named: ClusterBackup | null): Promise<BackupError> {
  const ending =
    named &&
    `backup ${named.id} ended at ${formatTime(named.cluster.stopTime)} (LSN ${named.cluster.stopLsn}) on timeline ${named.cluster.timeline}`;
  return unreachable(request, ending ? `${ending}, which is not on the way there` : 'no backup ended before it', null);
}

export function ranOut(request: Request, attempt: Attempt): Promise<BackupError> {
  const { backup, survey, gap } = attempt;
  const { kind } = request.target;
  let why = `the archive has no such ${kind === 'name' ? 'restore point' : 'commit or abort'} after backup ${backup.id}`;
  if (kind === 'time') why = 'the archive has no commit after it, so commits before it may still be missing';
  if (kind === 'lsn') why = 'the archive has no record at or after it';
  if (gap) why = `it is not in the WAL between backup ${backup.id} and a gap: the archive lacks ${describeGap(gap)}`;
  if (attempt.isForeign) why = `backup ${backup.id} is of another copy of the cluster than the archived WAL`;
  if (survey.outcome === 'inside') why = `it lies inside backup ${backup.id}, and no earlier backup leads there`;
  if (survey.outcome === 'minimal')
    why = `after backup ${backup.id} the server ran with wal_level = minimal, which cannot be replayed`;
  return unreachable(request, why, survey);
}

async function unreachable(request: Request, why: string, survey: Survey | null): Promise<BackupError> {
  const { target, timeline } = request;
  const ways = [
    ...(await nearest(request, survey)),
    '--to-end replays all that is archived',
    'if the server still runs, `SELECT pg_switch_wal()` archives its latest WAL',
  ];
  const code = 'TARGET_UNREACHABLE';
  return new BackupError(code, `cannot recover to ${describeTarget(target)} on timeline ${timeline}: ${why}`, {
    hint: ways.join('; '),
  });
}

async function nearest({ history, target, timeline }: Request, survey: Survey | null): Promise<string[]> {
  if (target.kind === 'name' && survey) {
    const names = [...new Set(survey.restorePoints)].slice(-NAMES_SHOWN_MAX).map((name) => JSON.stringify(name));
    if (names.length > 0) return [`the restore points there are ${names.join(', ')}`];
  }
  const clusters = history.backups.map(({ cluster }) => cluster);
  if (target.kind === 'lsn') {
    const later = clusters.find(({ stopLsn, timeline: its }) => its <= timeline && parseLsn(stopLsn) > target.lsn);
    return [
      ...(survey?.lastRecordLsn ? [`the last LSN before it that can be reached is ${survey.lastRecordLsn}`] : []),
      ...(later ? [`the first after it is ${later.stopLsn}`] : []),
    ];
  }
  const stretches = await recoverableStretches(history.timelines, clusters);
  const timeUs = target.kind === 'time' ? target.timeUs : Number.POSITIVE_INFINITY;
  const own = stretches.filter((stretch) => stretch.timeline === timeline);
  const before = own.findLast(({ toUs }) => toUs <= timeUs);
  const after = own.find(({ fromUs }) => fromUs > timeUs);
  const elsewhere = stretches.findLast(
    (other) => other.timeline !== timeline && other.fromUs <= timeUs && timeUs < other.toUs,
  );
  return [
    ...(before ? [`the nearest moment before it that can be recovered is ${describeMoment(before.toUs)}`] : []),
    ...(after ? [`the nearest after it is ${describeMoment(after.fromUs)}`] : []),
    ...(elsewhere ? [`--timeline ${elsewhere.timeline} covers it`] : []),
  ];
}
