import type { ClusterBackup, ClusterHistory } from '../archive/cluster-history.js';
import { describeGap } from '../archive/gaps.js';
import type { Timelines } from '../archive/timelines.js';
import { formatTime } from '../common/time.js';
import { parseLsn } from '../postgres/wal/lsn.js';
import { chooseBackup, type Search } from './choose-backup.js';
import { chooseHistory } from './histories/choose-history.js';
import { backupsOf } from './histories/histories.js';
import { lacksHistory, stopsAtGap } from './refusals.js';
import { type Replayed, scanReplay } from './replayed.js';
import type { RecoveryOptions, Target } from './target.js';
import type { PathRecord, WalPath } from './wal-path.js';

/** A target, resolved: which backup to restore, which WAL to replay on it, and the very record at which to end. */
export interface Replay extends Omit<Replayed, 'lastCommitUs'> {
  readonly backup: ClusterBackup;
  /** The last that it chose among, which may have been passed over for a fault. */
  readonly latest: ClusterBackup;
  readonly timelines: Timelines;
  readonly target: Target;
  /** The one that is followed. */
  readonly timeline: number;
  readonly walPath: WalPath;
  readonly end: PathRecord;
  /** The timeline of that record, which is an ancestor of `timeline` if replay ends before that began. */
  readonly endTimeline: number;
  /** Of all that the repository knows, from WAL or from a backup. */
  readonly highestTimeline: number;
  /** False when the backup ends with the very checkpoint that it starts from. */
  readonly hasRecords: boolean;
  /** The archive's WAL is another copy's, and must not be replayed on this backup. */
  readonly isForeign: boolean;
  /** How many archived segments it takes from the end of the backup to the target. */
  readonly segments: number;
  readonly reachesUs: number;
}

export interface PlanRequest extends Pick<Search, 'carriedBy' | 'faultOf' | 'warn'> {
  readonly history: ClusterHistory;
  readonly target: Target;
  /** The backup that was asked for, or else the newest. */
  readonly selected: { readonly id: string };
  readonly options: RecoveryOptions & { readonly backup?: string | undefined };
}

/** Finds the backup and the WAL that lead to the target, or explains why none do. */
export async function planReplay(request: PlanRequest): Promise<Replay> {
  const { history, options, warn } = request;
  const { timelines, backups } = history;
  const target = effectiveTarget(request);
  const search = await frameSearch(request, target);
  const { timeline } = search;
  const { backup, walPath, stop, isForeign } = await chooseBackup(search);
  const { lastCommitUs, ...replayed } = await scanReplay(walPath, stop);

  if (isForeign) {
    warn(
      `backup ${backup.id} is of another copy of the cluster than the archived WAL, so NONE of that will be replayed; ` +
        'choose the original with --backup, and give clones their own --source',
    );
  }
  const [missingHistory] =
    options.timeline === undefined && !isForeign ? timelines.historiesMissingAbove(timeline) : [];
  const lacking = walPath.gap ? describeGap(walPath.gap) : missingHistory;
  if (lacking && target.kind === 'end') {
    if (!options.allowGap)
      throw walPath.gap ? stopsAtGap(backup, walPath.gap, lastCommitUs) : lacksHistory(backup, lacking, timeline);
    warn(`recovery will stop where the archive lacks ${lacking}; all later changes are left out`);
  }
  if (request.target.kind === 'end' && timelines.trimmed.has(backup.cluster)) {
    const reached =
      target.kind === 'end'
        ? 'the end of what is left'
        : `the backup's own end, ${formatTime(backup.cluster.stopTime)}`;
    warn(`prune has deleted WAL that followed backup ${backup.id}, so recovery goes only to ${reached}`);
  }

  const { startLsn, stopLsn, walSegmentSize } = backup.cluster;
  const fetched = walPath.segments
    .slice(0, stop.index + 1)
    .filter((segment) => !segment.isCarried && segment.startLsn + BigInt(walSegmentSize) > parseLsn(stopLsn));
  const hasRecords = stop.record.lsn > parseLsn(startLsn);
  return {
    ...replayed,
    backup,
    latest: search.candidates.at(-1) ?? backup,
    timelines,
    target,
    timeline,
    walPath,
    end: stop,
    endTimeline: Math.max(walPath.lineage.timelineOfSegment(stop.record.endLsn), backup.cluster.timeline),
    highestTimeline: Math.max(
      ...timelines.numbers(backups.map(({ cluster }) => cluster)),
      ...timelines.forgotten,
      ...timelines.spent,
    ),
    hasRecords,
    isForeign,
    segments: target.kind === 'backup-end' || !hasRecords ? 0 : fetched.length,
    reachesUs: stop.timeUs ?? lastCommitUs,
  };
}

/** Settles the history to follow, and the backups on it to choose among. */
async function frameSearch(request: PlanRequest, target: Target): Promise<Search> {
  const { history, selected, options, carriedBy, warn } = request;
  const { timelines, backups } = history;
  const isNamed = (options.backup ?? 'latest') !== 'latest';
  const given = isNamed ? (backups.find(({ id }) => id === selected.id) ?? null) : null;
  const isLive = options.timeline === undefined;
  const replaysNothing = isLive && target.value === null && (target.kind === 'backup-end' || timelines.isEmpty);
  const branch =
    given && replaysNothing
      ? null
      : await chooseHistory({ history, target, timeline: options.timeline, named: given, carriedBy, warn });
  const onBranch = branch ? backupsOf(branch) : [];
  const named = given ?? (options.backup === 'latest' ? (onBranch.at(-1) ?? null) : null);
  const last = named ?? onBranch.at(-1);
  const timeline = (replaysNothing ? last?.cluster : undefined)?.timeline ?? branch?.lineage.timeline ?? 1;
  const isOfOtherCopy = branch?.hasArchive === false && timelines.numbers([]).includes(timeline);
  const candidates = named ? [named] : onBranch;
  const lineage = timelines.lineage(timeline);
  return { ...request, target, timeline, lineage, isLive, named, candidates, isOfOtherCopy };
}

/** A named backup whose later WAL has been pruned recovers to its own end, unless more is asked for in so many words. */
function effectiveTarget({ history: { backups, timelines }, target, selected, options }: PlanRequest): Target {
  const isTrimmed = backups.some(({ id, cluster }) => id === selected.id && timelines.trimmed.has(cluster));
  const asksForReplay = options.toEnd || options.standby || options.allowGap || options.timeline !== undefined;
  const endsWithBackup = target.kind === 'end' && !asksForReplay && options.backup !== undefined && isTrimmed;
  return endsWithBackup ? { kind: 'backup-end', value: null } : target;
}
