import { timestampOf } from '../common/time.js';
import type { ClusterInfo } from '../postgres/cluster-info.js';
import { parseLsn } from '../postgres/wal/lsn.js';
import { onlyDamage } from '../repository/format/damage.js';
import type { Gap } from './gaps.js';
import type { RouteSegment, Timelines } from './timelines.js';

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
  const usable = backups.filter((backup) => timelines.missingFor(backup).length === 0);
  usable.sort((a, b) => timestampOf(a.stopTime) - timestampOf(b.stopTime));
  const ranges: RecoverableRange[] = [];
  for (const timeline of timelines.numbers(usable)) {
    const lineage = timelines.lineage(timeline);
    let current: RecoverableRange | undefined;
    for (const backup of usable.filter((candidate) => lineage.includes(candidate))) {
      const [fromLsn, fromUs] = [parseLsn(backup.stopLsn), timestampOf(backup.stopTime)];
      const { segments, endLsn, gap: found } = timelines.route(backup, lineage);
      const gap = found?.isPruned ? null : found;
      if (current && segments.length > 0 && endLsn === current.endLsn) {
        current.toUs = Math.max(current.toUs, fromUs);
        current.gap ??= gap;
        continue;
      }
      // Otherwise it would only repeat a range of an ancestor.
      const isNewGap = gap !== null && ranges.every((other) => other.gap?.last.name !== gap.last.name);
      const isWanted = isNewGap && !timelines.forgotten.has(timeline);
      const hasOwnWal = segments.some((segment) => segment.timeline === timeline);
      if (backup.timeline !== timeline && !hasOwnWal && !isWanted) continue;
      const toUs = Math.max(fromUs, (await lastCommitIn(timelines, segments, backup)) ?? fromUs);
      current = { timeline, fromUs, toUs, fromLsn, endLsn, gap };
      ranges.push(current);
    }
  }
  return ranges;
}

async function lastCommitIn(
  timelines: Timelines,
  segments: readonly RouteSegment[],
  backup: ClusterInfo,
): Promise<number | null> {
  for (const segment of segments.toReversed()) {
    const summary = await timelines.digestOf(segment, backup).catch((error: unknown) => void onlyDamage(error));
    if (summary?.lastCommitUs) return summary.lastCommitUs;
  }
  return null;
}
