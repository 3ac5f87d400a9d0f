import { LONG_HEADER, PAGE_HEADER, USUAL_WAL_PAGE_BYTES } from '../wal/page-header.js';
import type { Ancestor } from '../wal/timeline-history.js';
import type { SummaryName } from './file.js';

const WAL_PAGE_BYTES = BigInt(USUAL_WAL_PAGE_BYTES);
/** The header of a WAL page, and of a segment's first page. No record that changes a block is as short as either. */
const PAGE_HEADER_BYTES = [PAGE_HEADER.bytes, LONG_HEADER.bytes].map(BigInt);

export interface WalPosition {
  readonly timeline: number;
  readonly lsn: bigint;
}

/** A timeline's share of the way from one position to another. */
export interface TimelineRange {
  readonly timeline: number;
  readonly startLsn: bigint;
  readonly endLsn: bigint;
}

export type Chain =
  | { readonly files: readonly SummaryName[] }
  /** `isPassed` when something later is summarized: the summarizer never goes back to fill a gap. */
  | { readonly missing: WalPosition; readonly isPassed: boolean };

/** `ancestors` are those of `to.timeline`. Null when `from` does not lie on the way to `to`. */
export function timelineRanges(
  from: WalPosition,
  to: WalPosition,
  ancestors: readonly Ancestor[],
): TimelineRange[] | null {
  const history = [...ancestors, { timeline: to.timeline, endLsn: to.lsn }];
  const all = history.map((entry, index) => ({ ...entry, startLsn: history[index - 1]?.endLsn ?? 0n }));
  const [first, ...rest] = all.filter(({ timeline }) => timeline >= from.timeline);
  if (first?.timeline !== from.timeline || from.lsn < first.startLsn) return null;
  if (rest.length > 0 && from.lsn >= first.endLsn) return null;
  const ranges = [{ ...first, startLsn: from.lsn }, ...rest];
  return ranges.every(({ startLsn, endLsn }) => startLsn <= endLsn) ? ranges : null;
}

/**
 * The summaries that cover `ranges`. A backup starts at a checkpoint's redo position, and summaries are cut at those. So
 * one that runs across the start or the end of the way describes other WAL than the backups saw, and does not count.
 */
export function chainSummaries(ranges: readonly TimelineRange[], summaries: readonly SummaryName[]): Chain {
  const files: SummaryName[] = [];
  for (const [index, { timeline, startLsn, endLsn }] of ranges.entries()) {
    // A standby may have summarized WAL past the point where it was promoted, which only adds changes.
    const mayOverrun = index < ranges.length - 1;
    const byStart = new Map<bigint, SummaryName>();
    for (const file of summaries) {
      if (file.timeline !== timeline || (file.endLsn > endLsn && !mayOverrun)) continue;
      if (file.endLsn > (byStart.get(file.startLsn)?.endLsn ?? file.startLsn)) byStart.set(file.startLsn, file);
    }
    for (let lsn = startLsn; lsn < endLsn; ) {
      // A timeline that begins at the edge of a page is summarized from its first record on.
      const isEdge = index > 0 && lsn === startLsn && lsn % WAL_PAGE_BYTES === 0n;
      const starts = [lsn, ...(isEdge ? PAGE_HEADER_BYTES.map((bytes) => lsn + bytes) : [])];
      if (starts.includes(endLsn)) break;
      const next = starts.map((start) => byStart.get(start)).find((file) => file !== undefined);
      if (!next) {
        const ahead = new Set(ranges.slice(index).map((range) => range.timeline));
        const isPassed = summaries.some((file) => ahead.has(file.timeline) && file.endLsn > lsn);
        return { missing: { timeline, lsn }, isPassed };
      }
      files.push(next);
      lsn = next.endLsn;
    }
  }
  return { files };
}
