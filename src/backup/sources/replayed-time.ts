// How old a standby's data is. Its own clock cannot say: it may have replayed nothing for days.
import { join } from 'node:path';
import { fileError } from '../../errors.js';
import { readWholeFile } from '../../io/whole-file.js';
import { CONTROL_TIME_RESOLUTION_MS } from '../../postgres/control-file.js';
import type { DataDirectory } from '../../postgres/data-directory.js';
import { joinSummaries, summarizeSegment, type WalSummary } from '../../postgres/wal-scan.js';
import { segmentName, segmentState, segmentsBetween, type WalSegment } from '../../postgres/wal-segment.js';
import { formatAge, formatTime } from '../../time-text.js';
import type { WalRange } from './cluster-files.js';
import type { SourceOptions } from './source-options.js';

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
  const summaries: WalSummary[] = [];
  for (const segment of segments.slice(-segmentsMax).reverse()) {
    // One more is read then: a record may straddle the two, and commits are not quite in the order of their times.
    const isLast = (summaries.at(-1)?.lastCommitUs ?? null) !== null;
    const summary = await summarize(cluster, segment, range.stopLsn, reading);
    if (summary) summaries.push(summary);
    if (isLast) break;
  }
  let joined: WalSummary | null = null;
  let lastUs: number | null = null;
  for (const summary of summaries.reverse()) {
    joined = joinSummaries(joined, summary);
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
async function summarize(
  cluster: DataDirectory,
  { timeline: latest, startLsn }: WalSegment,
  stopLsn: bigint,
  { signal, admit }: Reading,
): Promise<WalSummary | null> {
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
    return summarizeSegment(content, { version, startLsn });
  }
  return null;
}
