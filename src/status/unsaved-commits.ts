import { join } from 'node:path';
import { createDirectReadStream } from '../io/direct-read-stream.js';
import { PAGE_HEADER, USUAL_WAL_PAGE_BYTES } from '../postgres/wal-page-header.js';
import { WalRecordList, walkSegment } from '../postgres/wal-record-list.js';
import { segmentState } from '../postgres/wal-segment.js';
import type { ServerWal } from './server-wal.js';

/** The server is writing these files, and its writes wait for our reads, so those are few and small. */
const LOOK_AHEAD_BYTES = 2 ** 20;
const READ_BYTES = 256 * 1024;
const SEGMENTS_MAX = 8;

/**
 * The time of the first commit that a primary has written from `fromLsn` on: `none` if there is none, and `unknown` if
 * that WAL has been recycled, or there is much of it without one.
 */
export async function firstCommitFrom(server: ServerWal, fromLsn: bigint): Promise<number | 'none' | 'unknown'> {
  const { cluster, segmentBytes } = server;
  const current = await server.current();
  for (let count = 0; count < SEGMENTS_MAX; count++) {
    const segment = server.segmentAt(fromLsn + BigInt(count) * segmentBytes);
    if (segment.startLsn > current.startLsn) return 'none';
    if ((await segmentState(cluster, segment)) !== 'valid') return 'unknown';

    const content = Buffer.alloc(Number(segmentBytes));
    const pagesBefore = count === 0 ? Math.floor(Number(fromLsn - segment.startLsn) / USUAL_WAL_PAGE_BYTES) : 0;
    const bytes = Math.min(content.length, pagesBefore * USUAL_WAL_PAGE_BYTES + LOOK_AHEAD_BYTES);
    const path = join(cluster.dir, 'pg_wal', segment.name);
    let at = 0;
    for await (const chunk of createDirectReadStream(path, { end: bytes - 1, readSize: READ_BYTES, io: cluster.io }))
      at += (chunk as Buffer).copy(content, at);

    const walked = walkSegment(content, segment.startLsn);
    for (const record of (await WalRecordList.of(walked, async () => null)).forwards()) {
      const event = record.lsn >= fromLsn && record.event(cluster.version);
      if (event && event.kind === 'transaction-end') return event.timeUs;
    }
    const lastPageAt = bytes - USUAL_WAL_PAGE_BYTES;
    const goesOn =
      content.readBigUInt64LE(lastPageAt + PAGE_HEADER.addressAt) === segment.startLsn + BigInt(lastPageAt);
    if (goesOn || (walked.walk.head && fromLsn <= segment.startLsn)) return 'unknown';
  }
  return 'unknown';
}
