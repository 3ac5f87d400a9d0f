import { parseLsn } from '../postgres/lsn.js';
import { formatTime } from '../time-text.js';
import type { ClusterBackup, ClusterHistory } from '../wal/cluster-history.js';
import { describeGap } from '../wal/gaps.js';
import type { Timelines } from '../wal/timelines.js';
import { chooseBackup, type Search } from './choose-backup.js';
import { chooseHistory } from './choose-history.js';
import { backupsOf } from './histories.js';
import { lacksHistory, stopsAtGap } from './refusals.js';
import { type Replayed, surveyReplay } from './replayed.js';
import type { RecoveryOptions, Target } from './target.js';
import type { Place, Way } from './way.js';

/** A target, resolved: which backup to restore, which WAL to replay on it, and the very record at which to end. */
export interface Replay extends Omit<Replayed, 'lastCommitUs'> {
  readonly backup: ClusterBackup;
  /** The last that it chose among, which may have been passed over for a flaw. */
  readonly latest: ClusterBackup;
  readonly timelines: Timelines;
  readonly target: Target;
  /** The one that is followed. */
  readonly timeline: number;
  readonly way: Way;
  readonly end: Place;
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

export interface PlanRequest extends Pick<Search, 'carriedBy' | 'flawOf' | 'warn'> {
  readonly history: ClusterHistory;
  readonly target: Target;
  /** The backup that was asked for, or else the newest. */
  readonly selected: { readonly id: string };
  readonly options: RecoveryOptions & { readonly backup?: string | undefined };
}

/** Finds a way to the target, or explains why there is none. */
export async function planReplay(request: PlanRequest): Promise<Replay> {
  const { history, options, warn } = request;
  const { timelines, backups } = history;
  const target = effectiveTarget(request);
  const search = await frameSearch(request, target);
  const { timeline } = search;
  const attempt = await chooseBackup(search);
  const { backup, way, stop, isForeign } = attempt;
  const { lastCommitUs, ...replayed } = await surveyReplay(way, stop);

  if (isForeign) {
    warn(
      `backup ${backup.id} is of another copy of the cluster than the archived WAL, so NONE of that will be replayed; ` +
        'choose the original with --backup, and give clones their own --source',
    );
  }
  const [missingHistory] =
    options.timeline === undefined && !isForeign ? timelines.historiesMissingAbove(timeline) : [];
  const lacking = way.gap ? describeGap(way.gap) : missingHistory;
  if (lacking && target.kind === 'end') {
    if (!options.allowGap)
      throw way.gap ? stopsAtGap(backup, way.gap, lastCommitUs) : lacksHistory(backup, lacking, timeline);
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
  const fetched = way.legs
    .slice(0, stop.leg + 1)
    .filter((leg) => !leg.isCarried && leg.startLsn + BigInt(walSegmentSize) > parseLsn(stopLsn));
  const hasRecords = stop.record.lsn > parseLsn(startLsn);
  return {
    ...replayed,
    backup,
    latest: search.candidates.at(-1) ?? backup,
    timelines,
    target,
    timeline,
    way,
    end: stop,
    endTimeline: Math.max(way.lineage.timelineOfSegment(stop.record.endLsn), backup.cluster.timeline),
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
  const replaysNothing =
    isLive && target.value === null && (target.kind === 'backup-end' || timelines.files.length === 0);
  const line =
    given && replaysNothing
      ? null
      : await chooseHistory({ history, target, timeline: options.timeline, named: given, carriedBy, warn });
  const onLine = line ? backupsOf(line) : [];
  const named = given ?? (options.backup === 'latest' ? (onLine.at(-1) ?? null) : null);
  const last = named ?? onLine.at(-1);
  const timeline = (replaysNothing ? last?.cluster : undefined)?.timeline ?? line?.lineage.timeline ?? 1;
  const isOfOtherCopy = line?.hasArchive === false && timelines.numbers([]).includes(timeline);
  const candidates = named ? [named] : onLine;
  return {
    ...request,
    target,
    timeline,
    lineage: timelines.lineage(timeline),
    isLive,
    named,
    candidates,
    isOfOtherCopy,
  };
}

/** A named backup whose later WAL has been pruned recovers to its own end, unless more is asked for in so many words. */
function effectiveTarget({ history: { backups, timelines }, target, selected, options }: PlanRequest): Target {
  const isTrimmed = backups.some(({ id, cluster }) => id === selected.id && timelines.trimmed.has(cluster));
  const asksForReplay = options.toEnd || options.standby || options.allowGap || options.timeline !== undefined;
  const endsWithBackup = target.kind === 'end' && !asksForReplay && options.backup !== undefined && isTrimmed;
  return endsWithBackup ? { kind: 'backup-end', value: null } : target;
}
