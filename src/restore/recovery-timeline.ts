import { BackupError } from '../errors.js';
import { historyName } from '../postgres/timeline-history.js';
import type { ClusterBackup, ClusterHistory } from '../wal/cluster-history.js';
import type { Lineage } from '../wal/lineage.js';
import { describeMoment, momentOf } from '../wal/moments.js';
import type { NamedSegment } from '../wal/timelines.js';

/** The timeline to follow: the one asked for; else the highest, of those that `named` lies on if it is given. */
export async function chooseTimeline(
  history: ClusterHistory,
  asked: number | undefined,
  named: ClusterBackup | null,
): Promise<Lineage> {
  const { timelines, backups } = history;
  const known = timelines.numbers(backups.map(({ cluster }) => cluster));
  if (asked !== undefined) {
    if (known.includes(asked)) return timelines.lineage(asked);
    throw new BackupError('TARGET_UNREACHABLE', `the repository knows no timeline ${asked} of this cluster`, {
      hint: `its timelines are ${known.join(', ')}, in decimal`,
    });
  }
  // Without it there is no telling which timeline leads where.
  if (timelines.damagedHistories[0]) throw timelines.damagedHistories[0];

  const candidates = known
    .map((timeline) => timelines.lineage(timeline))
    .filter((lineage) => !named || lineage.includes(named.cluster));
  const highest = candidates.at(-1) as Lineage;
  const strays = timelines.segmentsOf(highest, false);
  const highestUs = await lastSignOfLife(history, highest.timeline, timelines.segmentsOf(highest), backups);
  for (const { timeline } of candidates.slice(0, -1)) {
    const strayBackups = backups.filter(({ cluster }) => !highest.includes(cluster));
    const otherUs = await lastSignOfLife(history, timeline, strays, strayBackups);
    if (otherUs <= highestUs) continue;
    // A test copy that was promoted with archiving on has the highest timeline, while production goes on.
    const until = highestUs > 0 ? `only to ${describeMoment(highestUs)}` : 'to nothing of its own';
    throw new BackupError(
      'TIMELINE_AMBIGUOUS',
      `timeline ${highest.timeline} is the highest but goes ${until}, while timeline ${timeline} goes on to ${describeMoment(otherUs)}`,
      {
        hint: `choose with --timeline ${timeline} or --timeline ${highest.timeline}; a promoted test copy is the usual cause of a stray timeline`,
      },
    );
  }
  return highest;
}

/** When a timeline's history file was archived, which is about when it began; null if it has none there. */
export async function birthOf({ timelines }: ClusterHistory, timeline: number): Promise<number | null> {
  const name = historyName(timeline);
  return timelines.files.some((file) => file.name === name) ? momentOf((await timelines.info(name)).archivedAt) : null;
}

/** The time of the last of those segments and backups that are on `timeline`; 0 when none is. */
async function lastSignOfLife(
  { timelines }: ClusterHistory,
  timeline: number,
  segments: readonly NamedSegment[],
  backups: readonly ClusterBackup[],
): Promise<number> {
  const name = segments.findLast((segment) => segment.timeline === timeline)?.name;
  const last = timelines.files.find((file) => file.name === name);
  const info = last && (await timelines.infoIfSound(last.name));
  const walUs = info?.summary?.lastActivityUs ?? (last?.modifiedAt.getTime() ?? 0) * 1000;
  return backups.reduce(
    (latest, { cluster }) => (cluster.timeline === timeline ? Math.max(latest, momentOf(cluster.stopTime)) : latest),
    walUs,
  );
}
