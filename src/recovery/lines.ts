// The lines of descent among a source's backups and its archive. Each timeline has one, or several if copies share its number.

import { parseLsn } from '../postgres/lsn.js';
import { historyName } from '../postgres/timeline-history.js';
import { byOrderTaken } from '../repository/backup-order.js';
import { onlyDamage } from '../repository/damage.js';
import type { ClusterHistory } from '../wal/cluster-history.js';
import type { Lineage } from '../wal/lineage.js';
import type { Timelines } from '../wal/timelines.js';
import { isForeignTo } from '../wal/wal-mark.js';
import {
  type CarriedBy,
  commitSeenBy,
  hasSameFork,
  isSameDirectory,
  mayFollow,
  mayPrecede,
  type Sighting,
  sightingsOf,
} from './sighting.js';

/** The past of one copy of a cluster. */
export interface Line {
  readonly lineage: Lineage;
  /** The backups on the way, in the order that they were taken. */
  readonly sightings: readonly Sighting[];
  /** The archive has its timeline, and not another copy's of that number. */
  readonly hasArchive: boolean;
}

/** Lower timelines first. */
export async function linesOf(history: ClusterHistory, carriedBy: CarriedBy): Promise<Line[]> {
  const { timelines, backups } = history;
  const all = await sightingsOf(history, carriedBy);
  const lines: Line[] = [];
  /** Those on lower timelines that a later one can have come from. */
  const inherited: Sighting[] = [];
  for (const timeline of timelines.numbers(backups.map(({ cluster }) => cluster))) {
    const own = all.filter(({ lineage }) => lineage.timeline === timeline);
    if (own.length === 0 && !timelines.has(historyName(timeline))) continue;
    const found = await linesOn(timelines, timeline, own);
    for (const line of found) {
      const before = inherited.filter(({ backup }) => line.lineage.includes(backup.cluster));
      lines.push({
        ...line,
        sightings: [...before, ...line.sightings].sort((a, b) => byOrderTaken(a.backup, b.backup)),
      });
    }
    for (const sighting of found.find(({ hasArchive }) => hasArchive)?.sightings ?? own) inherited.push(sighting);
  }
  return lines;
}

interface Draft extends Line {
  readonly sightings: Sighting[];
}

async function linesOn(timelines: Timelines, timeline: number, own: readonly Sighting[]): Promise<Line[]> {
  const writers = own.filter(({ isWriter }) => isWriter);
  const chains = chainsOf(writers);
  const archived = timelines.numbers([]).includes(timeline)
    ? await archiveLine(timelines, timeline, writers, chains)
    : null;
  const others = chains
    .filter((chain) => chain !== archived?.sightings)
    .map((sightings): Draft => ({ lineage: (sightings.at(-1) as Sighting).lineage, sightings, hasArchive: false }));
  const lines = [...(archived ? [archived] : []), ...others];
  const lastWriters = new Map(lines.map((line) => [line, line.sightings.at(-1)]));
  for (const standby of own.filter(({ isWriter }) => !isWriter)) {
    const line = lines.find((one) => {
      const writer = lastWriters.get(one);
      if (one.hasArchive && standby.isArchived) return true;
      return writer ? mayFollow(standby, writer) : hasSameFork(standby, { ...one, forkedUs: null });
    });
    if (line) line.sightings.push(standby);
    else lines.push({ lineage: standby.lineage, sightings: [standby], hasArchive: false });
  }
  return lines;
}

/** From each backup that no other goes on from, back to the first. Each is oldest first. */
function chainsOf(writers: readonly Sighting[]): Sighting[][] {
  const parents = new Map<Sighting, Sighting | undefined>();
  const earlier: Sighting[] = [];
  for (const later of writers) {
    // A directory that was pushed before and after another has not been away meanwhile.
    const isAkin = (one: Sighting): boolean => (one.isArchived && later.isArchived) || isSameDirectory(one, later);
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
  const chains: Sighting[][] = [];
  for (const last of writers.filter((one) => !inner.has(one))) {
    // What a move left behind, and was pushed once more.
    const moved = chains.find((chain) => isLeftBehind(last, chain.at(-1) as Sighting));
    const chain: Sighting[] = [];
    for (let one: Sighting | undefined = last; one; one = parents.get(one)) if (!moved?.includes(one)) chain.push(one);
    if (moved) moved.unshift(...chain.reverse());
    else chains.push(chain.reverse());
  }
  return chains;
}

function isLeftBehind(stopped: Sighting, other: Sighting): boolean {
  const isEarlier = stopped.atUs <= (other.startedUs ?? other.atUs);
  return stopped.backup.cluster.role === 'stopped' && isEarlier && mayPrecede(stopped, other);
}

/** The one of `chains` that the archive continues; else a line of the backups that are not of other copies. */
async function archiveLine(
  timelines: Timelines,
  timeline: number,
  writers: readonly Sighting[],
  chains: readonly Sighting[][],
): Promise<Draft> {
  const archiver = writers.findLast(({ isArchived }) => isArchived);
  const isElsewhere = (one: Sighting): boolean => archiver !== undefined && !isSameDirectory(one, archiver);
  const lineage = timelines.has(historyName(timeline))
    ? timelines.lineage(timeline)
    : ((archiver ?? writers[0])?.lineage ?? timelines.lineage(timeline));
  const isForeign = async (one: Sighting): Promise<boolean> =>
    !one.isArchived &&
    (!hasSameFork(one, { lineage, forkedUs: null }) || (await contradictsArchive(timelines, one, isElsewhere(one))));

  const foreign = new Set<Sighting>();
  const rank = (chain: readonly Sighting[]): number =>
    2 * Number(archiver !== undefined && chain.includes(archiver)) + Number(!isElsewhere(chain.at(-1) as Sighting));
  for (const chain of chains.toReversed().sort((a, b) => rank(b) - rank(a))) {
    const last = chain.at(-1) as Sighting;
    if ((!archiver || chain.includes(archiver)) && !(await isForeign(last)))
      return { lineage, sightings: chain, hasArchive: true };
    foreign.add(last);
    for (const one of chain.toReversed().slice(1)) {
      if (!(isElsewhere(one) && isSameDirectory(one, last)) && !(await isForeign(one))) break;
      foreign.add(one);
    }
  }
  return { lineage, sightings: writers.filter((one) => !foreign.has(one)), hasArchive: true };
}

/** `isElsewhere`: it is not of the directory that was last seen to archive. */
async function contradictsArchive(timelines: Timelines, one: Sighting, isElsewhere: boolean): Promise<boolean> {
  const { cluster } = one.backup;
  const lineage = timelines.lineage(cluster.timeline);
  if (await isForeignTo(cluster, timelines, lineage).catch((error: unknown) => void onlyDamage(error))) return true;
  // A copy can be ahead of the archive, so that there is no WAL to compare.
  const last = timelines.segmentsOf(lineage, cluster.walSegmentSize).at(-1);
  if (!isElsewhere || last?.timeline !== cluster.timeline) return false;
  const { lastRecordLsn, lastActivityUs } = (await timelines.findings.infoIfSound(last.name))?.summary ?? {};
  if (!lastRecordLsn || !lastActivityUs || parseLsn(lastRecordLsn) >= one.startLsn) return false;
  // A running primary that archives leaves its WAL in the archive.
  return lastActivityUs > (cluster.role === 'primary' ? (one.startedUs ?? one.atUs) : one.atUs);
}
