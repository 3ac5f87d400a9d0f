import { usageError } from '../common/errors.js';
import { newRateLimiter, type RateLimiter, takeTurn } from './rate-limiter.js';

/** Below this, connections that share the rate would fall silent for long enough to be dropped. */
const BYTES_PER_SECOND_MIN = 10_000;
/** A capped read takes about this much of the rate. */
const READ_SECONDS = 0.05;
const READ_UNIT_BYTES = 64 * 1024;

/** Limits that the process keeps by itself, summed over all its threads. */
export interface CapOptions {
  /** Bytes a second, at least 10,000. A push reads the source; the other commands read repositories. */
  readonly maxReadRate?: number | undefined;
  /** Reads a second, at least 1. */
  readonly maxReadIops?: number | undefined;
  /** Bytes a second, at least 10,000, to all repositories together. */
  readonly maxUploadRate?: number | undefined;
}

/** A job's caps. They can be sent to a thread, where they count with those of every other. */
export interface Caps {
  readonly options: CapOptions;
  readonly readBytes: RateLimiter | undefined;
  readonly reads: RateLimiter | undefined;
  readonly uploadBytes: RateLimiter | undefined;
}

export function capsOf({ maxReadRate, maxReadIops, maxUploadRate }: CapOptions): Caps {
  return {
    options: { maxReadRate, maxReadIops, maxUploadRate },
    readBytes: limiterFor('--max-read-rate', maxReadRate, BYTES_PER_SECOND_MIN, 'bytes', '20MB/s'),
    reads: limiterFor('--max-read-iops', maxReadIops, 1, 'read', '200'),
    uploadBytes: limiterFor('--max-upload-rate', maxUploadRate, BYTES_PER_SECOND_MIN, 'bytes', '20MB/s'),
  };
}

/** The most that one read may take if the rate is to stay smooth. A multiple of 64 KiB, or infinite. */
export function readBytesMax({ readBytes, reads }: Pick<Caps, 'readBytes' | 'reads'>): number {
  if (!readBytes) return Number.POSITIVE_INFINITY;
  const smoothUnits = Math.floor((readBytes.perSecond * READ_SECONDS) / READ_UNIT_BYTES);
  // Reads that are counted stay large enough to reach the rate, even if every other one is the short end of a file.
  const thriftyUnits = reads ? Math.ceil((2 * readBytes.perSecond) / reads.perSecond / READ_UNIT_BYTES) : 1;
  return Math.max(smoothUnits, thriftyUnits) * READ_UNIT_BYTES;
}

/** Resolves when one read of this size may start. */
export async function admitRead(
  { readBytes, reads }: Pick<Caps, 'readBytes' | 'reads'>,
  bytes: number,
  signal?: AbortSignal,
): Promise<void> {
  if (readBytes) await takeTurn(readBytes, bytes, signal);
  if (reads) await takeTurn(reads, 1, signal);
}

function limiterFor(
  flag: string,
  perSecond: number | undefined,
  least: number,
  unit: string,
  example: string,
): RateLimiter | undefined {
  if (perSecond === undefined) return undefined;
  if (Number.isFinite(perSecond) && perSecond >= least) return newRateLimiter(perSecond);
  throw usageError(
    `${flag} must be a number of at least ${least} ${unit} a second, not ${perSecond}`,
    `give one such as ${example}, or leave it out for no cap`,
  );
}
