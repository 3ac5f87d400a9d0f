import { readdir } from 'node:fs/promises';
import { basename, join } from 'node:path';
import type { ArchivingCluster } from '../../archive/cluster.js';
import { isWalName } from '../../archive/file.js';
import { maxWalObjectBytes } from '../../archive/object.js';
import { toBackupError } from '../../common/errors.js';
import { encodePath } from '../../common/paths.js';
import { BufferPool } from '../../io/buffer-pool.js';
import { type Job, runJob } from '../../job/job.js';
import { spareAddressBytes, usableMemoryBytes, usableVcpus } from '../../linux/resources.js';
import { ARCHIVE_STATUS_PATH, readyNames } from '../../postgres/wal/archive-status.js';
import {
  DEFAULT_SHARE_OF_MEMORY,
  MEMORY_USE,
  type MemoryUse,
  type Tuning,
  WAL_OBJECTS_PER_WORKER,
  workersWithin,
} from '../../workers/memory-plan.js';
import { WorkerPool } from '../../workers/pool.js';
import { fromWire } from '../../workers/protocol.js';
import { Acknowledgements } from './acknowledgements.js';
import type { WalWorkerResult, WalWorkerSetup, WalWorkerTask } from './worker.js';
import { type ArchiveWriters, countStored, isArchived } from './writers.js';

/** PostgreSQL can recycle nothing, and cannot shut down, until the call returns. */
const START_WITHIN_MS = 5000;
const FILES_MAX = 1000;
/** One thread does the transfers, and the cores are the database's. */
const WORKERS_DEFAULT_MAX = 4;
const DEFAULT_BUDGET_BYTES_MIN = 384 * 2 ** 20;
/**
 * Addresses that are reserved and mostly never used: V8's for a worker's code, and malloc's 64 MiB for each thread that
 * either starts. V8 ends the whole process when it cannot have them, so they are counted beforehand.
 */
const RESERVED_BYTES = { process: 2 * 2 ** 30, worker: 2 ** 30 };

interface Backlog {
  /** Oldest first. */
  readonly names: readonly string[];
  readonly workers: number;
  readonly setup: WalWorkerSetup;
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
    const workers = Math.min(names.length, workersFor(cluster.control.walSegmentSize, options));
    return workers > 0
      ? { names, workers, setup: { cluster, source, level: options.compressLevel }, acknowledgements }
      : null;
  } catch (error) {
    warn(leftWaiting(error));
    return null;
  }
}

/** Archives and acknowledges what it can in a few seconds. Never rejects: each file still gets a call of its own. */
export async function pushBacklog(
  parent: Job,
  { names, workers, setup, acknowledgements }: Backlog,
  writersWhenReady: () => Promise<ArchiveWriters>,
): Promise<BacklogOutcome> {
  const done: BacklogOutcome = { files: 0, bytesStored: 0 };
  const queue = [...names];
  const deadlineMs = performance.now() + START_WITHIN_MS;
  const giveUp = (error: unknown): void => {
    queue.length = 0;
    done.warning ??= leftWaiting(error);
  };
  // A job of its own, so that a worker that dies does not fail the call.
  await runJob({ signal: parent.signal }, async (job) => {
    const pool = new WorkerPool<WalWorkerSetup, WalWorkerTask, WalWorkerResult>(job, {
      program: 'wal-worker',
      workers,
      setup,
    });
    const capacity = workers * WAL_OBJECTS_PER_WORKER;
    const bufferBytes = maxWalObjectBytes(setup.cluster.control.walSegmentSize);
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
function workersFor(segmentBytes: number, { readers, maxMemory }: Tuning): number {
  const use = MEMORY_USE.walPush(segmentBytes, maxWalObjectBytes(segmentBytes));
  const budgetBytes = maxMemory ?? Math.max(usableMemoryBytes() * DEFAULT_SHARE_OF_MEMORY, DEFAULT_BUDGET_BYTES_MIN);
  const addresses: MemoryUse = {
    fixedBytes: () => RESERVED_BYTES.process + segmentBytes + maxWalObjectBytes(segmentBytes),
    workerBytes: RESERVED_BYTES.worker + use.workerBytes,
  };
  const wanted = Math.min(readers ?? Math.min(usableVcpus(), WORKERS_DEFAULT_MAX), FILES_MAX);
  return workersWithin(spareAddressBytes(), addresses, workersWithin(budgetBytes, use, wanted));
}

function leftWaiting(error: unknown): string {
  return `other waiting WAL files are left for their own turn: ${toBackupError(error).message}`;
}
