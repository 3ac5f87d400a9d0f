import { hash128 } from '../../codec/hash.js';
import { formatLsn, parseLsn } from './lsn.js';
import { RECORD_HEADER } from './record.js';
import type { SegmentRecords, Walk } from './record-walk.js';

// Two idle histories put their records in the very same places, and even PostgreSQL would replay one after the other.
// Their bytes differ, in the times of their commits if in nothing else.
const MARK_BYTES = 32 * 1024;

/** How a segment begins and ends. With that of its neighbour, it shows whether the two are one history. */
export interface Seam {
  end: Walk['end'];
  /** How much was left of a record that began earlier. */
  continuesBytes: number;
  /** That record was given up, after a crash. */
  abandons: boolean;
  /** Where the first record that begins and ends here says that the one before it began. */
  previousLsn: string | null;
  /** The `mark` of the segment before, as the server that archived this one had it. */
  previousMark: string | null;
  /** Where the last record begins, even if it ends later. */
  lastBeginLsn: string | null;
  /** How much of the last record is in later segments. */
  missingBytes: number;
  /** The hash of `markedRange`, if the segment is whole. */
  mark: string | null;
}

export function seamOf(segment: Buffer, startLsn: bigint, records: SegmentRecords, walk: Walk): Seam {
  const { head, starts, tail, abandons, end } = walk;
  const [firstAt] = starts;
  const lastAt = tail?.at ?? starts.at(-1);
  const lastBeginLsn = lastAt === undefined ? null : startLsn + BigInt(lastAt);
  const missingBytes = (tail ?? head)?.missingBytes ?? 0;
  const range = markedRange(startLsn, segment.length, missingBytes > 0 ? null : lastBeginLsn);
  const previousLsn =
    firstAt === undefined ? null : records.copy(firstAt, RECORD_HEADER.bytes).readBigUInt64LE(RECORD_HEADER.previousAt);
  return {
    end,
    continuesBytes: head ? head.bytes + head.missingBytes : 0,
    abandons,
    previousLsn: previousLsn === null ? null : formatLsn(previousLsn),
    previousMark: null,
    lastBeginLsn: lastBeginLsn === null ? null : formatLsn(lastBeginLsn),
    missingBytes,
    mark: end === 'whole' && range ? markOf(segment.subarray(range.start, range.end)) : null,
  };
}

/** Which bytes of the segment before make its mark. Null if this seam does not tell. */
export function previousRange(seam: Seam, startLsn: bigint, segmentBytes: number): ReturnType<typeof markedRange> {
  const previousStartLsn = startLsn - BigInt(segmentBytes);
  if (seam.continuesBytes > 0 || seam.abandons) return markedRange(previousStartLsn, segmentBytes, null);
  return seam.previousLsn === null ? null : markedRange(previousStartLsn, segmentBytes, parseLsn(seam.previousLsn));
}

export function markOf(bytes: Buffer): string {
  return hash128(bytes).toString('hex');
}

/** Whether `next` goes on where the whole segment `previous` ends. */
export function joins(previous: Seam, next: Seam): boolean {
  const agree = (a: string | null, b: string | null): boolean => a === null || b === null || a === b;
  if (!agree(previous.mark, next.previousMark)) return false;
  if (next.abandons) return previous.missingBytes > 0;
  // One that is torn within its first record shows no more of its beginning.
  if (next.end !== 'whole' && next.continuesBytes === 0 && next.previousLsn === null) return true;
  return previous.missingBytes === next.continuesBytes && agree(previous.lastBeginLsn, next.previousLsn);
}

/** What precedes the last record, or the end if a record runs on. After a switch, two copies of a segment may differ. */
function markedRange(
  startLsn: bigint,
  segmentBytes: number,
  lastRecordLsn: bigint | null,
): { start: number; end: number } | null {
  const end = lastRecordLsn === null ? segmentBytes : Number(lastRecordLsn - startLsn);
  return end > 0 && end <= segmentBytes ? { start: Math.max(0, end - MARK_BYTES), end } : null;
}
