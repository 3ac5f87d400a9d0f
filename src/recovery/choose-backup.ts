import type { ClusterBackup } from '../archive/cluster-history.js';
import { isForeignTo } from '../archive/fingerprint.js';
import { describeGap } from '../archive/gaps.js';
import { Lineage } from '../archive/lineage.js';
import { forgetOrdinary } from '../archive/sweep.js';
import { BackupError, hasCode } from '../common/errors.js';
import { timestampOf } from '../common/time.js';
import { laterLsn, parseLsn } from '../postgres/wal/lsn.js';
import { segmentName } from '../postgres/wal/segment.js';
import { historyName, parseHistory } from '../postgres/wal/timeline-history.js';
import { type Attempt, NAMES_SHOWN_MAX, noBackupBefore, type ReplayGoal, ranOut } from './refusals.js';
import { stopAtTime } from './stops/stop-at-time.js';
import { findStop, PARENT_SEGMENTS_MAX, restorePointsOn, type Stop } from './stops/stops.js';
import { type CarriedWal, WalPath } from './wal-path.js';

/** So that the searches from two backups miss nothing that lies across the end of the later one. */
const OVERLAP_SEGMENTS = PARENT_SEGMENTS_MAX + 1;
export const WAL_FAULTS = ['WAL_MISSING', 'WAL_INVALID', 'OBJECT_DAMAGED'];

export interface Search extends ReplayGoal {
  readonly lineage: Lineage;
  /** The timeline was not asked for, but is the one that was live at the target. */
  readonly isLive: boolean;
  readonly named: ClusterBackup | null;
  /** The backups of the history that is followed, or the named one; the one that reaches furthest last. */
  readonly candidates: readonly ClusterBackup[];
  /** The archive's timeline of this number is not that history's. */
  readonly isOfOtherCopy: boolean;
  carriedBy(backup: ClusterBackup): Promise<CarriedWal>;
  /** What is known to be wrong with the packs of a backup, or null. */
  faultOf?(backup: ClusterBackup): Promise<string | null>;
  warn(warning: string): void;
}

/** What it takes to lay out the WAL that follows a backup. */
export type PathSearch = Pick<Search, 'history' | 'target' | 'lineage' | 'isOfOtherCopy' | 'carriedBy'>;

type Success = Attempt & { readonly stop: Stop };

/** The newest backup from which the target can be reached, or the named one, and where replay from it ends. */
export async function chooseBackup(search: Search): Promise<Success> {
  const { lineage, named, target } = search;
  const candidates = search.candidates.filter(({ cluster }) => {
    if (target.kind === 'time' && timestampOf(cluster.stopTime) > target.timeUs) return false;
    return lineage.includes(cluster) && !(target.kind === 'lsn' && parseLsn(cluster.stopLsn) > target.lsn);
  });
  const sounder = await trySounder(search, candidates);
  if (sounder) return sounder;
  // A time or an LSN lies after the newest candidate, so an older one would only need the same WAL.
  const mayLieEarlier = target.kind === 'name' || 'xid' in target;
  let attempt: Attempt | undefined;
  let fault: unknown;
  /** The last that searched in vain all the WAL after its backup. An earlier one need only search up to there. */
  let searched: Attempt | undefined;
  for (const backup of candidates.toReversed()) {
    try {
      attempt = await tryBackup(search, backup, searched);
    } catch (error) {
      if (!mayLieEarlier || !hasCode(error, ...WAL_FAULTS)) throw error;
      fault ??= error;
      continue;
    }
    const { isForeign, stop } = attempt;
    if (isForeign && target.kind === 'end' && candidates.length > 1) throw whichCopy(backup);
    if (stop) return { ...attempt, stop };
    if (!mayLieEarlier && !isForeign) break;
    if (attempt.why !== 'ran out' || isForeign) continue;
    searched = attempt;
    const { segments } = attempt.walPath;
    attempt.walPath.forgetContents();
    forgetOrdinary(
      search.history.timelines,
      segments.slice(OVERLAP_SEGMENTS).map(({ name }) => name),
    );
  }
  throw fault ?? (await (attempt ? ranOut(search, attempt) : noBackupBefore(search, named)));
}

/** If the newest is known to have a fault: the newest that has none, provided that its WAL reaches as far. */
async function trySounder(search: Search, candidates: readonly ClusterBackup[]): Promise<Success | null> {
  const { history, target, warn } = search;
  const [newest, ...older] = candidates.toReversed();
  if (!newest || older.length === 0) return null;
  const stopLsn = parseLsn(newest.cluster.stopLsn);
  const hasWal = !history.timelines.isEmpty && target.kind !== 'backup-end';
  const mayReach = older.filter(({ cluster }) => hasWal || parseLsn(cluster.stopLsn) >= stopLsn);
  const faultOf = async (backup: ClusterBackup): Promise<string | null> =>
    backup.summary.damagedPages > 0 ? 'it has pages with a bad checksum' : ((await search.faultOf?.(backup)) ?? null);
  const fault = mayReach.length > 0 && (await faultOf(newest));
  if (!fault) return null;
  for (const backup of mayReach) {
    if (await faultOf(backup)) continue;
    const attempt = await tryBackup(search, backup).catch((error: unknown) =>
      hasCode(error, ...WAL_FAULTS) ? null : Promise.reject(error),
    );
    if (!attempt) continue;
    const { stop, walPath, isForeign } = attempt;
    const isShort = !stop || (target.kind !== 'time' && stop.record.endLsn < stopLsn);
    // An earlier one would need the same WAL.
    if (isShort || isForeign || (target.kind === 'end' && walPath.gap && walPath.gap.first.startLsn < stopLsn))
      return null;
    warn(`backup ${newest.id} is passed over, as ${fault}; backup ${backup.id} is sound and reaches as far`);
    return { ...attempt, stop };
  }
  return null;
}

async function tryBackup(search: Search, backup: ClusterBackup, searched?: Attempt): Promise<Attempt> {
  const { target } = search;
  const untilLsn = searched ? boundAfter(searched.backup, backup) : boundOf(search, backup);
  const { walPath, isForeign } = await layPath(search, backup, untilLsn);
  const own = target.kind === 'name' ? await restorePointsOn(walPath) : [];
  const later = searched?.points.filter(({ lsn }) => own.every((point) => point.lsn !== lsn)) ?? [];
  const points = [...own, ...later].slice(-NAMES_SHOWN_MAX);
  const failed = (why: Attempt['why']): Attempt => ({ backup, walPath, isForeign, points, stop: null, why });
  const stop = await (target.kind === 'time'
    ? stopAtCertainTime(search, walPath, target.timeUs)
    : findStop(walPath, target));
  if (!stop && searched) walPath.gap ??= searched.walPath.gap;
  const endLsn = stop || !searched ? (await walPath.backupEnd()).record.lsn : null;
  if (stop && stop.record.lsn < (endLsn ?? 0n)) return failed('inside');
  if (walPath.carried.control.walLevel === 'minimal' && stop?.record.lsn !== endLsn) return failed('minimal');
  for (const index of walPath.segments.slice(0, stop ? stop.index + 1 : undefined).keys()) {
    const lsn = parseLsn((await walPath.digest(index)).minimalLsn ?? '0/0');
    if (lsn >= parseLsn(backup.cluster.startLsn) && lsn <= (stop?.record.lsn ?? lsn)) return failed('minimal');
  }
  return { ...failed('ran out'), stop };
}

export async function layPath(
  search: PathSearch,
  backup: ClusterBackup,
  untilLsn: bigint | undefined,
): Promise<Pick<Attempt, 'walPath' | 'isForeign'>> {
  const { history, target } = search;
  const { timelines } = history;
  const { id, cluster } = backup;
  const [carried] = await Promise.all([search.carriedBy(backup), timelines.examine(cluster, search.lineage, untilLsn)]);
  const [missing] = timelines.missingFor(cluster);
  if (missing) {
    throw new BackupError(
      missing.cause === 'damaged' ? 'OBJECT_DAMAGED' : 'WAL_MISSING',
      `backup ${id} cannot be made consistent: the archive lacks ${describeGap(missing)}`,
      {
        hint: 'store that segment with `direct-backup wal-push` if a copy survives, or choose another backup with --backup',
      },
    );
  }
  const isForeign =
    (search.isOfOtherCopy && cluster.archivedUntilLsn === null) ||
    (await isForeignTo(cluster, timelines, search.lineage));
  const isAlone = target.kind === 'backup-end' || isForeign;
  const route = isAlone ? { segments: [], gap: null } : timelines.route(cluster, search.lineage, { untilLsn });
  const segments = route.segments.filter(({ startLsn }) => startLsn <= (untilLsn ?? startLsn));
  const gap = segments.length < route.segments.length ? null : route.gap;

  let lineage = isAlone ? timelines.lineage(cluster.timeline) : search.lineage;
  const name = historyName(lineage.timeline);
  if ((isForeign || !timelines.has(name)) && carried.names.includes(name))
    lineage = new Lineage(lineage.timeline, parseHistory(name, String(await carried.read(name))));
  return { walPath: await WalPath.of({ timelines, backup: cluster, carried, lineage }, { segments, gap }), isForeign };
}

function boundAfter(searched: ClusterBackup, { cluster }: ClusterBackup): bigint {
  const stopLsn = laterLsn(parseLsn(searched.cluster.stopLsn), parseLsn(cluster.stopLsn));
  return stopLsn + BigInt(OVERLAP_SEGMENTS * cluster.walSegmentSize);
}

/** No segment that begins after this can matter, so a recent target costs no more in a long archive than in a short one. */
export function boundOf(search: PathSearch, { cluster }: ClusterBackup): bigint | undefined {
  const { history, lineage, target } = search;
  if (target.kind === 'backup-end') return parseLsn(cluster.stopLsn);
  const isPast = ({ cluster: later }: ClusterBackup): boolean =>
    later.role === 'primary' &&
    lineage.includes(later) &&
    parseLsn(later.stopLsn) >= parseLsn(cluster.stopLsn) &&
    (target.kind === 'time'
      ? timestampOf(later.stopTime) > target.timeUs
      : target.kind === 'lsn' && parseLsn(later.startLsn) > target.lsn);
  const later = history.backups.find(isPast);
  // Commits can come between the end of a backup and the time that is noted for it.
  return later && parseLsn(later.cluster.stopLsn) + BigInt(cluster.walSegmentSize);
}

/** Null if commits up to that time may be missing. */
async function stopAtCertainTime(search: Search, walPath: WalPath, timeUs: number): Promise<Stop | null> {
  const { history, lineage, isLive } = search;
  const { isCertain, warning, ...found } = await stopAtTime(walPath, timeUs);
  const endLsn = isCertain ? 0n : (await walPath.last()).record.endLsn;
  const vouches = ({ cluster }: ClusterBackup): boolean =>
    cluster.role === 'primary' &&
    lineage.includes(cluster) &&
    timestampOf(cluster.stopTime) >= timeUs &&
    parseLsn(cluster.stopLsn) <= endLsn;
  // A failover: the next timeline went on from after this commit, and began after that time.
  const takesOver = (timeline: number): boolean => {
    const next = history.timelines.lineage(timeline);
    const { forkLsn } = next;
    const size = walPath.backup.walSegmentSize;
    const first = segmentName({ timeline, startLsn: forkLsn - (forkLsn % BigInt(size)) }, size);
    const isFromHere = next.endOf(lineage.timeline) === forkLsn && found.record.endLsn <= forkLsn && forkLsn <= endLsn;
    const { lastRecordLsn } = history.timelines.findings.of(first);
    const isStreamed = history.timelines.streamed?.has(first) && parseLsn(lastRecordLsn ?? '0/0') >= forkLsn;
    return isFromHere && (history.timelines.has(first) || isStreamed === true);
  };
  const isVouchedFor = isCertain || history.backups.some(vouches);
  if (!isVouchedFor && !(isLive && !walPath.gap && history.timelines.numbers([]).some(takesOver))) return null;
  if (warning) search.warn(warning);
  return isVouchedFor ? { ...found, timeUs } : found;
}

function whichCopy({ id }: ClusterBackup): BackupError {
  const message = `the newest backup, ${id}, is of another copy of the cluster than the archived WAL`;
  return new BackupError('BACKUP_AMBIGUOUS', message, {
    hint: 'choose with --backup (`direct-backup list` shows where each came from), and give clones their own --source',
  });
}
