import type { ClusterHistory } from '../../archive/cluster-history.js';
import { describeGap, type GapCause } from '../../archive/gaps.js';
import { recoverableRanges } from '../../archive/recoverable.js';
import { formatTimestamp } from '../../common/time.js';

/** A range of time to any moment of which a cluster can be restored. A backup by itself gives a single moment. */
export interface RecoverableSpan {
  readonly source: string;
  readonly timeline: number;
  readonly from: string;
  readonly to: string;
}

/** Segments that the archive lacks or cannot use, or a history file. What follows them can be reached only from a later backup. */
export interface WalGap {
  readonly source: string;
  readonly timeline: number;
  readonly firstMissing: string;
  readonly lastMissing: string;
  readonly cause: GapCause;
  /** The last moment before it that can be recovered; null if none can. */
  readonly from: string | null;
  /** The first after it; null until a later backup ends it. */
  readonly to: string | null;
}

export interface RecoverySpans {
  readonly recoverable: readonly RecoverableSpan[];
  readonly gaps: readonly WalGap[];
}

export async function describeRecovery(
  { source, timelines, backups }: ClusterHistory,
  warn: (warning: string) => void,
): Promise<RecoverySpans> {
  const clusters = backups.map(({ cluster }) => cluster);
  const ranges = await recoverableRanges(timelines, clusters);
  const timeOf = (timeUs: number | undefined): string | null => (timeUs === undefined ? null : formatTimestamp(timeUs));
  const gaps = new Map<string, WalGap>();
  for (const { message } of timelines.damagedHistories) warn(message);
  for (const { id, cluster } of backups) {
    const [missing] = timelines.missingFor(cluster);
    if (missing) warn(`the backup ${id} cannot be used: the archive lacks ${describeGap(missing)}`);
    for (const name of timelines.historiesMissingAbove(cluster.timeline)) {
      const timeline = Number.parseInt(name, 16);
      const from = timeOf(ranges.findLast((one) => one.timeline < timeline)?.toUs);
      const to = timeOf(ranges.find((one) => one.timeline >= timeline)?.fromUs);
      gaps.set(name, { source, timeline, firstMissing: name, lastMissing: name, cause: 'missing', from, to });
    }
  }
  for (const [index, { gap, toUs }] of ranges.entries()) {
    // Backups before the same gap, and timelines that share it, each come to it.
    if (!gap || gaps.has(gap.last.name)) continue;
    const { first, last, cause } = gap;
    const before = ranges.filter((one) => one.gap?.last.name === last.name).map((one) => one.toUs);
    const after = ranges
      .slice(index + 1)
      .find((one) => one.fromLsn > last.startLsn && one.gap?.last.name !== last.name);
    const times = { from: timeOf(Math.max(toUs, ...before)), to: timeOf(after?.fromUs) };
    const missing = { firstMissing: first.name, lastMissing: last.name };
    gaps.set(last.name, { source, timeline: last.timeline, ...missing, cause, ...times });
  }
  const recoverable = ranges.map(({ timeline, fromUs, toUs }) => ({
    source,
    timeline,
    from: formatTimestamp(fromUs),
    to: formatTimestamp(toUs),
  }));
  return { recoverable, gaps: [...gaps.values()] };
}
