// Every buffer comes from a fixed pool, so each operation can declare what it holds. `planMemory` fits that to the budget.
import { type BackupError, usageError } from '../common/errors.js';
import type { IoChoice, IoMode } from '../io/direct-file.js';
import { planReads, type ReadPlan } from '../io/read-plan.js';
import { usableMemoryBytes, usableVcpus } from '../linux/resources.js';
import type { Stripe } from '../linux/stripe.js';
import { STORED_FRAME_BYTES_MAX } from '../repository/format/envelope.js';
import { type RepositoryInput, resolveRepository } from '../repository/input.js';
import { MERGE_BUFFERS, type MergeBufferSizes } from '../repository/spans/merge-buffers.js';
import { localDirectoryOf } from '../storage/open.js';

const MIB = 2 ** 20;

// Every buffer that a worker has, beside the read buffers that the read plan sizes. Peak memory follows from these.
const DATA_PACKS = { capacity: 2, bufferBytes: 7 * MIB, shared: true };
/** Each request costs milliseconds of CPU and each pack a line of every manifest, so a larger host has these if they fit. */
const LARGE_DATA_PACKS = { ...DATA_PACKS, bufferBytes: 16 * MIB };
const LARGE_PACKS_WORKERS_MIN = 3;
export const META_PACKS = { capacity: 1, bufferBytes: 2 * MIB, shared: true };
export const INDEX_FETCHES = { capacity: 3, bufferBytes: STORED_FRAME_BYTES_MAX, shared: true };
export const FETCHES = { capacity: 3, bufferBytes: 8 * MIB, shared: true };
/** Large enough for a WAL segment of the usual size that does not compress. */
export const COPIED_OBJECTS = { ...LARGE_DATA_PACKS, bufferBytes: LARGE_DATA_PACKS.bufferBytes + 2 * MIB };
export const DECODED_FRAMES = { capacity: 8, bufferBytes: MIB };
/** Where a restore's budget allows: one for each of a worker's tasks. Most spans' changes then take one request a layer. */
const LARGE_MERGE_BUFFERS: MergeBufferSizes = { ...MERGE_BUFFERS, capacity: 2, patchBytes: 12 * MIB };
/** Each purpose of a fetch of pages has its own, so that a read never waits for a scan or a fill. */
export const PAGE_FETCHES = {
  read: { ...INDEX_FETCHES, capacity: 8 },
  ahead: { ...FETCHES, capacity: 4, bufferBytes: 3 * MIB },
  fill: FETCHES,
};
export const SPAN_PLANS_BYTES = 12 * MIB;
/** One being filled, and the others on their way to the store. */
export const WAL_OBJECTS_PER_WORKER = 3;

/** A thread's heap, zstd's contexts and the codec's scratch space, and its share of a transfer thread. */
const WORKER_OVERHEAD_BYTES = 28 * MIB;
/** The same for a worker that only encodes WAL. */
const WAL_WORKER_OVERHEAD_BYTES = 16 * MIB;
/** Node itself, the S3 client and the main thread's heap. */
const PROCESS_BYTES = 112 * MIB;
/** Of that, what a job does without if all its repositories are directories. */
const S3_CLIENT_BYTES = 24 * MIB;
/** For each repository after the first: its client, or a directory's read buffers. */
const REPOSITORY_BYTES = 16 * MIB;
/** Downloads leave garbage on the calling thread, which is collected only now and then. */
const DOWNLOAD_GARBAGE_BYTES = 24 * MIB;
/** A thread's heap and its own S3 client. */
const TRANSFER_THREAD_BYTES = 40 * MIB;
/** One thread can do the TLS and checksums for about this many workers. */
const WORKERS_PER_THREAD = 8;
/** Up to this many, the calling thread does the transfers: a thread with its own S3 client costs more than it saves. */
const WORKERS_WITHOUT_THREADS = 4;
/** The thread that answers the kernel, and what it and the calling thread hold of each file and of each byte. */
const FILE_SYSTEM_BYTES = { thread: 24 * MIB, perFile: 768, perByte: 2 / (8 * 8192) };
/** More would only keep more copies of the same indexes. */
const PAGE_WORKERS_WITHOUT_FILL_MAX = 4;
/** What a verify remembers of sound spans. */
export const CHECKED_CACHE_BYTES = 32 * MIB;
export const USUAL_SEGMENT_BYTES = 16 * MIB;
export const DEFAULT_SHARE_OF_MEMORY = 0.05;

/** Overrides for what is otherwise worked out from the hardware. */
export interface Tuning {
  readonly io?: IoChoice | undefined;
  /** Bytes in one read of the source. */
  readonly readSize?: number | undefined;
  /** How many workers, each a thread. */
  readonly readers?: number | undefined;
  /** Bytes for the whole process. The default is 5% of the memory, or what one worker needs if that is more. */
  readonly maxMemory?: number | undefined;
}

export interface JobTuning extends Tuning {
  /** Every repository is a directory, so a lower cap will do. */
  readonly isLocal?: boolean;
}

/** What an operation holds in memory. */
export interface MemoryUse {
  /** Beside the workers. It depends on their number only where they bring transfer threads. */
  fixedBytes(workers: number): number;
  readonly workerBytes: number;
}

/** As many workers as were asked for, or else as the CPUs can use and the budget holds. Refuses too small a cap. */
function planMemory(tuning: JobTuning, use: MemoryUse, wanted = readsFor(tuning).readers): MemoryPlan {
  const { readers, maxMemory, isLocal } = tuning;
  if (maxMemory !== undefined && !(maxMemory > 0)) {
    throw usageError(`a memory limit cannot be ${maxMemory}`, 'give bytes, or leave it out');
  }
  const budgetBytes = maxMemory ?? usableMemoryBytes() * DEFAULT_SHARE_OF_MEMORY;
  const workers = readers === undefined ? Math.max(1, workersWithin(budgetBytes, use, wanted)) : wanted;
  const neededBytes = bytesNeeded(use, workers) - (isLocal ? S3_CLIENT_BYTES : 0);
  if (maxMemory !== undefined && neededBytes > maxMemory) throw tooSmall(maxMemory, workers, neededBytes);
  return { workers, fits: (larger) => bytesNeeded(larger, workers) <= budgetBytes };
}

interface MemoryPlan {
  readonly workers: number;
  /** Whether the budget would hold as many workers with larger buffers. */
  fits(larger: MemoryUse): boolean;
}

/** How many of the `wanted` workers fit, which may be none. */
export function workersWithin(budgetBytes: number, use: MemoryUse, wanted: number): number {
  let workers = 0;
  while (workers < wanted && bytesNeeded(use, workers + 1) <= budgetBytes) workers++;
  return workers;
}

export function bytesNeeded(use: MemoryUse, workers: number): number {
  return use.fixedBytes(workers) + workers * use.workerBytes;
}

/** What each operation holds. */
export const MEMORY_USE = {
  /** A worker has its read buffers, and for each repository the packs that it fills and the indexes that it compares. */
  push: ({ readSize, readsInFlight }: ReadPlan, repositories = 1, packs = DATA_PACKS): MemoryUse => ({
    fixedBytes: (workers) => processBytes(workers, repositories),
    workerBytes:
      WORKER_OVERHEAD_BYTES + (readsInFlight + 1) * readSize + repositories * bytesOf(packs, META_PACKS, INDEX_FETCHES),
  }),
  /** A worker has no packs to fill but layers to merge, and may take `moreBytes` too. */
  restore: (repositories = 1, moreBytes = 0, { capacity, layers, patchBytes } = MERGE_BUFFERS): MemoryUse => ({
    fixedBytes: (workers) => processBytes(workers, repositories) + DOWNLOAD_GARBAGE_BYTES,
    workerBytes:
      WORKER_OVERHEAD_BYTES + bytesOf(FETCHES, DECODED_FRAMES) + capacity * (layers * MIB + patchBytes) + moreBytes,
  }),
  /** The calling thread checks the WAL, and holds a segment as it came, joined and decoded. */
  verify: (segmentBytes = USUAL_SEGMENT_BYTES): MemoryUse => ({
    fixedBytes: () => PROCESS_BYTES + CHECKED_CACHE_BYTES + 3 * segmentBytes,
    workerBytes: WORKER_OVERHEAD_BYTES + bytesOf(FETCHES),
  }),
  /** A worker holds whole objects, and a WAL segment decoded and under its new key. */
  copy: (segmentBytes = USUAL_SEGMENT_BYTES): MemoryUse => {
    const oversizeBytes = segmentBytes > COPIED_OBJECTS.bufferBytes ? COPIED_OBJECTS.capacity * segmentBytes : 0;
    return {
      fixedBytes: (workers) => processBytes(workers, 2),
      workerBytes: WORKER_OVERHEAD_BYTES + bytesOf(COPIED_OBJECTS, FETCHES) + oversizeBytes + 2 * segmentBytes,
    };
  },
  /** The calling thread and each worker hold a segment, and its encoded form of `objectBytes` once or several times. */
  walPush: (segmentBytes: number, objectBytes: number): MemoryUse => ({
    fixedBytes: () => PROCESS_BYTES + segmentBytes + objectBytes,
    workerBytes: WAL_WORKER_OVERHEAD_BYTES + segmentBytes + WAL_OBJECTS_PER_WORKER * objectBytes,
  }),
};

export interface PushPlan extends ReadPlan {
  readonly packBuffers: typeof DATA_PACKS;
  /** What `maxMemory` leaves for the calling thread's larger needs. Infinite without it. */
  readonly spareBytes: number;
}

/** `reads`, with no more workers than the budget holds. */
export function planPushWorkers(tuning: JobTuning, reads = readsFor(tuning), repositories = 1): PushPlan {
  const { workers, fits } = planMemory(tuning, MEMORY_USE.push(reads, repositories), reads.readers);
  const isLarge = workers >= LARGE_PACKS_WORKERS_MIN && fits(MEMORY_USE.push(reads, repositories, LARGE_DATA_PACKS));
  const packBuffers = isLarge ? LARGE_DATA_PACKS : DATA_PACKS;
  const usedBytes = bytesNeeded(MEMORY_USE.push(reads, repositories, packBuffers), workers);
  const { maxMemory = Number.POSITIVE_INFINITY } = tuning;
  return { ...reads, readers: workers, packBuffers, spareBytes: Math.max(0, maxMemory - usedBytes) };
}

export function planRestoreWorkers(
  tuning: JobTuning,
  moreBytes = 0,
  repositories = 1,
): { readers: number; mergeBuffers: MergeBufferSizes } {
  const { workers, fits } = planMemory(tuning, MEMORY_USE.restore(repositories, moreBytes));
  const fitsLarge = fits(MEMORY_USE.restore(repositories, moreBytes, LARGE_MERGE_BUFFERS));
  return { readers: workers, mergeBuffers: fitsLarge ? LARGE_MERGE_BUFFERS : MERGE_BUFFERS };
}

/** Without the backup's size, it is the least that any takes. */
export function planPageWorkers(
  tuning: JobTuning,
  { repositories, fills }: { readonly repositories: number; readonly fills: boolean },
  { files, bytesTotal } = { files: 0, bytesTotal: 0 },
): number {
  const { thread, perFile, perByte } = FILE_SYSTEM_BYTES;
  const { read, ahead, fill } = PAGE_FETCHES;
  const treeBytes = thread + files * perFile + bytesTotal * perByte;
  const use: MemoryUse = {
    fixedBytes: (workers) => processBytes(workers, repositories) + DOWNLOAD_GARBAGE_BYTES + treeBytes,
    workerBytes: WORKER_OVERHEAD_BYTES + SPAN_PLANS_BYTES + bytesOf(read, ahead, ...(fills ? [fill] : [])),
  };
  const { readers } = readsFor(tuning);
  const isFree = fills || tuning.readers !== undefined;
  return planMemory(tuning, use, isFree ? readers : Math.min(readers, PAGE_WORKERS_WITHOUT_FILL_MAX)).workers;
}

export function planVerifyWorkers(tuning: JobTuning, segmentBytes?: number): number {
  return planMemory(tuning, MEMORY_USE.verify(segmentBytes)).workers;
}

export function planCopyWorkers(tuning: JobTuning, segmentBytes?: number): number {
  return planMemory(tuning, MEMORY_USE.copy(segmentBytes)).workers;
}

/** Refuses a cap that is too small even for a job that starts no workers. */
export function planWithoutWorkers(tuning: JobTuning): void {
  planMemory(tuning, { fixedBytes: () => PROCESS_BYTES, workerBytes: 0 }, 1);
}

/** The reads that suit a device and the CPUs, before memory is considered. */
export function readsFor({ readSize, readers }: Tuning, stripe: Stripe | null = null, mode?: IoMode): ReadPlan {
  return planReads({ stripe, vcpus: usableVcpus(), memoryBytes: Number.POSITIVE_INFINITY, mode, readSize, readers });
}

export function transferThreadsFor(workers: number): number {
  return workers <= WORKERS_WITHOUT_THREADS ? 0 : Math.ceil(workers / WORKERS_PER_THREAD);
}

/** The workers' overhead covers the first repository's transfer threads. */
function processBytes(workers: number, repositories: number): number {
  return PROCESS_BYTES + (repositories - 1) * (REPOSITORY_BYTES + transferThreadsFor(workers) * TRANSFER_THREAD_BYTES);
}

function tooSmall(maxMemory: number, readers: number, neededBytes: number): BackupError {
  const who = readers === 1 ? 'one reader' : `${readers} readers`;
  return usageError(
    `a memory limit of ${(maxMemory / MIB).toFixed(1)} MiB is too small for ${who}`,
    `set --max-memory to at least ${Math.ceil(neededBytes / MIB)}MiB, or lower --readers or --read-size`,
  );
}

function bytesOf(...pools: { readonly capacity: number; readonly bufferBytes: number }[]): number {
  return pools.reduce((sum, { capacity, bufferBytes }) => sum + capacity * bufferBytes, 0);
}

/** What the workers are planned from, for a job that uses these repositories. None stands for the default one. */
export function tuningWith(tuning: Tuning, inputs: readonly (RepositoryInput | undefined)[] = []): JobTuning {
  const isDirectory = (input: RepositoryInput | undefined): boolean => {
    if (input === undefined) return true;
    const { place } = resolveRepository(input, {});
    return typeof place === 'string' && localDirectoryOf(place) !== null;
  };
  return { ...tuning, isLocal: tuning.maxMemory !== undefined && inputs.every(isDirectory) };
}
