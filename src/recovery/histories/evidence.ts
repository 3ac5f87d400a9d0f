// A backup as evidence of which copy of a cluster was where, and when.

import type { ClusterBackup, ClusterHistory } from '../../archive/cluster-history.js';
import { Lineage } from '../../archive/lineage.js';
import { timestampOf } from '../../common/time.js';
import { CONTROL_TIME_RESOLUTION_MS } from '../../postgres/control-file.js';
import { parseLsn } from '../../postgres/wal/lsn.js';
import { historyName, parseHistory } from '../../postgres/wal/timeline-history.js';
import { byOrderTaken } from '../../repository/backup-order.js';
import { onlyDamage } from '../../repository/format/damage.js';
import type { CarriedWal } from '../wal-path.js';

const SECOND_US = CONTROL_TIME_RESOLUTION_MS * 1000;

/** Where the timeline of a backup came from, by the history file of the directory that was backed up. */
interface Fork {
  readonly lineage: Lineage;
  readonly forkedUs: number | null;
}

/** What a backup lacks is null. */
export interface BackupEvidence extends Fork {
  readonly backup: ClusterBackup;
  readonly startLsn: bigint;
  readonly stopLsn: bigint;
  readonly nextXid: bigint | null;
  /** The time that its data is of. */
  readonly atUs: number;
  readonly startedUs: number | null;
  readonly madeUs: number | null;
  /** It is of a primary, running or stopped. */
  readonly isWriter: boolean;
  /** Its push found its WAL in the archive, so it is of the copy that archives. */
  readonly isArchived: boolean;
}

export type CarriedBy = (backup: ClusterBackup) => Promise<CarriedWal>;

/** In the order of the backups. One is opened only if nothing else tells where its timeline came from. */
export async function evidenceOf(
  { backups, timelines }: ClusterHistory,
  carriedBy: CarriedBy,
): Promise<BackupEvidence[]> {
  const carriedForks = new Map<string, Fork>();
  const forkOf = async (backup: ClusterBackup): Promise<Fork> => {
    const { timeline, origin } = backup.cluster;
    if (origin?.ancestors.length) {
      const ancestors = origin.ancestors.map((one) => ({ ...one, endLsn: parseLsn(one.endLsn) }));
      return { lineage: new Lineage(timeline, ancestors), forkedUs: timestampOrNull(origin.forkedAt) };
    }
    const archived = { lineage: timelines.lineage(timeline), forkedUs: null };
    if (origin || timeline === 1 || timelines.has(historyName(timeline))) return archived;
    const key = `${timeline} ${placeOf(backup)}`;
    const fork =
      carriedForks.get(key) ?? (await carriedFork(backup, carriedBy).catch((error: unknown) => void onlyDamage(error)));
    if (fork) carriedForks.set(key, fork);
    return fork ?? archived;
  };

  const evidence: BackupEvidence[] = [];
  for (const backup of backups) {
    const { role, mayLag, startLsn, stopLsn, archivedUntilLsn, origin } = backup.cluster;
    evidence.push({
      ...(await forkOf(backup)),
      backup,
      startLsn: parseLsn(startLsn),
      stopLsn: parseLsn(stopLsn),
      nextXid: origin ? BigInt(origin.nextXid) : null,
      atUs: dataTimeOf(backup),
      startedUs: timestampOrNull(origin?.startedAt),
      madeUs: timestampOrNull(origin?.madeAt),
      isWriter: role === 'primary' || (role === 'stopped' && !mayLag),
      isArchived: archivedUntilLsn !== null,
    });
  }
  return evidence;
}

/** Whether the primary that `later` is of can have gone on from `earlier`, on one timeline. */
export function mayPrecede(earlier: BackupEvidence, later: BackupEvidence): boolean {
  if (!hasSameFork(earlier, later) || earlier.stopLsn > later.stopLsn) return false;
  if (earlier.isArchived && later.isArchived) return true;
  if (earlier.stopLsn === later.stopLsn)
    return earlier.backup.cluster.walMark?.hash === later.backup.cluster.walMark?.hash;
  if (hasMoreXids(earlier, later)) return false;
  if (placeOf(earlier.backup) === placeOf(later.backup)) return true;
  return earlier.stopLsn <= later.startLsn && !forkedApart(earlier, later) && !ranSideBySide(earlier, later);
}

/** Whether a standby can have followed the primary that `writer` is of. It may lag by any amount. */
export function mayFollow(standby: BackupEvidence, writer: BackupEvidence): boolean {
  if (!hasSameFork(standby, writer)) return false;
  if (standby.startLsn <= writer.stopLsn) return true;
  const isOvertaken = writer.backup.cluster.role === 'primary' && byOrderTaken(writer.backup, standby.backup) > 0;
  return !isOvertaken && !hasMoreXids(writer, standby);
}

/** A directory keeps its identity when it is renamed, or its disk goes to another host. */
export function isSameDirectory({ backup: a }: BackupEvidence, { backup: b }: BackupEvidence): boolean {
  const [own, other] = [a.cluster.origin, b.cluster.origin];
  return own && other ? own.directory === other.directory : placeOf(a) === placeOf(b);
}

export function hasSameFork({ lineage: a }: Fork, { lineage: b }: Fork): boolean {
  return a.forkLsn === b.forkLsn || a.forkLsn === 0n || b.forkLsn === 0n;
}

/** Two restores of one backup take the same number at the same position. A copy may lose the fraction of a second. */
export function forkedApart({ forkedUs: a }: Fork, { forkedUs: b }: Fork): boolean {
  if (a === null || b === null) return false;
  return Math.min(a, b) % SECOND_US === 0 ? Math.abs(a - b) >= SECOND_US : a !== b;
}

/** The last commit that the push of `observer` saw in the directory that `one` is of; 0 if it saw none. */
export function commitSeenBy({ backup: observer }: BackupEvidence, { backup: one }: BackupEvidence): number {
  const { sibling } = observer.cluster.origin ?? {};
  const isThat = sibling?.dir === one.summary.dir && observer.summary.host === one.summary.host;
  return isThat && sibling.timeline === one.cluster.timeline ? (timestampOrNull(sibling.lastCommitAt) ?? 0) : 0;
}

export function placeOf({ summary: { dir, host } }: ClusterBackup): string {
  return `${dir} on ${host}`;
}

function hasMoreXids(a: BackupEvidence, b: BackupEvidence): boolean {
  return a.nextXid !== null && b.nextXid !== null && a.nextXid > b.nextXid;
}

function ranSideBySide(a: BackupEvidence, b: BackupEvidence): boolean {
  if (a.startedUs === null || b.startedUs === null || a.startedUs === b.startedUs) return false;
  return Math.max(a.startedUs, b.startedUs) < Math.min(a.atUs, b.atUs);
}

/** Where it comes from pg_control, `stopTime` is the end of a second. */
function dataTimeOf({ cluster: { role, stopTime, origin } }: ClusterBackup): number {
  const stopUs = timestampOf(stopTime);
  if (role === 'primary' || stopUs % SECOND_US !== 0) return stopUs;
  const exactUs = timestampOrNull(origin?.checkpointedAt) ?? stopUs;
  return exactUs < stopUs ? Math.max(exactUs, stopUs - SECOND_US) : stopUs - SECOND_US;
}

async function carriedFork(backup: ClusterBackup, carriedBy: CarriedBy): Promise<Fork | undefined> {
  const { timeline } = backup.cluster;
  const name = historyName(timeline);
  const carried = await carriedBy(backup);
  if (!carried.names.includes(name)) return undefined;
  const ancestors = parseHistory(name, String(await carried.read(name)));
  return { lineage: new Lineage(timeline, ancestors), forkedUs: carried.modifiedUs(name) };
}

function timestampOrNull(time: string | null | undefined): number | null {
  return time ? timestampOf(time) : null;
}
