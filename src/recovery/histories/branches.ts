// The branches of history among a source's backups and its archive. Each timeline has one, or several if copies share its number.

import type { ClusterHistory } from '../../archive/cluster-history.js';
import { isForeignTo } from '../../archive/fingerprint.js';
import type { Lineage } from '../../archive/lineage.js';
import { walkSegments } from '../../archive/segments.js';
import type { Timelines } from '../../archive/timelines.js';
import { firstToCome } from '../../common/iterate.js';
import { parseLsn } from '../../postgres/wal/lsn.js';
import { historyName } from '../../postgres/wal/timeline-history.js';
import { byOrderTaken } from '../../repository/backup-order.js';
import { onlyDamage } from '../../repository/format/damage.js';
import {
  type BackupEvidence,
  type CarriedBy,
  commitSeenBy,
  evidenceOf,
  hasSameFork,
  isSameDirectory,
  mayFollow,
  mayPrecede,
} from './evidence.js';

/** The past of one copy of a cluster. */
export interface HistoryBranch {
  readonly lineage: Lineage;
  /** The backups on it, in the order that they were taken. */
  readonly evidence: readonly BackupEvidence[];
  /** The archive has its timeline, and not another copy's of that number. */
  readonly hasArchive: boolean;
}

/** Lower timelines first. */
export async function branchesOf(history: ClusterHistory, carriedBy: CarriedBy): Promise<HistoryBranch[]> {
  const { timelines, backups } = history;
  const all = await evidenceOf(history, carriedBy);
  const branches: HistoryBranch[] = [];
  /** Those on lower timelines that a later one can have come from. */
  const inherited: BackupEvidence[] = [];
  for (const timeline of timelines.numbers(backups.map(({ cluster }) => cluster))) {
    const own = all.filter(({ lineage }) => lineage.timeline === timeline);
    if (own.length === 0 && !timelines.has(historyName(timeline))) continue;
    const found = await branchesOn(timelines, timeline, own);
    for (const branch of found) {
      const before = inherited.filter(({ backup }) => branch.lineage.includes(backup.cluster));
      branches.push({
        ...branch,
        evidence: [...before, ...branch.evidence].sort((a, b) => byOrderTaken(a.backup, b.backup)),
      });
    }
    for (const one of found.find(({ hasArchive }) => hasArchive)?.evidence ?? own) inherited.push(one);
  }
  return branches;
}

interface Draft extends HistoryBranch {
  readonly evidence: BackupEvidence[];
}

async function branchesOn(
  timelines: Timelines,
  timeline: number,
  own: readonly BackupEvidence[],
): Promise<HistoryBranch[]> {
  const writers = own.filter(({ isWriter }) => isWriter);
  const chains = chainsOf(writers);
  const archived = timelines.numbers([]).includes(timeline)
    ? await archivedBranch(timelines, timeline, writers, chains)
    : null;
  const others = chains
    .filter((chain) => chain !== archived?.evidence)
    .map((evidence): Draft => ({ lineage: (evidence.at(-1) as BackupEvidence).lineage, evidence, hasArchive: false }));
  const branches = [...(archived ? [archived] : []), ...others];
  const lastWriters = new Map(branches.map((branch) => [branch, branch.evidence.at(-1)]));
  for (const standby of own.filter(({ isWriter }) => !isWriter)) {
    const branch = branches.find((one) => {
      const writer = lastWriters.get(one);
      if (one.hasArchive && standby.isArchived) return true;
      return writer ? mayFollow(standby, writer) : hasSameFork(standby, { ...one, forkedUs: null });
    });
    if (branch) branch.evidence.push(standby);
    else branches.push({ lineage: standby.lineage, evidence: [standby], hasArchive: false });
  }
  return branches;
}

/** From each backup that no other goes on from, back to the first. Each is oldest first. */
function chainsOf(writers: readonly BackupEvidence[]): BackupEvidence[][] {
  const parents = new Map<BackupEvidence, BackupEvidence | undefined>();
  const earlier: BackupEvidence[] = [];
  for (const later of writers) {
    // A directory that was pushed before and after another has not been away meanwhile.
    const isAkin = (one: BackupEvidence): boolean =>
      (one.isArchived && later.isArchived) || isSameDirectory(one, later);
    const parent =
      earlier.findLast((one) => isAkin(one) && mayPrecede(one, later)) ??
      earlier.findLast((one) => mayPrecede(one, later));
    parents.set(later, parent);
    earlier.push(later);
  }
  const inner = new Set(parents.values());
  for (const last of writers.filter((one) => !inner.has(one))) {
    // The directory that it seems to have moved from took commits while it ran.
    const left = writers.findLast((one) => commitSeenBy(last, one) > (last.startedUs ?? Infinity));
    inner.delete(left);
  }
  const chains: BackupEvidence[][] = [];
  for (const last of writers.filter((one) => !inner.has(one))) {
    // What a move left behind, and was pushed once more.
    const moved = chains.find((chain) => isLeftBehind(last, chain.at(-1) as BackupEvidence));
    const chain: BackupEvidence[] = [];
    for (let one: BackupEvidence | undefined = last; one; one = parents.get(one))
      if (!moved?.includes(one)) chain.push(one);
    if (moved) moved.unshift(...chain.reverse());
    else chains.push(chain.reverse());
  }
  return chains;
}

function isLeftBehind(stopped: BackupEvidence, other: BackupEvidence): boolean {
  const isEarlier = stopped.atUs <= (other.startedUs ?? other.atUs);
  return stopped.backup.cluster.role === 'stopped' && isEarlier && mayPrecede(stopped, other);
}

/** The one of `chains` that the archive continues; else a branch of the backups that are not of other copies. */
async function archivedBranch(
  timelines: Timelines,
  timeline: number,
  writers: readonly BackupEvidence[],
  chains: readonly BackupEvidence[][],
): Promise<Draft> {
  const archiver = writers.findLast(({ isArchived }) => isArchived);
  const isElsewhere = (one: BackupEvidence): boolean => archiver !== undefined && !isSameDirectory(one, archiver);
  const lineage = timelines.has(historyName(timeline))
    ? timelines.lineage(timeline)
    : ((archiver ?? writers[0])?.lineage ?? timelines.lineage(timeline));
  const isForeign = async (one: BackupEvidence): Promise<boolean> =>
    !one.isArchived &&
    (!hasSameFork(one, { lineage, forkedUs: null }) || (await contradictsArchive(timelines, one, isElsewhere(one))));

  const foreign = new Set<BackupEvidence>();
  const rank = (chain: readonly BackupEvidence[]): number =>
    2 * Number(archiver !== undefined && chain.includes(archiver)) +
    Number(!isElsewhere(chain.at(-1) as BackupEvidence));
  for (const chain of chains.toReversed().sort((a, b) => rank(b) - rank(a))) {
    const last = chain.at(-1) as BackupEvidence;
    if ((!archiver || chain.includes(archiver)) && !(await isForeign(last)))
      return { lineage, evidence: chain, hasArchive: true };
    foreign.add(last);
    for (const one of chain.toReversed().slice(1)) {
      if (!(isElsewhere(one) && isSameDirectory(one, last)) && !(await isForeign(one))) break;
      foreign.add(one);
    }
  }
  return { lineage, evidence: writers.filter((one) => !foreign.has(one)), hasArchive: true };
}

/** `isElsewhere`: it is not of the directory that was last seen to archive. */
async function contradictsArchive(timelines: Timelines, one: BackupEvidence, isElsewhere: boolean): Promise<boolean> {
  const { cluster } = one.backup;
  const lineage = timelines.lineage(cluster.timeline);
  if (await isForeignTo(cluster, timelines, lineage).catch((error: unknown) => void onlyDamage(error))) return true;
  // A copy can be ahead of the archive, so that there is no WAL to compare.
  const all = { lineage, segmentBytes: cluster.walSegmentSize, fromLsn: 0n };
  const last = isElsewhere ? await firstToCome(walkSegments(timelines.listing, all, 'backwards')) : undefined;
  if (last?.timeline !== cluster.timeline) return false;
  const { lastRecordLsn, lastActivityUs } = (await timelines.findings.infoIfSound(last.name))?.summary ?? {};
  if (!lastRecordLsn || !lastActivityUs || parseLsn(lastRecordLsn) >= one.startLsn) return false;
  // A running primary that archives leaves its WAL in the archive.
  return lastActivityUs > (cluster.role === 'primary' ? (one.startedUs ?? one.atUs) : one.atUs);
}
