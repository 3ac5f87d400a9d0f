// A plan, as a server has to be told it.
import { formatLsn } from '../postgres/wal/lsn.js';
import { segmentName } from '../postgres/wal/segment.js';
import type { Replay } from './plan.js';
import type { PathSegment } from './wal-path.js';

/** One segment of a replay. */
export interface PlannedSegment {
  /** What the server calls it. */
  readonly name: string;
  readonly stored: PathSegment;
  /** The server is to see nothing from here on. */
  readonly cutLsn: bigint | null;
}

/**
 * A server that is to take writes follows only the timeline on which it ends. Had it a later one in view, its history
 * would name a parent that it never reached. Its last segment may therefore need another name, and to be cut.
 */
export function plannedSegments(replay: Replay, isStandby: boolean): PlannedSegment[] {
  const { walPath, end, endTimeline, backup } = replay;
  return walPath.segments.slice(0, end.index + 1).map((stored, index) => {
    const isOutOfView = stored.timeline > followedTimeline(replay, isStandby);
    // With no record to replay there is no target either, and only the end of the WAL stops the server.
    const isCut =
      index === end.index && (isOutOfView || (!isStandby && (stored.standIn !== undefined || !replay.hasRecords)));
    // A timeline that only shares this WAL is none that the server would look on.
    const shared = Math.min(
      stored.timeline,
      walPath.lineage.timelineOfSegment(stored.standIn?.untilLsn ?? stored.startLsn + 1n),
    );
    const timeline = isCut ? endTimeline : stored.standIn?.untilLsn ? shared : stored.timeline;
    const name = segmentName({ timeline, startLsn: stored.startLsn }, backup.cluster.walSegmentSize);
    return { name, stored, cutLsn: isCut ? end.record.endLsn : null };
  });
}

/**
 * A standby that pauses at a target may be promoted there, so it too has no later timeline in view. With such a history
 * its WAL summarizer would wait for ever for WAL that the server never had.
 */
export function followedTimeline({ target, timeline, endTimeline }: Replay, isStandby: boolean): number {
  return isStandby && target.kind === 'end' ? timeline : endTimeline;
}

/** Whether the archive has it just as the server is to get it. Any other has to be in pg_wal. */
export function isFetched({ stored, cutLsn }: PlannedSegment): boolean {
  return !stored.isCarried && !stored.standIn && cutLsn === null;
}

export async function contentOf({ walPath }: Replay, { stored, cutLsn }: PlannedSegment): Promise<Buffer> {
  const content = await walPath.content(stored);
  return cutLsn === null ? content : content.fill(0, Number(cutLsn - stored.startLsn));
}

/** With these, a server that runs out of WAL too soon stops, and does not take that for the end. */
export function promotionSettings({ end, endTimeline, backup, hasRecords }: Replay): Record<string, string> {
  return {
    recovery_target_timeline: timelineSetting(endTimeline, backup.cluster.timeline),
    // The server does not replay the checkpoint that it starts from, so that can be no target.
    ...(hasRecords && { recovery_target_lsn: formatLsn(end.record.lsn), recovery_target_action: 'promote' }),
  };
}

/** A timeline's number needs its history file, which the backup's own can do without. */
export function timelineSetting(timeline: number, backupTimeline: number): string {
  return timeline === backupTimeline ? 'current' : String(timeline);
}
