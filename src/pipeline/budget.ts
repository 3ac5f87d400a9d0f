import { BackupError } from '../errors.js';
import type { IoChoice, IoMode } from '../io/direct-file.js';
import { planReads, type ReadPlan } from '../io/read-plan.js';
import type { Stripe } from '../io/stripe.js';
import { usableMemoryBytes, usableVcpus } from '../io/vcpus.js';
import { STORED_FRAME_BYTES_MAX } from '../repository/envelope.js';
import type { MergeRoomSizes } from '../repository/merge-rooms.js';

const MIB = 2 ** 20;

// Every buffer that a lane has, beside the read buffers that the read plan sizes. Peak memory follows from these.
const DATA_PACKS = { capacity: 2, bufferBytes: 8 * MIB, shared: true };
/** Each request costs milliseconds of CPU, so packs are this size where the budget has room. */
const LARGE_DATA_PACKS = { ...DATA_PACKS, bufferBytes: 16 * MIB };
export const META_PACKS = { capacity: 1, bufferBytes: 2 * MIB, shared: true };
export const INDEX_FETCHES = { capacity: 3, bufferBytes: STORED_FRAME_BYTES_MAX, shared: true };
export const FETCHES = { capacity: 3, bufferBytes: 8 * MIB, shared: true };
/** With room for a WAL segment of the usual size that does not compress. */
export const COPIED_OBJECTS = { ...LARGE_DATA_PACKS, bufferBytes: LARGE_DATA_PACKS.bufferBytes + 2 * MIB };
export const DECODED_FRAMES = { capacity: 8, bufferBytes: MIB };
/** Where a restore merges a span's layers, as many as a push ever writes. */
export const MERGE_ROOMS: MergeRoomSizes = { capacity: 1, layers: 12, patchBytes: 4 * MIB };
/** Where the budget has room: one for each of a lane's tasks, in which most spans' changes take one request a layer. */
const LARGE_MERGE_ROOMS: MergeRoomSizes = { ...MERGE_ROOMS, capacity: 2, patchBytes: 12 * MIB };

/** A thread's heap, zstd's contexts and the codec's scratch space, and its share of a transfer thread. */
const LANE_OVERHEAD_BYTES = 28 * MIB;
/** Node itself, the S3 client and the main thread's heap. */
export const PROCESS_BYTES = 112 * MIB;
/** Of that, what a job does without if all its repositories are directories. */
const S3_CLIENT_BYTES = 24 * MIB;
/** For each repository after the first: its client, or a directory's read buffers. */
const REPOSITORY_BYTES = 16 * MIB;
/** Downloads leave garbage on the calling thread, which is collected only now and then. */
const DOWNLOAD_GARBAGE_BYTES = 24 * MIB;
/** A thread's heap and its own S3 client. */
const TRANSFER_THREAD_BYTES = 40 * MIB;
/** One thread can do the TLS and checksums for about this many lanes. */
const LANES_PER_THREAD = 8;
/** Up to this many, the calling thread does the transfers: a thread with its own S3 client costs more than it saves. */
const LANES_WITHOUT_THREADS = 4;
/** What a verify remembers of sound spans. */
export const SOUND_TABLE_BYTES = 32 * MIB;
export const USUAL_SEGMENT_BYTES = 16 * MIB;
export const DEFAULT_SHARE_OF_MEMORY = 0.05;

/** Overrides for what is otherwise worked out from the hardware. */
export interface Tuning {
  readonly io?: IoChoice | undefined;
  /** Bytes in one read of the source. */
  readonly readSize?: number | undefined;
  /** How many lanes, each a thread. */
  readonly readers?: number | undefined;
  /** Bytes for the whole process. The default is 5% of the memory, or what one lane needs if that is more. */
  readonly maxMemory?: number | undefined;
}

export interface JobTuning extends Tuning {
  /** Every repository is a directory, so a lower cap will do. */
  readonly isLocal?: boolean;
}

export interface LanePlan extends ReadPlan {
  readonly packBuffers: typeof DATA_PACKS;
  /** What `maxMemory` leaves for the calling thread's larger needs. Infinite without it. */
  readonly spareBytes: number;
}

/** The read plan for one device, with no more lanes than the memory budget holds. */
export function planLanes(
  tuning: JobTuning,
  stripe: Stripe | null = null,
  mode: IoMode = 'direct',
  repositories = 1,
): LanePlan {
  const { readSize, readers } = tuning;
  const bytesPerReader =
    repositories * (bytesOf(DATA_PACKS) + bytesOf(META_PACKS) + bytesOf(INDEX_FETCHES)) + LANE_OVERHEAD_BYTES;
  const budgetBytes = budgetOf(tuning);
  const memoryBytes = Math.max(0, budgetBytes - PROCESS_BYTES);
  const plan = planReads({ stripe, vcpus: usableVcpus(), memoryBytes, mode, readSize, readers, bytesPerReader });
  const bytesFor = (lanes: number): number =>
    sharedBytes(lanes, repositories) + lanes * (bytesPerReader + (plan.readsInFlight + 1) * plan.readSize);
  const lanes = fitLanes(tuning, bytesFor, plan.readers);
  const withLargePacks = bytesFor(lanes) + lanes * repositories * (bytesOf(LARGE_DATA_PACKS) - bytesOf(DATA_PACKS));
  const hasRoom = withLargePacks <= budgetBytes;
  const { maxMemory = Number.POSITIVE_INFINITY } = tuning;
  const spareBytes = Math.max(0, maxMemory - (hasRoom ? withLargePacks : bytesFor(lanes)));
  return { ...plan, readers: lanes, packBuffers: hasRoom ? LARGE_DATA_PACKS : DATA_PACKS, spareBytes };
}

/** The lanes of a restore, which have no packs to fill but layers to merge. Each may take `moreBytes` too. */
export function planRestoreLanes(
  tuning: JobTuning,
  moreBytes = 0,
  repositories = 1,
): { readers: number; mergeRooms: MergeRoomSizes } {
  const laneBytes = ({ capacity, layers, patchBytes }: MergeRoomSizes): number =>
    bytesOf(FETCHES) +
    bytesOf(DECODED_FRAMES) +
    capacity * (layers * MIB + patchBytes) +
    LANE_OVERHEAD_BYTES +
    moreBytes;
  const besideLanes = (lanes: number): number => sharedBytes(lanes, repositories) + DOWNLOAD_GARBAGE_BYTES;
  const readers = fitLanes(tuning, (lanes) => besideLanes(lanes) + lanes * laneBytes(MERGE_ROOMS));
  const memoryBytes = budgetOf(tuning) - besideLanes(readers);
  return {
    readers,
    mergeRooms: readers * laneBytes(LARGE_MERGE_ROOMS) <= memoryBytes ? LARGE_MERGE_ROOMS : MERGE_ROOMS,
  };
}

/** The lanes of a verify. The calling thread checks the WAL, and holds a segment as it came, joined and decoded. */
export function planVerifyLanes(tuning: JobTuning, segmentBytes = USUAL_SEGMENT_BYTES): number {
  const ownBytes = SOUND_TABLE_BYTES + 3 * segmentBytes;
  return fitLanes(tuning, (lanes) => PROCESS_BYTES + ownBytes + lanes * (bytesOf(FETCHES) + LANE_OVERHEAD_BYTES));
}

/** Refuses a cap that is too small even for a job that starts no lanes. */
export function planWithoutLanes(tuning: JobTuning): void {
  fitLanes(tuning, () => PROCESS_BYTES, 1);
}

/** The lanes of a copy, which hold whole objects, and a WAL segment decoded and under its new key. */
export function planCopyLanes(tuning: JobTuning, segmentBytes = USUAL_SEGMENT_BYTES): number {
  const objectBytes = COPIED_OBJECTS.bufferBytes + (segmentBytes > COPIED_OBJECTS.bufferBytes ? segmentBytes : 0);
  const laneBytes = COPIED_OBJECTS.capacity * objectBytes + bytesOf(FETCHES) + 2 * segmentBytes + LANE_OVERHEAD_BYTES;
  return fitLanes(tuning, (lanes) => sharedBytes(lanes, 2) + lanes * laneBytes);
}

export function transferThreadsFor(lanes: number): number {
  return lanes <= LANES_WITHOUT_THREADS ? 0 : Math.ceil(lanes / LANES_PER_THREAD);
}

/** As many lanes as were asked for, or else as the CPUs can use and the budget holds. */
function fitLanes(tuning: JobTuning, bytesFor: (lanes: number) => number, wanted = lanesForCpus(tuning)): number {
  const { readers, maxMemory, isLocal } = tuning;
  const budgetBytes = budgetOf(tuning);
  let lanes = wanted;
  while (readers === undefined && lanes > 1 && bytesFor(lanes) > budgetBytes) lanes--;
  const neededBytes = bytesFor(lanes) - (isLocal ? S3_CLIENT_BYTES : 0);
  if (maxMemory !== undefined && neededBytes > maxMemory) throw tooSmall(maxMemory, lanes, neededBytes);
  return lanes;
}

function lanesForCpus(tuning: Tuning): number {
  return planLanes({ ...tuning, maxMemory: Number.MAX_SAFE_INTEGER }).readers;
}

/** What is needed beside the lanes, whose overhead covers the first repository's transfer threads. */
function sharedBytes(lanes: number, repositories: number): number {
  return PROCESS_BYTES + (repositories - 1) * (REPOSITORY_BYTES + transferThreadsFor(lanes) * TRANSFER_THREAD_BYTES);
}

function budgetOf({ maxMemory }: Tuning): number {
  if (maxMemory !== undefined && !(maxMemory > 0)) {
    throw new BackupError('USAGE', `a memory limit cannot be ${maxMemory}`, { hint: 'give bytes, or leave it out' });
  }
  return maxMemory ?? usableMemoryBytes() * DEFAULT_SHARE_OF_MEMORY;
}

function tooSmall(maxMemory: number, readers: number, neededBytes: number): BackupError {
  const who = readers === 1 ? 'one reader' : `${readers} readers`;
  return new BackupError('USAGE', `a memory limit of ${(maxMemory / MIB).toFixed(1)} MiB is too small for ${who}`, {
    hint: `set --max-memory to at least ${Math.ceil(neededBytes / MIB)}MiB, or lower --readers or --read-size`,
  });
}

function bytesOf(pool: { readonly capacity: number; readonly bufferBytes: number }): number {
  return pool.capacity * pool.bufferBytes;
}
