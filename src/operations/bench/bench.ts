import { resolve } from 'node:path';
import { toBackupError, usageError } from '../../common/errors.js';
import type { JobOptions } from '../../common/progress.js';
import { ALIGNMENT_BYTES } from '../../io/aligned-buffer.js';
import type { IoMode } from '../../io/direct-file.js';
import { planReads, type ReadPlan } from '../../io/read-plan.js';
import { readProcFile } from '../../linux/kernel-file.js';
import { usableMemoryBytes, usableVcpus } from '../../linux/resources.js';
import { detectStripe } from '../../linux/stripe.js';
import { type BenchCase, timeReads } from './run.js';
import { bytesOf, cachedBytesOf, type FileRange, listFiles, takeSlices } from './sample.js';

/** The directory that `benchReads` reads, and the cases that it tries. */
export interface BenchOptions extends JobOptions {
  readonly dir: string;
  /** The default is 128 KiB, 1 MiB and the planned size. */
  readonly readSizes?: readonly number[] | undefined;
  /** The default is 1 and the planned number. */
  readonly readers?: readonly number[] | undefined;
  /** The most that one row reads. The default is 256 MiB, or less when free memory is short. */
  readonly maxBytes?: number | undefined;
  /** Runs before each row. For a caller that owns the files and makes them cold: every row then reads the same data. */
  readonly beforeEach?: (() => Promise<void>) | undefined;
}

/** One case of `benchReads`, with what was measured. */
export interface BenchRow extends BenchCase {
  /** How the reads were really made: a direct row falls back where the file system has no direct I/O. */
  readonly mode: IoMode;
  readonly bytesRead: number;
  readonly seconds: number;
  readonly bytesPerSecond: number;
  readonly cpuSecondsPerGiB: number;
  /** The part of this row's data that was cached when it began, from 0 to 1. It flatters a buffered row. */
  readonly cachedShare: number | null;
  /** Page cache that the sampled data gained during this row; negative when it lost some. */
  readonly cacheGainedBytes: number | null;
}

/** Figures about the cache are null when the kernel keeps them from this user. */
export interface BenchResult {
  readonly dir: string;
  readonly files: number;
  readonly bytesTotal: number;
  /** The data that the rows read from, taken from the largest files. */
  readonly bytesSampled: number;
  /** How much of the sampled data was cached before the first row. */
  readonly bytesCached: number | null;
  /** What a backup of this directory would use. */
  readonly plan: ReadPlan;
  /** In the order in which they ran: direct, then buffered. */
  readonly rows: readonly BenchRow[];
  readonly warnings: readonly string[];
}

const MIB = 2 ** 20;
const SMALL_READ_SIZES = [128 * 1024, MIB];
const DEFAULT_ROW_BYTES = 256 * MIB;
const MIN_STEADY_ROW_BYTES = 16 * MIB;

export function benchReads(options: BenchOptions): Promise<BenchResult> {
  return runBench(options).catch((error: unknown) => Promise.reject(toBackupError(error, options.signal)));
}

async function runBench(options: BenchOptions): Promise<BenchResult> {
  const { signal, beforeEach } = options;
  const dir = resolve(options.dir);
  const warnings: string[] = [];
  const warn = (warning: string): void => {
    if (warnings.includes(warning)) return;
    warnings.push(warning);
    options.onWarning?.(warning);
  };

  options.onProgress?.({ phase: 'starting', bytesDone: 0, bytesTotal: 0 });
  const machine = { stripe: await detectStripe(dir), vcpus: usableVcpus(), memoryBytes: usableMemoryBytes() / 2 };
  const plan = planReads(machine);
  const settings = settingsToTry(options, plan, machine.memoryBytes);
  const files = await listFiles(dir, signal);
  const slices = chooseSlices(files, settings.length, options, warn);
  const sample = [...new Set(slices)].flat();
  const bytesCached = await cachedBytesOf(sample);
  if (bytesCached === null) warn('the kernel reports cached pages only to the owner of the files; run as that user');

  // Direct rows go first, because they leave the cache as they found it.
  const cases = (
    fitsInFreeMemory(sample, options, warn) ? (['direct', 'buffered'] as const) : (['direct'] as const)
  ).flatMap((io) =>
    settings.map((setting, i) => ({
      // Buffered reads get the kernel's readahead instead of a second read in flight.
      benchCase: { io, ...setting, readsInFlight: io === 'direct' ? plan.readsInFlight : 1 },
      slice: slices[i] ?? [],
    })),
  );
  const progress = {
    phase: 'copying' as const,
    bytesDone: 0,
    bytesTotal: bytesOf(cases.flatMap(({ slice }) => slice)),
  };
  const rows: BenchRow[] = [];
  for (const { benchCase, slice } of cases) {
    await beforeEach?.();
    const bytesBefore = progress.bytesDone;
    const report = (bytesRead: number): void => {
      progress.bytesDone = bytesBefore + bytesRead;
      options.onProgress?.({ ...progress });
    };
    const row = await measureRow(benchCase, slice, sample, { signal, report });
    if (row.io === 'direct' && row.mode !== 'direct')
      warn(`${dir} has no direct I/O; its direct rows used ${row.mode} reads`);
    rows.push(row);
  }
  return {
    dir,
    files: files.length,
    bytesTotal: bytesOf(files),
    bytesSampled: bytesOf(sample),
    bytesCached,
    plan,
    rows,
    warnings,
  };
}

type Setting = Pick<BenchCase, 'readSize' | 'readers'>;

function settingsToTry(options: BenchOptions, plan: ReadPlan, memoryBytes: number): Setting[] {
  const { readSizes = [...SMALL_READ_SIZES, plan.readSize], readers: readerCounts = [1, plan.readers] } = options;
  const settings = new Map<string, Setting>();
  for (const size of readSizes) {
    for (const count of readerCounts) {
      const { readSize, readers } = planReads({ stripe: null, vcpus: 1, memoryBytes, readSize: size, readers: count });
      if (readSize * readers * plan.readsInFlight > memoryBytes) {
        throw usageError(
          `${readers} readers of ${readSize} bytes would take over half of the memory`,
          'try fewer readers or smaller reads',
        );
      }
      settings.set(`${readSize} ${readers}`, { readSize, readers });
    }
  }
  if (settings.size > 0) return [...settings.values()];
  throw usageError('there is nothing to compare', 'give at least one read size and reader count');
}

/** The data for each setting. No two share any, or a buffered row would read what the one before had cached. */
function chooseSlices(
  files: readonly FileRange[],
  count: number,
  options: BenchOptions,
  warn: (w: string) => void,
): FileRange[][] {
  const distinct = options.beforeEach ? 1 : count;
  const spareBytes = Math.max(MIN_STEADY_ROW_BYTES, spareCacheBytes() / distinct);
  const { maxBytes = options.beforeEach ? DEFAULT_ROW_BYTES : Math.min(DEFAULT_ROW_BYTES, spareBytes) } = options;
  if (!(maxBytes >= ALIGNMENT_BYTES)) {
    throw usageError(`a row cannot read only ${maxBytes} bytes`, `allow at least ${ALIGNMENT_BYTES}`);
  }
  const slices = takeSlices(files, distinct, maxBytes);
  const smallestBytes = Math.min(...slices.map(bytesOf));
  if (smallestBytes === 0) {
    throw usageError(
      `${options.dir} holds too little data to measure: ${bytesOf(files)} bytes`,
      'choose a directory with some hundreds of MiB, such as a data directory',
    );
  }
  if (smallestBytes < MIN_STEADY_ROW_BYTES)
    warn(`a row reads under ${MIN_STEADY_ROW_BYTES / MIB} MiB, too little for steady figures`);
  // Last slice first, so that readahead spills into data that has had its turn.
  return Array.from({ length: count }, (_, i) => slices[(count - 1 - i) % distinct] ?? []);
}

function fitsInFreeMemory(sample: readonly FileRange[], options: BenchOptions, warn: (w: string) => void): boolean {
  if (options.beforeEach || bytesOf(sample) <= 2 * spareCacheBytes()) return true;
  warn('no buffered rows: too little memory is free, so they would push other data out of the page cache');
  return false;
}

// MemFree, not MemAvailable: the latter counts the very cache that must stay.
function spareCacheBytes(): number {
  const freeKiB = Number(/^MemFree:\s+(\d+)/m.exec(readProcFile('meminfo'))?.[1] ?? 0);
  return Math.min(freeKiB * 1024, usableMemoryBytes()) / 4;
}

async function measureRow(
  benchCase: BenchCase,
  slice: readonly FileRange[],
  sample: readonly FileRange[],
  job: Parameters<typeof timeReads>[2],
): Promise<BenchRow> {
  const sliceCached = await cachedBytesOf(slice);
  const before = await cachedBytesOf(sample);
  const { cpuSeconds, ...timing } = await timeReads(benchCase, slice, job);
  const after = await cachedBytesOf(sample);
  return {
    ...benchCase,
    ...timing,
    bytesPerSecond: timing.bytesRead / timing.seconds,
    cpuSecondsPerGiB: timing.bytesRead > 0 ? cpuSeconds / (timing.bytesRead / 2 ** 30) : 0,
    cachedShare: sliceCached === null ? null : sliceCached / bytesOf(slice),
    cacheGainedBytes: before === null || after === null ? null : after - before,
  };
}
