import { join } from 'node:path';
import { hash128 } from '../codec/hash.js';
import { firstToCome } from '../common/iterate.js';
import { createDirectReadStream } from '../io/direct-read-stream.js';
import type { ClusterInfo, WalMark } from '../postgres/cluster-info.js';
import type { DataDirectory } from '../postgres/data-directory.js';
import { formatLsn, parseLsn } from '../postgres/wal/lsn.js';
import { SegmentRecords } from '../postgres/wal/record-walk.js';
import { segmentName } from '../postgres/wal/segment.js';
import type { Lineage } from './lineage.js';
import { walkSegments } from './segments.js';
import type { Timelines } from './timelines.js';

// A clone has its original's system identifier, timeline and segment names. Only the WAL itself tells the two apart,
// and since every record has a checksum and points to the one before, a little of it is enough.
const MARK_BYTES = 8192n;

/** Notes the WAL in pg_wal that ends at `endLsn`. */
export async function markWal({ dir, control }: DataDirectory, timeline: number, endLsn: bigint): Promise<WalMark> {
  const { startLsn, start, end } = placeOf(endLsn, control.walSegmentSize);
  const path = join(dir, 'pg_wal', segmentName({ timeline, startLsn }, control.walSegmentSize));
  const chunks = await createDirectReadStream(path, { start, end: end - 1 }).toArray();
  return { endLsn: formatLsn(endLsn), hash: hash128(Buffer.concat(chunks)).toString('hex') };
}

/** Whether the archive has other WAL than a backup's at its mark, and so belongs to another copy of the cluster. */
export async function isForeignTo(backup: ClusterInfo, timelines: Timelines, lineage: Lineage): Promise<boolean> {
  const { walMark, walSegmentSize } = backup;
  if (!walMark) return false;
  const { startLsn, start, end } = placeOf(parseLsn(walMark.endLsn), walSegmentSize);
  await timelines.listRoute(backup, lineage, startLsn);
  const there = { lineage, segmentBytes: walSegmentSize, fromLsn: startLsn, untilLsn: startLsn + 1n };
  const segment =
    (await firstToCome(walkSegments(timelines.listing, there))) ??
    timelines.route(backup, lineage, { untilLsn: startLsn }).segments.find((one) => one.startLsn === startLsn);
  if (!segment || timelines.findings.of(segment.name).damage) return false;
  const content = await timelines.findings.content(segment.name);
  if (hash128(content.subarray(start, end)).toString('hex') === walMark.hash) return false;
  // A file that was never finished says nothing of what lies beyond its last record.
  const { starts, end: ending } = new SegmentRecords(content, startLsn).walk();
  return ending === 'whole' || (starts.at(-1) ?? 0) >= end;
}

function placeOf(endLsn: bigint, segmentBytes: number): { startLsn: bigint; start: number; end: number } {
  const startLsn = endLsn - 1n - ((endLsn - 1n) % BigInt(segmentBytes));
  const end = endLsn - startLsn;
  return { startLsn, start: Number(end > MARK_BYTES ? end - MARK_BYTES : 0n), end: Number(end) };
}
