import type { ClusterInfo } from '../postgres/cluster-info.js';
import { parseLsn } from '../postgres/lsn.js';
import { onlyDamage } from '../repository/damage.js';
import type { Gap } from './gaps.js';
import { momentOf } from './moments.js';
import type { RouteSegment, Timelines } from './timelines.js';

/** An unbroken stretch of one timeline's past that starts at the end of a backup. */
export interface Stretch {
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
export async function recoverableStretches(timelines: Timelines, backups: readonly ClusterInfo[]): Promise<Stretch[]> {
  const usable = backups.filter((backup) => timelines.missingFor(backup).length === 0);
  usable.sort((a, b) => momentOf(a.stopTime) - momentOf(b.stopTime));
  const stretches: Stretch[] = [];
  for (const timeline of timelines.numbers(usable)) {
    const lineage = timelines.lineage(timeline);
    let current: Stretch | undefined;
    for (const backup of usable.filter((candidate) => lineage.includes(candidate))) {
      const [fromLsn, fromUs] = [parseLsn(backup.stopLsn), momentOf(backup.stopTime)];
      const { segments, endLsn, gap: found } = timelines.route(backup, lineage);
      const gap = found?.isPruned ? null : found;
      if (current && segments.length > 0 && endLsn === current.endLsn) {
        current.toUs = Math.max(current.toUs, fromUs);
        current.gap ??= gap;
        continue;
      }
      // Otherwise it would only repeat a stretch of an ancestor.
      const isNewGap = gap !== null && stretches.every((other) => other.gap?.last.name !== gap.last.name);
      const isWanted = isNewGap && !timelines.forgotten.has(timeline);
      const hasOwnWal = segments.some((segment) => segment.timeline === timeline);
      if (backup.timeline !== timeline && !hasOwnWal && !isWanted) continue;
      const toUs = Math.max(fromUs, (await lastCommitIn(timelines, segments, backup)) ?? fromUs);
      current = { timeline, fromUs, toUs, fromLsn, endLsn, gap };
      stretches.push(current);
    }
  }
  return stretches;
}

async function lastCommitIn(
  timelines: Timelines,
  segments: readonly RouteSegment[],
  backup: ClusterInfo,
): Promise<number | null> {
  for (const segment of segments.toReversed()) {
    const summary = await timelines.summaryOf(segment, backup).catch((error: unknown) => void onlyDamage(error));
    if (summary?.lastCommitUs) return summary.lastCommitUs;
  }
  return null;
}
