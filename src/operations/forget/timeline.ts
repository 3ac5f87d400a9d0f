import type { ClusterBackup, ClusterHistory } from '../../archive/cluster-history.js';
import type { ArchivedFile } from '../../archive/folder.js';
import { BackupError, usageError } from '../../common/errors.js';
import type { Job } from '../../job/job.js';
import { parseSegmentName, timelineOf } from '../../postgres/wal/segment.js';
import { historyName } from '../../postgres/wal/timeline-history.js';
import { branchesOf, type HistoryBranch } from '../../recovery/histories/branches.js';
import { placeOf } from '../../recovery/histories/evidence.js';
import { judgeHistories, liveBranches } from '../../recovery/histories/histories.js';
import { carriedIn } from '../../recovery/latest-backup.js';
import { isClusterSource } from '../../repository/format/source-identity.js';
import type { OpenedRepository } from '../../repository/open.js';
import { markObject } from '../../repository/records/marks.js';
import { ofSource } from '../../repository/select-backup.js';
import type { PieceFolder } from '../prune/pieces.js';
import { onlySource, type Part, type Selection } from './selection.js';

/** The backups and the WAL of a timeline, from where the last that descends from it left it. */
export async function timelineToForget(
  job: Job,
  opened: OpenedRepository,
  timeline: number,
  ofName: string | undefined,
): Promise<Selection> {
  const backups = ofSource(await opened.repository.listBackups(), ofName);
  const sources = [...new Set(backups.map(({ source }) => source))].filter(isClusterSource).sort();
  const source = onlySource(sources, backups);
  return {
    source,
    kind: 'timeline',
    async partOf({ history, streamed }) {
      const known = history?.timelines.numbers(history.backups.map(({ cluster }) => cluster)) ?? [];
      if (!history || !known.includes(timeline)) {
        throw usageError(
          `the repository knows no timeline ${timeline} of ${source}`,
          `its timelines are ${known.join(', ')}, in decimal`,
        );
      }
      // Without it there is no telling which timeline leads where.
      const { damagedHistories } = history.timelines;
      const damage = damagedHistories.find(({ object }) => !object.endsWith(historyName(timeline)));
      if (damage) throw damage;
      const branches = await branchesOf(history, carriedIn(job, opened));
      await refuseInUse(history, branches, timeline);
      return partOf(history, branches, streamed, timeline);
    },
  };
}

/** A number is soon mistyped, and two copies can have the same. The ids of their backups leave no doubt. */
async function refuseInUse(
  history: ClusterHistory,
  branches: readonly HistoryBranch[],
  timeline: number,
): Promise<void> {
  const backupsOn = ({ evidence }: HistoryBranch): ClusterBackup[] =>
    evidence.flatMap(({ backup }) => (backup.cluster.timeline === timeline ? backup : []));
  const refusal = (why: string): BackupError =>
    new BackupError('BACKUP_NEEDED', `cannot forget timeline ${timeline} of ${history.source}: ${why}`, {
      hint: "first forget each of the stray one's backups by its id; `direct-backup list` shows where each came from",
    });
  const places = branches.flatMap((branch) =>
    branch.lineage.timeline === timeline ? backupsOn(branch).slice(-1) : [],
  );
  if (places.length > 1) throw refusal(`it is the number of both ${places.map(placeOf).join(' and ')}`);
  const [live, ...rivals] = liveBranches(await judgeHistories(history, branches));
  const own = live?.lineage.timeline === timeline && rivals.length === 0 ? backupsOn(live).at(-1) : undefined;
  if (own && !own.cluster.origin?.isSealed)
    throw refusal(`it is the one that a plain restore follows, and ${placeOf(own)} was backed up on it`);
}

function partOf(
  history: ClusterHistory,
  branches: readonly HistoryBranch[],
  streamed: readonly PieceFolder[],
  timeline: number,
): Part {
  const { source, timelines, backups } = history;
  const segmentsOn = (number: number): ArchivedFile[] =>
    timelines.listing.places.flatMap(
      (one) => (one.timeline === number && timelines.listing.folder(one.name)?.files()) || [],
    );
  const streamedOn = (number: number): PieceFolder[] =>
    streamed.filter(({ segment }) => timelineOf(segment) === number);
  const needed = (why: string): BackupError =>
    new BackupError('BACKUP_NEEDED', `cannot forget timeline ${timeline} of ${source}: ${why}`, {
      hint: 'forget the later timeline first if that is the stray one; `direct-backup prune` thins out the past',
    });
  const known = timelines.numbers(backups.map(({ cluster }) => cluster));
  const isOn = (number: number) => backups.filter(({ cluster }) => cluster.timeline === number);
  const holdsAny = (number: number): boolean =>
    segmentsOn(number).length + isOn(number).length > 0 || streamedOn(number).some(({ activeMs }) => activeMs > 0);
  const later = known.filter((number) => number > timeline && holdsAny(number));
  const unplaced = later.find(
    (number) => !branches.some(({ lineage }) => lineage.timeline === number && lineage.forkLsn > 0n),
  );
  if (unplaced !== undefined)
    throw needed(`timeline ${unplaced} may descend from it, and ${historyName(unplaced)} is missing`);

  const descendants = branches.filter(({ lineage }) => later.includes(lineage.timeline) && lineage.endOf(timeline));
  const inherited = new Set(descendants.flatMap(({ evidence }) => evidence.map(({ backup }) => backup)));
  const going = new Set(isOn(timeline).filter((backup) => !inherited.has(backup)));
  const staying = backups.filter((backup) => !going.has(backup));
  const ownWal = new Set(staying.flatMap(({ cluster }) => timelines.neededBy(cluster).map(({ name }) => name)));
  // The segment in which a descendant forks is whole only on the descendant's timeline.
  const isInherited = (name: string): boolean =>
    ownWal.has(name.slice(0, 24)) ||
    [...new Set(backups.map(({ cluster }) => cluster.walSegmentSize))].some((size) => {
      const startLsn = parseSegmentName(name.slice(0, 24), size)?.startLsn;
      return descendants.some(
        ({ lineage }) => startLsn !== undefined && startLsn + BigInt(size) <= (lineage.endOf(timeline) ?? 0n),
      );
    });
  // The latest first, so that a run which is killed leaves no gap.
  const wal = segmentsOn(timeline)
    .filter(({ name }) => !isInherited(name))
    .reverse();
  const pieces = streamedOn(timeline).filter(({ segment }) => !isInherited(segment));
  // A push of a descendant may be all that shows that it went on.
  const isSeen = staying.some(({ cluster }) => cluster.origin?.sibling?.timeline === timeline);
  if (
    descendants.length > 0 &&
    going.size + wal.length + pieces.length === 0 &&
    !isSeen &&
    !timelines.forgotten.has(timeline)
  )
    throw needed(`timeline ${descendants.at(-1)?.lineage.timeline} descends from all that is left of it`);
  // A standby that is promoted takes the next number that it knows to be free, and must be able to archive its history.
  // But PostgreSQL stops looking at the first number without one, so only the highest can go.
  const isEmptied = (number: number): boolean =>
    number === timeline
      ? descendants.length === 0 && wal.length === segmentsOn(number).length
      : timelines.forgotten.has(number) && !holdsAny(number);
  const spent = known.slice(known.findLastIndex((number) => !isEmptied(number)) + 1).reverse();
  const histories = spent.flatMap((number) => timelines.listing.file(historyName(number)) ?? []);
  const marked = spent.filter((number) => timelines.forgotten.has(number));
  return {
    ids: [...going].map(({ id }) => id),
    wal: [...wal, ...histories].map(({ object, bytes }) => ({ name: object, bytes })),
    pieces,
    records: marked.map((number) => markObject('trimmed', source, historyName(number))),
    trimmed: [
      ...spent.map((number) => historyName(number).slice(0, 8)),
      ...(spent.includes(timeline) ? [] : [historyName(timeline)]),
    ],
  };
}
