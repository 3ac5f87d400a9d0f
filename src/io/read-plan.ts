import { BackupError } from '../common/errors.js';
import type { Stripe } from '../linux/stripe.js';
import { ALIGNMENT_BYTES } from './aligned-buffer.js';
import type { IoMode } from './direct-file.js';

/** The device and the budget that `planReads` plans for. */
export interface ReadPlanInput {
  readonly stripe: Stripe | null;
  readonly vcpus: number;
  /** What all the readers together may use. One reader is planned even when it does not fit. */
  readonly memoryBytes: number;
  readonly mode?: IoMode | undefined;
  /** Overrides the plan. Rounded up to whole PostgreSQL pages. */
  readonly readSize?: number | undefined;
  /** Overrides the plan, and the memory budget with it. */
  readonly readers?: number | undefined;
  /** What a reader needs beside its read buffers. */
  readonly bytesPerReader?: number | undefined;
}

/** How large reads are, and how many run at once. */
export interface ReadPlan {
  readonly readSize: number;
  readonly readers: number;
  /** For each reader, which holds one buffer more than this: the one that it is working on. */
  readonly readsInFlight: number;
  readonly stripe: Stripe | null;
}

const MIB = 2 ** 20;
const SECTOR_BYTES = 512;
// A read holds whole PostgreSQL pages and suits O_DIRECT. Both are powers of two, so the larger serves both.
const READ_UNIT_BYTES = Math.max(8192, ALIGNMENT_BYTES);
const UNSTRIPED_READ_BYTES = 2 * MIB;
const MIN_STRIPED_READ_BYTES = 4 * MIB;
const MIN_BYTES_PER_DRIVE = MIB;
const MAX_READ_BYTES = 256 * MIB;
const MAX_READERS = 256;
const DEFAULT_BYTES_PER_READER = 36 * MIB;
// Direct I/O has no readahead, so with a single read the drives would idle between one and the next.
const READS_IN_FLIGHT = 2;

export function planReads(input: ReadPlanInput): ReadPlan {
  const { stripe, vcpus, memoryBytes, mode = 'direct', bytesPerReader = DEFAULT_BYTES_PER_READER } = input;
  requireWhole('read size in bytes', input.readSize, SECTOR_BYTES, MAX_READ_BYTES);
  requireWhole('number of readers', input.readers, 1, MAX_READERS);
  requireWhole('chunk size in bytes', stripe?.chunkSize, 1, 2 ** 31);
  requireWhole('number of data drives', stripe?.dataDrives, 1, 2 ** 16);
  if (!(vcpus > 0 && memoryBytes >= 0 && bytesPerReader >= 0)) {
    throw new BackupError('USAGE', `cannot plan reads for ${vcpus} vCPUs and ${memoryBytes} bytes of memory`, {
      hint: 'give vcpus above 0, and amounts of memory that are not negative',
    });
  }

  const readSize = roundUp(input.readSize ?? plannedReadSize(stripe), READ_UNIT_BYTES);
  // Reads through the cache spend CPU in the kernel on copying and reclaim, so they get half the vCPUs.
  const readersForCpus = mode === 'direct' ? Math.ceil(vcpus) : Math.floor(vcpus / 2);
  const readersForMemory = Math.floor(memoryBytes / ((READS_IN_FLIGHT + 1) * readSize + bytesPerReader));
  const readers = input.readers ?? Math.max(1, Math.min(readersForCpus, readersForMemory, MAX_READERS));
  return { readSize, readers, readsInFlight: READS_IN_FLIGHT, stripe };
}

// Whole stripes give every drive the same share of each read, so that none finishes early and waits.
function plannedReadSize(stripe: Stripe | null): number {
  if (!stripe) return UNSTRIPED_READ_BYTES;
  const stripeBytes = stripe.chunkSize * stripe.dataDrives;
  const step = (stripeBytes / greatestCommonDivisor(stripeBytes, READ_UNIT_BYTES)) * READ_UNIT_BYTES;
  const wanted = roundUp(Math.max(MIN_STRIPED_READ_BYTES, stripe.dataDrives * MIN_BYTES_PER_DRIVE), step);
  return Math.min(wanted, step > MAX_READ_BYTES ? MAX_READ_BYTES : MAX_READ_BYTES - (MAX_READ_BYTES % step));
}

function requireWhole(what: string, value: number | undefined, min: number, max: number): void {
  if (value === undefined || (Number.isInteger(value) && value >= min && value <= max)) return;
  throw new BackupError('USAGE', `the ${what} cannot be ${value}`, {
    hint: `choose a whole number from ${min} to ${max}, or leave it out to have it chosen for this machine`,
  });
}

export function roundUp(value: number, step: number): number {
  return Math.ceil(value / step) * step;
}

function greatestCommonDivisor(a: number, b: number): number {
  return b === 0 ? a : greatestCommonDivisor(b, a % b);
}
