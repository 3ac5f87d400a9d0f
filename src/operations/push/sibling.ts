// A copy of a cluster that runs beside its original. Until the original is pushed again, only this host can tell that it goes on.
import { hostname } from 'node:os';
import { BackupError } from '../../common/errors.js';
import type { ClusterInfo, Sibling } from '../../postgres/cluster-info.js';
import { type DataDirectory, inspectDataDirectory } from '../../postgres/data-directory.js';
import { isAlive, readPostmaster } from '../../postgres/postmaster-pid.js';
import { segmentState } from '../../postgres/wal/segment.js';
import type { Summary } from '../../repository/format/manifest.js';
import type { Destination } from './destination.js';
import { findLastCommitMs } from './source/replayed-time.js';

/** How many of its last segments are searched for a commit. */
const SEGMENTS_READ_MAX = 4;

/** `postgres`, with a note of the other directory on this host that the source was last pushed from. */
export async function withSibling(
  postgres: ClusterInfo | null,
  dir: string,
  destinations: readonly Destination[],
): Promise<ClusterInfo | null> {
  const { opened, newest, job } = destinations.find((one) => one.newest && !one.job.signal.aborted) ?? {};
  if (!postgres?.origin || postgres.role === 'standby' || !opened || !newest || !job) return postgres;
  // The backup is whole without it, and that directory may be gone or closed to this user.
  const seen = await opened.repository
    .readSummary(newest)
    .then(async (previous) => ({
      sibling: await findSibling(previous, dir, job.signal),
      isAlone: (await isOtherDown(previous, dir)) || undefined,
    }))
    .catch((error: unknown) => (error instanceof BackupError ? undefined : Promise.reject(error)));
  return { ...postgres, origin: { ...postgres.origin, ...seen } };
}

async function isOtherDown({ host, dir, postgres }: Summary, ownDir: string): Promise<boolean> {
  if (host !== hostname()) return false;
  const other = dir === ownDir ? postgres?.origin?.sibling?.dir : dir;
  if (other === undefined) return postgres?.origin?.isAlone ?? false;
  const postmaster = await readPostmaster(other);
  return postmaster === null || !isAlive(postmaster);
}

async function findSibling(
  { host, dir, postgres }: Summary,
  ownDir: string,
  signal: AbortSignal,
): Promise<Sibling | undefined> {
  if (!postgres || host !== hostname()) return undefined;
  const known = dir === ownDir ? postgres.origin?.sibling : asSibling(dir, postgres);
  const cluster = known && (await inspectDataDirectory(known.dir));
  if (!known || cluster?.control.systemId !== postgres.systemId) return undefined;
  const { state, timeline, nextXid, checkpointAt } = cluster.control;
  if (timeline !== known.timeline || (state !== 'in production' && state !== 'shut down')) return undefined;

  // A checkpoint recycles the WAL before it, and then only pg_control shows that there was a commit.
  const hasGrown = known.nextXid !== null && nextXid > BigInt(known.nextXid);
  const commitMs = (await lastCommitMsIn(cluster, signal)) ?? (hasGrown ? checkpointAt.getTime() : null);
  return {
    ...known,
    nextXid: known.nextXid && String(nextXid),
    lastCommitAt: commitMs === null ? known.lastCommitAt : new Date(commitMs).toISOString(),
  };
}

function asSibling(dir: string, { timeline, origin, archivedUntilLsn }: ClusterInfo): Sibling {
  return { dir, timeline, nextXid: archivedUntilLsn === null ? (origin?.nextXid ?? null) : null, lastCommitAt: null };
}

async function lastCommitMsIn(cluster: DataDirectory, signal: AbortSignal): Promise<number | null> {
  const { timeline, redoLsn, walSegmentSize } = cluster.control;
  const size = BigInt(walSegmentSize);
  let stopLsn = redoLsn - (redoLsn % size) + size;
  while ((await segmentState(cluster, { timeline, startLsn: stopLsn })) === 'valid') stopLsn += size;
  const range = { timeline, startLsn: redoLsn, stopLsn };
  return findLastCommitMs(cluster, range, { signal, segmentsMax: SEGMENTS_READ_MAX });
}
