import { BackupError } from '../../errors.js';
import type { Job } from '../../pipeline/job.js';
import type { OpenedRepository } from '../../pipeline/open-repository.js';
import { historyName } from '../../postgres/timeline-history.js';
import { parseSegmentName } from '../../postgres/wal-segment.js';
import { judgeHistories, liveLines } from '../../recovery/histories.js';
import { type Line, linesOf } from '../../recovery/lines.js';
import { placeOf } from '../../recovery/sighting.js';
import { markObject } from '../../repository/marks.js';
import { retiredSources } from '../../repository/retired-sources.js';
import { ofSource } from '../../repository/select-backup.js';
import { isClusterSource } from '../../repository/source-identity.js';
import { carriedIn } from '../../restore/latest-backup.js';
import type { ClusterBackup, ClusterHistory } from '../../wal/cluster-history.js';
import type { ArchivedFile } from '../../wal/wal-archive.js';
import { onlySource, type Part, type Subject } from './subject.js';

/** The backups and the WAL of a timeline, from where the last that descends from it left it. */
export async function timelineToForget(
  job: Job,
  opened: OpenedRepository,
  timeline: number,
  ofName: string | undefined,
): Promise<Subject> {
  const backups = ofSource(await opened.repository.listBackups(), ofName);
  const retired = [...retiredSources(backups).keys()];
  const sources = [...new Set(backups.map(({ source }) => source))].filter(isClusterSource).sort();
  const source = onlySource(sources, new Map(retired.map((one) => [one, 'retired'])));
  return {
    source,
    kind: 'timeline',
    async partOf({ history }) {
      const known = history?.timelines.numbers(history.backups.map(({ cluster }) => cluster)) ?? [];
      if (!history || !known.includes(timeline)) {
        throw new BackupError('USAGE', `the repository knows no timeline ${timeline} of ${source}`, {
          hint: `its timelines are ${known.join(', ')}, in decimal`,
        });
      }
      // Without it there is no telling which timeline leads where.
      const { damagedHistories } = history.timelines;
      const damage = damagedHistories.find(({ object }) => !object.endsWith(historyName(timeline)));
      if (damage) throw damage;
      const lines = await linesOf(history, carriedIn(job, opened));
      await refuseInUse(history, lines, timeline);
      return partOf(history, lines, timeline);
    },
  };
}

/** A number is soon mistyped, and two copies can have the same. The ids of their backups leave no doubt. */
async function refuseInUse(history: ClusterHistory, lines: readonly Line[], timeline: number): Promise<void> {
  const backupsOn = ({ sightings }: Line): ClusterBackup[] =>
    sightings.flatMap(({ backup }) => (backup.cluster.timeline === timeline ? backup : []));
  const refusal = (why: string): BackupError =>
    new BackupError('BACKUP_NEEDED', `cannot forget timeline ${timeline} of ${history.source}: ${why}`, {
      hint: "first forget each of the stray one's backups by its id; `direct-backup list` shows where each came from",
    });
  const places = lines.flatMap((line) => (line.lineage.timeline === timeline ? backupsOn(line).slice(-1) : []));
  if (places.length > 1) throw refusal(`it is the number of both ${places.map(placeOf).join(' and ')}`);
  const [live, ...rivals] = liveLines(await judgeHistories(history, lines));
  const own = live?.lineage.timeline === timeline && rivals.length === 0 ? backupsOn(live).at(-1) : undefined;
  if (own && !own.cluster.origin?.isSealed)
    throw refusal(`it is the one that a plain restore follows, and ${placeOf(own)} was backed up on it`);
}

function partOf(history: ClusterHistory, lines: readonly Line[], timeline: number): Part {
  const { source, timelines, backups } = history;
  const segmentsOn = (number: number): ArchivedFile[] =>
    timelines.files.filter(({ name }) => parseSegmentName(name.slice(0, 24), 1)?.timeline === number);
  const isOn = (number: number) => backups.filter(({ cluster }) => cluster.timeline === number);
  const later = timelines
    .numbers(backups.map(({ cluster }) => cluster))
    .filter((number) => number > timeline && segmentsOn(number).length + isOn(number).length > 0);
  const unplaced = later.find(
    (number) => !lines.some(({ lineage }) => lineage.timeline === number && lineage.forkLsn > 0n),
  );
  if (unplaced !== undefined)
    throw needed(timeline, `timeline ${unplaced} may descend from it, and ${historyName(unplaced)} is missing`, source);

  const heirs = lines.filter(({ lineage }) => later.includes(lineage.timeline) && lineage.endOf(timeline));
  const inherited = new Set(heirs.flatMap(({ sightings }) => sightings.map(({ backup }) => backup)));
  const going = new Set(isOn(timeline).filter((backup) => !inherited.has(backup)));
  const staying = backups.filter((backup) => !going.has(backup));
  const ownWal = new Set(staying.flatMap(({ cluster }) => timelines.neededBy(cluster).map(({ name }) => name)));
  // The segment in which an heir forks is whole only on the heir's timeline.
  const isInherited = (name: string): boolean =>
    ownWal.has(name.slice(0, 24)) ||
    [...new Set(backups.map(({ cluster }) => cluster.walSegmentSize))].some((size) => {
      const startLsn = parseSegmentName(name.slice(0, 24), size)?.startLsn;
      return heirs.some(
        ({ lineage }) => startLsn !== undefined && startLsn + BigInt(size) <= (lineage.endOf(timeline) ?? 0n),
      );
    });
  // The latest first, so that a run which is killed leaves no gap.
  const wal = segmentsOn(timeline)
    .filter(({ name }) => !isInherited(name))
    .reverse();
  // A push of an heir may be all that shows that it went on.
  const isSeen = staying.some(({ cluster }) => cluster.origin?.sibling?.timeline === timeline);
  if (heirs.length > 0 && going.size + wal.length === 0 && !isSeen && !timelines.forgotten.has(timeline))
    throw needed(timeline, `timeline ${heirs.at(-1)?.lineage.timeline} descends from all that is left of it`, source);
  // A standby that is promoted takes the next number that it knows to be free, and must be able to archive its history.
  // But PostgreSQL stops looking at the first number without one, so only the highest can go.
  const isEmptied = (number: number): boolean =>
    number === timeline
      ? heirs.length === 0 && wal.length === segmentsOn(number).length
      : timelines.forgotten.has(number) && segmentsOn(number).length + isOn(number).length === 0;
  const known = timelines.numbers(backups.map(({ cluster }) => cluster));
  const spent = known.slice(known.findLastIndex((number) => !isEmptied(number)) + 1).reverse();
  const histories = spent.flatMap((number) => timelines.files.filter(({ name }) => name === historyName(number)));
  const marked = spent.filter((number) => timelines.forgotten.has(number));
  return {
    ids: [...going].map(({ id }) => id),
    wal: [...wal, ...histories].map(({ object, bytes }) => ({ name: object, bytes })),
    records: marked.map((number) => markObject('trimmed', source, historyName(number))),
    trimmed: [
      ...spent.map((number) => historyName(number).slice(0, 8)),
      ...(spent.includes(timeline) ? [] : [historyName(timeline)]),
    ],
  };
}

function needed(timeline: number, why: string, source: string): BackupError {
  return new BackupError('BACKUP_NEEDED', `cannot forget timeline ${timeline} of ${source}: ${why}`, {
    hint: 'forget the later timeline first if that is the stray one; `direct-backup prune` thins out the past',
  });
}
