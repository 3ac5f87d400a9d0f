import { readdir } from 'node:fs/promises';
import { basename, join } from 'node:path';
import { toBackupError } from '../errors.js';
import { spareAddressBytes } from '../io/address-space.js';
import { BufferPool } from '../io/buffer-pool.js';
import { encodePath } from '../io/path-bytes.js';
import { usableMemoryBytes, usableVcpus } from '../io/vcpus.js';
import { PROCESS_BYTES, type Tuning } from '../pipeline/budget.js';
import { type Job, runJob } from '../pipeline/job.js';
import { LanePool } from '../pipeline/lane-pool.js';
import { fromWire } from '../pipeline/wire-error.js';
import { ARCHIVE_STATUS_PATH, readyNames } from '../postgres/archive-status.js';
import { Acknowledgements } from './acknowledgements.js';
import { type ArchiveWriters, countStored, isArchived } from './archive-writers.js';
import type { ArchivingCluster } from './wal-command.js';
import { isWalName } from './wal-file.js';
import type { WalLaneResult, WalLaneSetup, WalLaneTask } from './wal-lane.js';
import { walObjectRoomFor } from './wal-object.js';

/** PostgreSQL can recycle nothing, and cannot shut down, until the call returns. */
const START_WITHIN_MS = 5000;
const FILES_MAX = 1000;
/** One thread does the transfers, and the cores are the database's. */
const LANES_DEFAULT_MAX = 4;
/** For each lane: one being filled, and the others on their way to the store. */
const OBJECTS_PER_LANE = 3;
const MEMORY_DEFAULT = { shareOfHost: 0.05, bytesMin: 384 * 2 ** 20 };
const LANE_OVERHEAD_BYTES = 16 * 2 ** 20;
/**
 * Addresses that are reserved and mostly never used: V8's for a lane's code, and malloc's 64 MiB for each thread that
 * either starts. V8 ends the whole process when it cannot have them, so they are counted beforehand.
 */
const RESERVED_BYTES = { process: 2 * 2 ** 30, lane: 2 ** 30 };

interface Backlog {
  /** Oldest first. */
  readonly names: readonly string[];
  readonly lanes: number;
  readonly setup: WalLaneSetup;
  readonly acknowledgements: Acknowledgements;
}

interface BacklogOutcome {
  files: number;
  bytesStored: number;
  /** Why it stopped early. */
  warning?: string;
}

/** The other files that wait for the archiver, or null if there are none that this call can take. Never rejects. */
export async function planBacklog(
  { cluster, source, spoolKey }: ArchivingCluster,
  ownPath: string,
  options: Tuning & { readonly compressLevel?: number | undefined },
  warn: (warning: string) => void,
): Promise<Backlog | null> {
  if (spoolKey === null) return null;
  try {
    const statuses = await readdir(encodePath(join(cluster.dir, ARCHIVE_STATUS_PATH)), 'utf8');
    const waiting = readyNames(statuses)
      .filter((name) => isWalName(name) && name !== basename(ownPath))
      .sort()
      .slice(0, FILES_MAX);
    const acknowledgements = new Acknowledgements(cluster.dir, spoolKey);
    const archived = await acknowledgements.sweep(waiting);
    const names = waiting.filter((name) => !archived.has(name));
    const lanes = Math.min(names.length, lanesFor(cluster.control.walSegmentSize, options));
    return lanes > 0
      ? { names, lanes, setup: { cluster, source, level: options.compressLevel }, acknowledgements }
      : null;
  } catch (error) {
    warn(leftWaiting(error));
    return null;
  }
}

/** Archives and acknowledges what it can in a few seconds. Never rejects: each file still gets a call of its own. */
export async function pushBacklog(
  parent: Job,
  { names, lanes, setup, acknowledgements }: Backlog,
  writersWhenReady: () => Promise<ArchiveWriters>,
): Promise<BacklogOutcome> {
  const done: BacklogOutcome = { files: 0, bytesStored: 0 };
  const queue = [...names];
  const deadlineMs = performance.now() + START_WITHIN_MS;
  const giveUp = (error: unknown): void => {
    queue.length = 0;
    done.warning ??= leftWaiting(error);
  };
  // A job of its own, so that a lane that dies does not fail the call.
  await runJob({ signal: parent.signal }, async (job) => {
    const pool = new LanePool<WalLaneSetup, WalLaneTask, WalLaneResult>(job, { program: 'wal-lane', lanes, setup });
    const capacity = lanes * OBJECTS_PER_LANE;
    const bufferBytes = walObjectRoomFor(setup.cluster.control.walSegmentSize);
    const buffers = new BufferPool({ capacity, bufferBytes, shared: true });
    const work = async (): Promise<void> => {
      const target = await buffers.acquire();
      for (let name = queue.shift(); name && performance.now() < deadlineMs; name = queue.shift()) {
        const result = await pool.run({ name, target });
        if ('error' in result) {
          const error = fromWire(result.error);
          // A crash can leave a .ready file without its segment, which the archiver tidies up by itself.
          if (error.code === 'PATH_NOT_FOUND') continue;
          throw error;
        }
        const writers = await writersWhenReady();
        const outcomes = await writers.store({ name, hash: result.hash, data: target.subarray(0, result.bytes) });
        done.bytesStored += countStored(outcomes) * result.bytes;
        if (!isArchived(outcomes)) throw writers.reasonFor(outcomes);
        if (result.tear) parent.warn(result.tear);
        await acknowledgements.add(name, result.modifiedAtMs);
        done.files++;
      }
    };
    await Promise.all(Array.from({ length: capacity }, () => work().catch(giveUp)));
  }).catch(giveUp);
  return done;
}

/** None when the segments are too large for the memory, or a thread for the address space: they then go one call at a time. */
function lanesFor(segmentBytes: number, { readers, maxMemory }: Tuning): number {
  const memoryBytes = maxMemory ?? Math.max(usableMemoryBytes() * MEMORY_DEFAULT.shareOfHost, MEMORY_DEFAULT.bytesMin);
  const objectBytes = walObjectRoomFor(segmentBytes);
  const spareBytes = memoryBytes - PROCESS_BYTES - segmentBytes - objectBytes;
  const laneBytes = LANE_OVERHEAD_BYTES + segmentBytes + OBJECTS_PER_LANE * objectBytes;
  const addressBytes = spareAddressBytes() - RESERVED_BYTES.process - segmentBytes - objectBytes;
  const fitting = Math.min(spareBytes / laneBytes, addressBytes / (RESERVED_BYTES.lane + laneBytes));
  return Math.min(readers ?? Math.min(usableVcpus(), LANES_DEFAULT_MAX), Math.floor(fitting));
}

function leftWaiting(error: unknown): string {
  return `other waiting WAL files are left for their own turn: ${toBackupError(error).message}`;
}
