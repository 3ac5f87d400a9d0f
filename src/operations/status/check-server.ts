// Holds a cluster's own files against what the repositories would give back.

import { join } from 'node:path';
import { createDirectReadStream } from '../../io/direct-read-stream.js';
import { adoptCommandFor, readSeal } from '../../postgres/config/seal.js';
import type { DataDirectory } from '../../postgres/data-directory.js';
import { formatLsn } from '../../postgres/wal/lsn.js';
import { PAGE_HEADER, USUAL_WAL_PAGE_BYTES } from '../../postgres/wal/page-header.js';
import { WalRecordList, walkSegment } from '../../postgres/wal/record-list.js';
import { segmentState } from '../../postgres/wal/segment.js';
import type { Replay } from '../../recovery/plan.js';
import { checkArchiving, checkFirstArchive, hasArchived, type StoredWal } from './check-archiving.js';
import { checkSeal, checkSubscriptions } from './check-seal.js';
import type { StatusFinding } from './report.js';
import { ServerWal } from './server-wal.js';

/** The server is writing these files, and its writes wait for our reads, so those are few and small. */
const LOOK_AHEAD_BYTES = 2 ** 20;
const READ_BYTES = 256 * 1024;
const SEGMENTS_MAX = 8;

interface Comparison {
  readonly findings: readonly StatusFinding[];
  /** Null where the server shows no more than the repositories do. */
  readonly lossSeconds: number | null;
  /** It is a running primary, and a restore gives its past. */
  readonly isLive?: boolean;
}

/** `replay` is what a plain restore would do, unless it would be refused. */
export async function checkServer(
  cluster: DataDirectory,
  stored: readonly StoredWal[],
  replay: Replay | null,
  nowMs: number,
  signal: AbortSignal,
): Promise<Comparison> {
  const server = await ServerWal.read(cluster);
  // A standby neither archives nor subscribes until it is promoted.
  const sealed = server.isStandby ? null : await checkSeal(cluster.dir, stored.some(hasArchived));
  const findings = sealed ? [sealed.finding] : await checkSubscriptions(cluster.dir);
  if (!sealed?.holdsArchiving) findings.push(...(await checkArchiving(server, stored, nowMs, signal)));
  if (!findings.some(({ check }) => check === 'archiving-off' || check === 'wal-clash'))
    findings.push(...(await checkFirstArchive(server, stored, signal)));
  if (!replay || findings.some(({ check }) => check === 'wal-clash')) return { findings, lossSeconds: null };

  const { endLsn } = replay.end.record;
  const [own, planned] = [server.lineage, replay.walPath.lineage];
  // Two restores can take one number.
  const isNamesake = own.timeline === planned.timeline && planned.forkLsn > 0n && own.forkLsn !== planned.forkLsn;
  const isOwnPast =
    !isNamesake && own.includes({ timeline: replay.endTimeline, stopLsn: formatLsn(replay.end.record.lsn) });
  const partedLsn = own.sharedUntil(planned) ?? own.forkLsn;
  const parted = (hint: string): StatusFinding => ({
    check: 'other-history',
    message: `this server is on timeline ${own.timeline}, which parted at ${formatLsn(partedLsn)} from timeline ${replay.timeline}, and a plain restore gives that one`,
    hint,
  });
  if (server.isStandby) {
    const isBehind = planned.includes({ timeline: own.timeline, stopLsn: formatLsn(cluster.control.minRecoveryLsn) });
    if (isNamesake || !(isOwnPast || isBehind)) findings.push(parted('do not fail over to this standby; rebuild it'));
    return { findings, lossSeconds: null };
  }
  const first = await firstCommitFrom(server, isOwnPast ? endLsn : partedLsn, isOwnPast ? replay : null);
  // A server that was replaced, and has stopped with nothing of its own, is only out of date.
  if (!isOwnPast && (server.isRunning || first !== 'none')) {
    const adopting = (await readSeal(cluster.dir)) ? `run \`${adoptCommandFor(cluster.dir)}\` and ` : '';
    findings.push(
      parted(`if this server is the real one, ${adopting}take a backup; if it is a copy, check the original`),
    );
  }
  if (first === 'unknown' || (first === 'none' && !isOwnPast)) return { findings, lossSeconds: null };
  const lossSeconds = first === 'none' ? 0 : Math.max(0.001, Math.round(nowMs - first / 1000) / 1000);
  return { findings, lossSeconds, isLive: isOwnPast && server.isRunning };
}

/**
 * The time of the first commit that a primary has written from `fromLsn` on: `none` if there is none, and `unknown` if
 * that WAL has been recycled, or there is much of it without one. `replay` ends at `fromLsn`.
 */
async function firstCommitFrom(
  server: ServerWal,
  fromLsn: bigint,
  replay: Replay | null,
): Promise<number | 'none' | 'unknown'> {
  const { cluster, segmentBytes } = server;
  const current = await server.current();
  for (let count = 0; count < SEGMENTS_MAX; count++) {
    const segment = server.segmentAt(fromLsn + BigInt(count) * segmentBytes);
    if (segment.startLsn > current.startLsn) return 'none';
    if ((await segmentState(cluster, segment)) !== 'valid') return 'unknown';

    // What is streamed of the segment need not be read from under the server.
    const stored = replay?.walPath.segments.find(({ name, isStreamed }) => isStreamed && name === segment.name);
    const content = replay && stored ? await replay.walPath.content(stored) : Buffer.alloc(Number(segmentBytes));
    const pagesBefore = count === 0 ? Math.floor(Number(fromLsn - segment.startLsn) / USUAL_WAL_PAGE_BYTES) : 0;
    const bytes = Math.min(content.length, pagesBefore * USUAL_WAL_PAGE_BYTES + LOOK_AHEAD_BYTES);
    const path = join(cluster.dir, 'pg_wal', segment.name);
    let at = stored ? pagesBefore * USUAL_WAL_PAGE_BYTES : 0;
    for await (const chunk of createDirectReadStream(path, {
      start: at,
      end: bytes - 1,
      readSize: READ_BYTES,
      io: cluster.io,
    }))
      at += (chunk as Buffer).copy(content, at);

    const walked = walkSegment(content.fill(0, bytes), segment.startLsn);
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
