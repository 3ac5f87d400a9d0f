import { BackupError } from '../errors.js';
import { announceReader } from '../pipeline/announce.js';
import type { Job } from '../pipeline/job.js';
import type { Tablespace } from '../postgres/cluster-info.js';
import { parseLsn } from '../postgres/lsn.js';
import { isMissing } from '../repository/damage.js';
import type { ListedBackup } from '../repository/repository.js';
import { ofSource, selectBackup } from '../repository/select-backup.js';
import { formatTime } from '../time-text.js';
import type { ClusterHistory } from '../wal/cluster-history.js';
import type { Lineage } from '../wal/lineage.js';
import { describeGap, type NamedSegment, type Timelines } from '../wal/timelines.js';
import { JointBackups } from './joint-history.js';
import { type Attempt, lastMoment, stopsAtGap } from './recovery-refusals.js';
import type { RecoveryOptions, Target } from './recovery-target.js';
import { birthOf, chooseTimeline } from './recovery-timeline.js';
import { findWay } from './recovery-way.js';
import type { Repositories } from './repositories.js';

/** Which backup to restore, and what the server is to replay afterwards. */
export interface RecoveryPlan {
  readonly backup: ListedBackup;
  /** The repositories that list it. */
  readonly holders: readonly number[];
  /** Null for a plain directory. */
  readonly replay: Replay | null;
}

export interface Replay {
  readonly timelines: Timelines;
  readonly usesArchive: boolean;
  readonly target: Target;
  /** The target as the server is told it. */
  readonly stopAt: Target;
  readonly timeline: number;
  /** Archived segments from the end of the backup to the target. */
  readonly segments: readonly NamedSegment[];
  readonly reachesUs: number | null;
  /** Replay creates these, at these very paths. */
  readonly newTablespaces: readonly Tablespace[];
}

type PlanOptions = RecoveryOptions & {
  readonly source?: string | undefined;
  readonly backup?: string | undefined;
  readonly dryRun?: boolean | undefined;
};

/** Finds a way to the target, or explains why there is none. It reads listings and summaries, and announces the job. */
export async function planRecovery(
  job: Job,
  repositories: Repositories,
  asked: Target,
  options: PlanOptions,
): Promise<RecoveryPlan> {
  const select = (backups: readonly ListedBackup[]): ListedBackup =>
    selectBackup(ofSource(backups, options.source), options.backup);
  let listed = await JointBackups.list(repositories);
  if (!options.dryRun) {
    // What is listed after the announcement keeps its packs until the job ends, even if it is pruned.
    const { source } = select(listed.all);
    await repositories.each((repository) => announceReader(job, repository, source, 'restore'));
    listed = await JointBackups.list(repositories);
  }
  const selected = select(listed.all);
  const history = await listed.historyOf(selected.source, (backup, error) => {
    if (backup.id === selected.id) throw orPruned(backup, error);
    if (!isMissing(error)) job.warn(`the backup ${backup.id} cannot be used: ${error.message}`);
  });
  if (!history) {
    if (asked.value === null && options.timeline === undefined && !options.standby)
      return { backup: selected, holders: listed.holdersOf(selected), replay: null };
    throw new BackupError('USAGE', `backup ${selected.id} is of a plain directory, which has no WAL to replay`, {
      hint: 'leave out the recovery options, and choose a backup with --backup',
    });
  }

  const isTrimmed = ({ id }: ListedBackup): boolean =>
    history.backups.some((backup) => backup.id === id && history.timelines.trimmed.has(backup.cluster));
  const asksForReplay = options.toEnd || options.standby || options.allowGap || options.timeline !== undefined;
  const endsWithBackup = asked.kind === 'end' && !asksForReplay && options.backup !== undefined && isTrimmed(selected);
  const target: Target = endsWithBackup ? { kind: 'backup-end', value: null } : asked;

  // With nothing to replay, the order in time says more about which backup is wanted than the timelines do.
  const takesLatest =
    options.timeline === undefined &&
    target.value === null &&
    (target.kind === 'backup-end' || history.timelines.files.length === 0);
  const named =
    options.backup !== undefined || takesLatest ? (history.backups.find(({ id }) => id === selected.id) ?? null) : null;
  const lineage =
    takesLatest && named
      ? history.timelines.lineage(named.cluster.timeline)
      : await chooseTimeline(history, options.timeline, named);
  const attempt = await findWay(history, lineage, named, target);
  const { backup, survey, gap, isForeign } = attempt;
  if (isForeign) {
    job.warn(
      `backup ${backup.id} is of another copy of the cluster than the archived WAL, so NONE of that will be replayed; ` +
        'choose the original with --backup, and give clones their own --source',
    );
  }
  if (gap && target.kind === 'end') {
    if (!options.allowGap) throw stopsAtGap(attempt, gap);
    job.warn(`recovery will stop where the archive lacks ${describeGap(gap)}; all later changes are left out`);
  }
  if (asked.kind === 'end' && isTrimmed(backup)) {
    const reached = endsWithBackup
      ? `the backup's own end, ${formatTime(backup.cluster.stopTime)}`
      : 'the end of what is left';
    job.warn(`prune has deleted WAL that followed backup ${backup.id}, so recovery goes only to ${reached}`);
  }
  if (target.kind === 'time') await warnOfOtherPast(job, history, lineage, attempt, target.timeUs);

  const stopLsn = parseLsn(backup.cluster.stopLsn);
  const segmentBytes = BigInt(backup.cluster.walSegmentSize);
  const reachesUs = survey.outcome === 'reached' ? survey.timeUs : lastMoment(attempt);
  const segments = survey.segments.filter(({ startLsn }) => startLsn + segmentBytes > stopLsn);
  const { timelines } = history;
  return {
    backup,
    holders: listed.holdersOf(backup),
    replay: {
      timelines,
      usesArchive: timelines.files.length > 0 && !isForeign,
      target,
      stopAt: stopFor(target, attempt),
      timeline: lineage.timeline,
      segments,
      reachesUs,
      newTablespaces: survey.newTablespaces,
    },
  };
}

/** A manifest that was listed a moment ago and is missing now has been pruned. */
export function orPruned({ id }: ListedBackup, error: unknown): unknown {
  if (!isMissing(error)) return error;
  return new BackupError('BACKUP_NOT_FOUND', `backup ${id} has just been pruned`, {
    hint: '`direct-backup list` shows the backups that are left',
  });
}

// The server would wait in vain for a commit after the very last one, so it is given that commit's place instead.
function stopFor(target: Target, { backup, survey }: Attempt): Target {
  if (target.kind !== 'time' || survey.outcome === 'reached') return target;
  const value = survey.lastRecordLsn;
  if (value === null || parseLsn(value) < parseLsn(backup.cluster.stopLsn)) return { kind: 'backup-end', value: null };
  return { kind: 'lsn', value, lsn: parseLsn(value) };
}

// After a recovery to an earlier moment, the time between that moment and the recovery is empty on the new timeline.
async function warnOfOtherPast(
  job: Job,
  history: ClusterHistory,
  lineage: Lineage,
  { survey }: Attempt,
  timeUs: number,
): Promise<void> {
  const stopsOn = survey.segments.at(-1)?.timeline ?? 1;
  const other = history.timelines.segmentsOf(lineage, false).findLast(({ timeline }) => timeline < stopsOn);
  if (!other || ((await birthOf(history, stopsOn)) ?? 0) <= timeUs) return;
  job.warn(
    `timeline ${stopsOn} began after that time, and leaves out the last changes of timeline ${other.timeline}; ` +
      `for the database as it was at that time, use --timeline ${other.timeline}`,
  );
}
