// How old a standby's data is. Its own clock cannot say: it may have replayed nothing for days.
import { join } from 'node:path';
import { fileError } from '../../../common/errors.js';
import { formatAge, formatTime } from '../../../common/time.js';
import { readWholeFile } from '../../../io/whole-file.js';
import { CONTROL_TIME_RESOLUTION_MS } from '../../../postgres/control-file.js';
import type { DataDirectory } from '../../../postgres/data-directory.js';
import { digestSegment, joinDigests, type SegmentDigest } from '../../../postgres/wal/digest.js';
import { segmentName, segmentState, segmentsBetween, type WalSegment } from '../../../postgres/wal/segment.js';
import type { WalRange } from './cluster-files.js';
import type { SourceOptions } from './source.js';

type Reading = Pick<SourceOptions, 'signal' | 'admit'>;

/** The latest of these commits, or the checkpoint if that is later. */
export function replayedTime(checkpointAt: Date, ...commitsMs: readonly (number | null)[]): Date {
  const known = commitsMs.filter((ms) => ms !== null);
  // A commit that is not known may lie in the checkpoint's own second.
  if (known.length === 0) return new Date(checkpointAt.getTime() + CONTROL_TIME_RESOLUTION_MS);
  return new Date(Math.max(checkpointAt.getTime(), ...known));
}

/**
 * The time of the latest commit or abort in the segments of `range`, rounded up. It reads back from the end until it
 * has one, or has read `segmentsMax`. WAL beyond the end, which a delayed or paused standby has, does not count.
 */
export async function findLastCommitMs(
  cluster: DataDirectory,
  range: WalRange,
  { segmentsMax = Number.POSITIVE_INFINITY, ...reading }: Reading & { readonly segmentsMax?: number },
): Promise<number | null> {
  const segments = segmentsBetween(range.timeline, range.startLsn, range.stopLsn, cluster.control.walSegmentSize);
  const digests: SegmentDigest[] = [];
  for (const segment of segments.slice(-segmentsMax).reverse()) {
    // One more is read then: a record may straddle the two, and commits are not quite in the order of their times.
    const isLast = (digests.at(-1)?.lastCommitUs ?? null) !== null;
    const digest = await readDigest(cluster, segment, range.stopLsn, reading);
    if (digest) digests.push(digest);
    if (isLast) break;
  }
  let joined: SegmentDigest | null = null;
  let lastUs: number | null = null;
  for (const digest of digests.reverse()) {
    joined = joinDigests(joined, digest);
    if (joined.lastCommitUs !== null) lastUs = Math.max(lastUs ?? joined.lastCommitUs, joined.lastCommitUs);
  }
  return lastUs === null ? null : Math.ceil(lastUs / 1000);
}

/** `why` completes "this standby follows nothing". */
export function followsNothingWarning(why: string, time: Date): string {
  const age = formatAge((Date.now() - time.getTime()) / 1000);
  return `this standby follows nothing: ${why}; its data is ${age} old, from ${formatTime(time.toISOString())}`;
}

/** From the latest timeline that has the segment. */
async function readDigest(
  cluster: DataDirectory,
  { timeline: latest, startLsn }: WalSegment,
  stopLsn: bigint,
  { signal, admit }: Reading,
): Promise<SegmentDigest | null> {
  const { dir, io, version, control } = cluster;
  for (let timeline = latest; timeline >= control.checkpointTimeline; timeline--) {
    if ((await segmentState(cluster, { timeline, startLsn })) !== 'valid') continue;
    await admit?.(control.walSegmentSize);
    signal.throwIfAborted();
    const path = join(dir, 'pg_wal', segmentName({ timeline, startLsn }, control.walSegmentSize));
    const content = await readWholeFile(path, { maxBytes: control.walSegmentSize, io }).catch((error: unknown) => {
      throw fileError(error, `read ${path}`);
    });
    content.fill(0, Math.min(content.length, Number(stopLsn - startLsn)));
    return digestSegment(content, { version, startLsn });
  }
  return null;
}
