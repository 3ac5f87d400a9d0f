// Whether a source that used to stream its WAL still does.
import type { ClusterHistory } from '../../archive/cluster-history.js';
import type { NamedSegment } from '../../archive/gaps.js';
import type { Lineage } from '../../archive/lineage.js';
import { walkSegments } from '../../archive/segments.js';
import type { ListedPiece } from '../../archive/stream/stream.js';
import type { StreamedWal } from '../../archive/stream/streamed-wal.js';
import { firstToCome } from '../../common/iterate.js';
import { shellWord } from '../../common/text.js';
import { formatAge } from '../../common/time.js';
import { settingsOnDisk } from '../../postgres/config/discovery.js';
import { APPLICATION_NAME, namesStandby, UNCONFIRMED_HINT } from '../../postgres/config/standby-names.js';
import type { SourceScan } from '../list/scan.js';
import { type StatusFinding, type StreamStatus, secondsSince } from './report.js';

/** Beyond the interval. It lets the service restart, or sit out a short outage of the store. */
const GRACE_MS = 60_000;
/** A prune leaves no empty folder, unless it is killed. */
const FOLDERS_TRIED_MAX = 4;

/** Null for a source that has no pieces in the history that a restore follows. */
export async function describeStream({ history, outlook }: SourceScan, nowMs: number): Promise<StreamStatus | null> {
  if (!history?.timelines.streamed) return null;
  const { timelines, backups } = history;
  const known = timelines.numbers(backups.map(({ cluster }) => cluster));
  const lineage = timelines.lineage(outlook.timeline ?? known.findLast((one) => !timelines.forgotten.has(one)) ?? 1);
  const newest = await newestPiece(history.timelines.streamed, lineage);
  // What `copy` stored says nothing of the service. Taken for a retirement, it would hide that the original has stopped.
  if (!newest || (newest.piece.intervalMs === null && newest.piece.end > 0)) return null;

  const { intervalMs, modifiedAt } = newest.piece;
  const storedAt = modifiedAt.toISOString();
  const shown = { segment: newest.segment.name, storedAt, ageSeconds: secondsSince(storedAt, nowMs) };
  if (intervalMs === null) return { state: 'retired', intervalSeconds: null, ...shown };
  const dueMs = Math.max(await archivedMs(history, lineage, newest.segment), modifiedAt.getTime()) + intervalMs;
  return { state: nowMs > dueMs + GRACE_MS ? 'stopped' : 'streaming', intervalSeconds: intervalMs / 1000, ...shown };
}

/**
 * `streams` are those of one source, in each repository. One that streams is enough, since another may be a copy that is
 * made later. `unstored` is the age of the first commit that the running primary has and a restore would lack.
 */
export function checkStreaming(
  streams: readonly StreamStatus[],
  unstored: { readonly dir: string; readonly seconds: number } | null,
): StatusFinding[] {
  const [newest] = streams.toSorted((a, b) => a.ageSeconds - b.ageSeconds);
  // A copy stores old pieces anew, so its times do not tell whether the service was started again.
  const isRetired = streams.some(
    ({ state, segment }) =>
      state === 'retired' && streams.every((other) => other.segment <= segment || other.state === 'retired'),
  );
  if (!newest || isRetired) return [];
  const live = streams.find(({ state }) => state === 'streaming');
  const isBehind = live && unstored && unstored.seconds > (live.intervalSeconds ?? 0) + GRACE_MS / 1000;
  if (live && !isBehind) return [];
  const sign = isBehind
    ? `a commit has waited for ${formatAge(unstored.seconds)} to be stored`
    : `WAL has been archived since its last piece, which is ${formatAge(newest.ageSeconds)} old`;
  const retire = `direct-backup wal-stream ${unstored ? shellWord(unstored.dir) : 'DIR'} --retire`;
  return [
    {
      check: 'stream-stopped',
      message: `this source used to stream its WAL, and has stopped: ${sign}`,
      hint: `start \`direct-backup wal-stream\` on the primary's host, or read its log; if it was stopped on purpose, run \`${retire}\``,
    },
  ];
}

/** For a running primary. `streams` are those of its source. */
export async function checkConfirming(dir: string, streams: readonly StreamStatus[]): Promise<StatusFinding[]> {
  if (streams.some(({ intervalSeconds }) => intervalSeconds === 0)) return [];
  if (!namesStandby((await settingsOnDisk(dir))?.get('synchronous_standby_names'))) return [];
  const message = `commits wait for ${APPLICATION_NAME}, and no service confirms them`;
  return [{ check: 'stream-stopped', message, hint: UNCONFIRMED_HINT }];
}

async function newestPiece(
  streamed: StreamedWal,
  lineage: Lineage,
): Promise<{ segment: NamedSegment; piece: ListedPiece } | null> {
  const own = streamed.segments.filter(({ timeline }) => lineage.endOf(timeline) !== undefined);
  const isRetirement = ({ intervalMs }: ListedPiece): number => Number(intervalMs === null);
  // A retirement lies in the very last folder, which may be of an abandoned timeline.
  const last = streamed.segments.at(-1);
  const retirements = last ? (await streamed.piecesOf(last.name)).filter(isRetirement) : [];
  for (const segment of own.slice(-FOLDERS_TRIED_MAX).reverse()) {
    const pieces = await streamed.piecesOf(segment.name);
    if (pieces.length === 0) continue;
    const [piece] = [...pieces, ...retirements].sort(
      // A store's dates have whole seconds.
      (a, b) => b.modifiedAt.getTime() - a.modifiedAt.getTime() || isRetirement(b) - isRetirement(a),
    );
    if (piece) return { segment, piece };
  }
  return null;
}

/** When the archive came to the end of that segment, or of a later timeline's first. Infinite if it has not. */
async function archivedMs(
  { timelines: { listing }, backups }: ClusterHistory,
  lineage: Lineage,
  { timeline, startLsn }: NamedSegment,
): Promise<number> {
  const segmentBytes = backups.at(-1)?.cluster.walSegmentSize ?? 1;
  const forkLsn = lineage.endOf(timeline) ?? startLsn;
  const fromLsn = forkLsn < startLsn ? forkLsn : startLsn;
  const first = await firstToCome(walkSegments(listing, { lineage, segmentBytes, fromLsn }));
  return (first && listing.file(first.name)?.modifiedAt.getTime()) ?? Infinity;
}
