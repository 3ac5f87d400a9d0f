import pLimit from 'p-limit';
import { timestampOf } from '../common/time.js';
import type { ClusterInfo } from '../postgres/cluster-info.js';
import { laterLsn, parseLsn } from '../postgres/wal/lsn.js';
import { onlyDamage } from '../repository/format/damage.js';
import type { Gap } from './gaps.js';
import type { Lineage } from './lineage.js';
import { walkSegments } from './segments.js';
import type { Route, RouteSegment, Timelines } from './timelines.js';

const RANGES_AT_ONCE = 16;

/** An unbroken range of one timeline's past that starts at the end of a backup. */
export interface RecoverableRange {
  readonly timeline: number;
  readonly fromUs: number;
  /** The last commit in it. */
  toUs: number;
  readonly fromLsn: bigint;
  readonly endLsn: bigint;
  /** What ends it, unless it is the end of the archive or of what prune left. */
  gap: Gap | null;
}

/** All that can be recovered, by timeline and then by time. A backup with no WAL after it gives a single moment. */
export async function recoverableRanges(
  timelines: Timelines,
  backups: readonly ClusterInfo[],
): Promise<RecoverableRange[]> {
  await timelines.listing.list();
  const usable = backups.filter((backup) => timelines.missingFor(backup).length === 0);
  usable.sort((a, b) => timestampOf(a.stopTime) - timestampOf(b.stopTime));
  const ranges: RecoverableRange[] = [];
  const endings: (() => Promise<void>)[] = [];
  for (const timeline of timelines.numbers(usable)) {
    const lineage = timelines.lineage(timeline);
    let current: RecoverableRange | undefined;
    let earlier: { readonly backup: ClusterInfo; readonly route: Route } | undefined;
    for (const backup of usable.filter((candidate) => lineage.includes(candidate))) {
      const [fromLsn, fromUs] = [parseLsn(backup.stopLsn), timestampOf(backup.stopTime)];
      if (!earlier || !passes(earlier.backup, earlier.route, backup))
        earlier = { backup, route: timelines.route(backup, lineage, { isBrief: true }) };
      const { segments, endLsn, gap: found } = earlier.route;
      const isPruned = found?.cause === 'missing' && timelines.trimmed.has(backup);
      const gap = found && !isPruned ? { ...found, isPruned } : null;
      if (current && segments.length > 0 && endLsn === current.endLsn) {
        current.toUs = Math.max(current.toUs, fromUs);
        current.gap ??= gap;
        continue;
      }
      // Otherwise it would only repeat a range of an ancestor.
      const isNewGap = gap !== null && ranges.every((other) => other.gap?.last.name !== gap.last.name);
      const isWanted = isNewGap && !timelines.forgotten.has(timeline);
      const hasOwnWal = segments.slice(-2).some((segment) => segment.timeline === timeline);
      if (backup.timeline !== timeline && !hasOwnWal && !isWanted) continue;
      const range = { timeline, fromUs, toUs: fromUs, fromLsn, endLsn, gap };
      current = range;
      ranges.push(range);
      endings.push(async () => {
        range.toUs = Math.max(range.toUs, (await lastCommitIn(timelines, lineage, segments, backup)) ?? 0);
      });
    }
  }
  await pLimit(RANGES_AT_ONCE).map(endings, (findEnd) => findEnd());
  return ranges;
}

/** Whether the route from one backup goes well past the end of a later one, whose own route then ends in the same way. */
function passes(from: ClusterInfo, { endLsn }: Route, later: ClusterInfo): boolean {
  const stopLsn = parseLsn(later.stopLsn);
  const isAlike = from.walSegmentSize === later.walSegmentSize;
  return isAlike && parseLsn(from.stopLsn) <= stopLsn && stopLsn + 2n * BigInt(later.walSegmentSize) < endLsn;
}

/** `segments` are those of a brief route. */
async function lastCommitIn(
  timelines: Timelines,
  lineage: Lineage,
  segments: readonly RouteSegment[],
  backup: ClusterInfo,
): Promise<number | null> {
  const [first, last] = [segments[0], segments.at(-1)];
  if (!first || !last) return null;
  const fromLsn = laterLsn(first.startLsn, parseLsn(backup.stopLsn));
  const stretch = { lineage, segmentBytes: backup.walSegmentSize, fromLsn, untilLsn: last.startLsn };
  async function* backwards(end: RouteSegment): AsyncGenerator<RouteSegment> {
    yield end;
    yield* walkSegments(timelines.listing, stretch, 'backwards');
  }
  for await (const segment of timelines.findings.readingAhead(backwards(last))) {
    const summary = await timelines.digestOf(segment, backup).catch((error: unknown) => void onlyDamage(error));
    if (summary?.lastCommitUs) return summary.lastCommitUs;
  }
  return null;
}
