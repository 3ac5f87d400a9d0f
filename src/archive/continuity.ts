// What `wal-push` can tell of how a segment fits the archive. It stores the segment whatever it finds.
import { dirname, join } from 'node:path';
import { alignUp, allocateAligned } from '../io/aligned-buffer.js';
import { openDirect } from '../io/direct-file.js';
import type { DataDirectory } from '../postgres/data-directory.js';
import type { SegmentDigest } from '../postgres/wal/digest.js';
import { LONG_HEADER, PAGE_HEADER } from '../postgres/wal/page-header.js';
import { markOf, previousRange, type Seam } from '../postgres/wal/seam.js';
import { segmentName, type WalSegment } from '../postgres/wal/segment.js';

/** A multiple of every size of WAL page, and of the alignment of a direct read. */
const READ_UNIT_BYTES = 64 * 1024;

export const NEW_BACKUP_ADVICE = 'recovery cannot go past that, so take a new backup now';

/** The name of the segment before. The first of a timeline begins as a copy from its parent, and its header says so. */
export function previousName({ startLsn }: WalSegment, content: Buffer): string {
  const timeline = content.readUInt32LE(PAGE_HEADER.timelineAt);
  return segmentName({ timeline, startLsn: startLsn - BigInt(content.length) }, content.length);
}

/** The mark of the segment that lies before the one at `path`. Null once the server has recycled it. */
export async function markOfPrevious(
  path: string,
  segment: WalSegment,
  content: Buffer,
  seam: Seam,
  { io }: DataDirectory,
): Promise<string | null> {
  const range = segment.startLsn > 0n && previousRange(seam, segment.startLsn, content.length);
  if (!range) return null;
  const from = range.start - (range.start % READ_UNIT_BYTES);
  const pages = allocateAligned(alignUp(range.end - from));
  try {
    const file = await openDirect(join(dirname(path), previousName(segment, content)), { io });
    if ((await file.read(pages, from).finally(() => file.close())) < pages.length) return null;
  } catch {
    return null; // The segment in hand does not depend on it.
  }
  const firstLsn = segment.startLsn - BigInt(content.length - from);
  for (let at = 0; at < range.end - from; at += content.readUInt32LE(LONG_HEADER.pageBytesAt) || READ_UNIT_BYTES) {
    const isThere = at + PAGE_HEADER.bytes <= pages.length && pages.readBigUInt64LE(at + PAGE_HEADER.addressAt);
    if (isThere !== firstLsn + BigInt(at)) return null;
  }
  return markOf(pages.subarray(range.start - from, range.end - from));
}

/** A warning if the segment is torn. */
export function tearIn(name: string, digest: SegmentDigest | null): string | null {
  if (digest?.seam?.end !== 'torn') return null;
  const where = digest.lastRecordLsn === null ? 'from its start' : `after the record at ${digest.lastRecordLsn}`;
  return `${name} is TORN in pg_wal ${where}; ${NEW_BACKUP_ADVICE}, and check that disk`;
}
