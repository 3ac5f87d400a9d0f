import { BackupError } from '../errors.js';
import { historyName } from '../postgres/timeline-history.js';
import type { ClusterBackup, ClusterHistory } from '../wal/cluster-history.js';
import type { Lineage } from '../wal/lineage.js';
import { describeMoment } from '../wal/moments.js';
import { beginningOf, lastSignOfLife } from './timeline-life.js';

/**
 * The timeline to follow: the one asked for; else the highest, of those that `named` lies on if it is given, and of
 * those that were live by `timeUs` if that is.
 */
export async function chooseTimeline(
  history: ClusterHistory,
  asked: number | undefined,
  named: ClusterBackup | null,
  timeUs?: number,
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

  const isPlaced = (timeline: number): boolean =>
    timelines.has(historyName(timeline)) || backups.some(({ cluster }) => cluster.timeline === timeline);
  const candidates = known
    .filter(isPlaced)
    .map((timeline) => timelines.lineage(timeline))
    .filter((lineage) => !named || lineage.includes(named.cluster));
  for (;;) {
    const highest = candidates.pop() as Lineage;
    const rivals = await rivalsOf(history, highest, candidates);
    if (timeUs !== undefined && candidates.length > 0) {
      const { bornUs, firstCommitUs } = await beginningOf(history, highest);
      // A replacement can be made ready while the original still takes commits.
      if (bornUs > timeUs || (firstCommitUs > timeUs && rivals.some(({ untilUs }) => untilUs > timeUs))) continue;
    }
    const own = timelines.segmentsOf(highest, segmentBytesOf(history));
    const highestUs = await lastSignOfLife(history, highest.timeline, own, backups);
    const rival = rivals.find(({ untilUs }) => untilUs > highestUs);
    if (rival) throw whichTimeline({ timeline: highest.timeline, untilUs: highestUs }, rival);
    return highest;
  }
}

interface Life {
  readonly timeline: number;
  readonly untilUs: number;
}

/** How long each of `others` was written to, beyond what it shares with `lineage`. */
async function rivalsOf(history: ClusterHistory, lineage: Lineage, others: readonly Lineage[]): Promise<Life[]> {
  const strays = history.timelines.segmentsOf(lineage, segmentBytesOf(history), false);
  const strayBackups = history.backups.filter(({ cluster }) => !lineage.includes(cluster));
  const lives: Life[] = [];
  for (const { timeline } of others)
    lives.push({ timeline, untilUs: await lastSignOfLife(history, timeline, strays, strayBackups) });
  return lives;
}

function segmentBytesOf({ backups }: ClusterHistory): number {
  return (backups.at(-1) as ClusterBackup).cluster.walSegmentSize;
}

// A test copy that was promoted with archiving on has the highest timeline, while production goes on.
function whichTimeline(highest: Life, other: Life): BackupError {
  const until = highest.untilUs > 0 ? `only to ${describeMoment(highest.untilUs)}` : 'to nothing of its own';
  return new BackupError(
    'TIMELINE_AMBIGUOUS',
    `timeline ${highest.timeline} is the highest but goes ${until}, while timeline ${other.timeline} goes on to ${describeMoment(other.untilUs)}`,
    {
      hint: `choose with --timeline ${other.timeline} or --timeline ${highest.timeline}; a promoted test copy is the usual cause of a stray timeline`,
    },
  );
}
