const SMOOTHING_INTERVALS = 3;
/** WAL is counted in whole segments, so what a byte of it costs is taken over at least this many. */
const COST_SEGMENTS = 8;

/** What happened since the last look. */
export interface Sample {
  readonly seconds: number;
  readonly segmentBytes: number;
  readonly madeBytes: number;
  readonly drainedBytes: number;
  /** Null where the kernel does not say, or there was no look before. */
  readonly clientCpuSeconds: number | null;
  /** To disk, by the whole server. */
  readonly writtenBytes: number | null;
}

/** Smoothed, in bytes a second. */
export interface Rates {
  readonly watchedSeconds: number;
  readonly made: number;
  readonly drained: number;
  readonly written: number;
  /** The clients' recent CPU time, and the WAL that came of it. */
  readonly cost: { readonly cpuSeconds: number; readonly walBytes: number };
}

export const NO_RATES: Rates = {
  watchedSeconds: 0,
  made: 0,
  drained: 0,
  written: 0,
  cost: { cpuSeconds: 0, walBytes: 0 },
};

/** How far a smoothed rate jumps when one more segment is counted. */
export function rateResolution(segmentBytes: number, intervalSeconds: number): number {
  return segmentBytes / (SMOOTHING_INTERVALS * intervalSeconds);
}

export function nextRates(before: Rates, sample: Sample, intervalSeconds: number): Rates {
  const { seconds, segmentBytes, madeBytes, drainedBytes, clientCpuSeconds, writtenBytes } = sample;
  if (seconds <= 0) return before;
  const watchedSeconds = before.watchedSeconds + seconds;
  // At first each is the mean of what there is.
  const weight = Math.min(1, seconds / Math.min(watchedSeconds, SMOOTHING_INTERVALS * intervalSeconds));
  const smooth = (rate: number, bytes: number): number => rate + (bytes / seconds - rate) * weight;
  const keptByWal = Math.exp(-madeBytes / (COST_SEGMENTS * segmentBytes));
  // After hours of reading and little writing, the old cost must not outweigh a burst that speaks for itself.
  const kept = madeBytes >= COST_SEGMENTS * segmentBytes ? 0 : Math.max(1 - weight, keptByWal);
  const { cpuSeconds, walBytes } = before.cost;
  return {
    watchedSeconds,
    made: smooth(before.made, madeBytes),
    drained: smooth(before.drained, drainedBytes),
    written: writtenBytes === null ? before.written : smooth(before.written, writtenBytes),
    cost:
      clientCpuSeconds === null
        ? before.cost
        : { cpuSeconds: cpuSeconds * kept + clientCpuSeconds, walBytes: walBytes * kept + madeBytes },
  };
}
