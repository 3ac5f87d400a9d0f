// The feedback loop of `--pace auto`, as a pure function from what was seen to how fast to go.
import type { HostLoad } from './load.js';

const MIB = 2 ** 20;
const UNLIMITED = Number.POSITIVE_INFINITY;

/** Others' use of the CPUs below this share is the host's background. Yielding ends below the second. */
const BUSY_CPU_SHARE = { from: 0.15, until: 0.1 };
/** Of the CPU time that others leave. The rest keeps a CPU free for the next query. */
const SHARE_OF_SPARE_CPU = 0.25;
const FLOOR_CPU = { cpus: 0.2, share: 0.05 };
/** What a byte costs is guessed until this many have been measured. */
const GUESS = { cpuSecondsPerByte: 3.5 / 2 ** 30, bytes: 8 * MIB };

/** Yielding begins when others have been seen on the disk in two intervals running, so one stray write costs nothing. */
const BUSY_DISK_SCORE = { from: 0.45, until: 0.25, step: 0.3 };
/** A query's read waits behind one of ours, so ours are short while the disk is shared. */
const SHARED_READ_BYTES = 256 * 1024;
/** Of the time, in which a drive may be working for us. */
const DISK_SHARE = { floor: 0.1, most: 0.5, growthPerSecond: 0.1 };
const FLOOR_BYTES_PER_SECOND = 2 * MIB;
/** Until a short read has been timed. */
const GUESSED_STREAM_BYTES_PER_SECOND = 100 * MIB;
/** Requests take this much longer than they did at best, or they queue up and processes stall. */
const CONGESTION = { latencyFactor: 2, latencySlackSeconds: 0.0005, queuePerDrive: 1, ioPressure: 0.2 };
/** So that a disk which has become slower for good does not seem congested for good. */
const CALM_LATENCY_DRIFT_PER_SECOND = 0.02;
const SMOOTHING_SECONDS = { cpu: 0.5, cost: 2, stream: 1 };

export interface Pace {
  readonly bytesPerSecond: number;
  readonly readBytesMax: number;
}

export const FULL_SPEED: Pace = { bytesPerSecond: UNLIMITED, readBytesMax: UNLIMITED };

/** One interval, as the kernel and the job's own threads saw it. */
export interface PaceInput extends Omit<HostLoad, 'spareByCpu'> {
  readonly drives: number;
  /** What the job read or wrote. */
  readonly bytes: number;
  /** How fast the quickest of those transfers went. Null without any that was large enough to tell. */
  readonly streamBytesPerSecond: number | null;
}

export interface PaceState {
  readonly pace: Pace;
  readonly cpu: CpuState;
  readonly disk: DiskState;
}

interface CpuState {
  readonly isBusy: boolean;
  /** In CPUs. */
  readonly others: number;
  readonly watchedSeconds: number;
  readonly spentSeconds: number;
  readonly spentOnBytes: number;
}

interface DiskState {
  readonly isBusy: boolean;
  readonly score: number;
  readonly share: number;
  readonly calmLatencySeconds: number;
  readonly streamBytesPerSecond: number;
}

/** Before the host has been looked at, it is taken to be busy. One quiet interval ends that. */
export const FIRST_PACE: PaceState = {
  pace: { bytesPerSecond: GUESSED_STREAM_BYTES_PER_SECOND * DISK_SHARE.floor, readBytesMax: SHARED_READ_BYTES },
  cpu: { isBusy: false, others: 0, watchedSeconds: 0, spentSeconds: 0, spentOnBytes: 0 },
  disk: {
    isBusy: false,
    score: BUSY_DISK_SCORE.step,
    share: DISK_SHARE.floor,
    calmLatencySeconds: UNLIMITED,
    streamBytesPerSecond: GUESSED_STREAM_BYTES_PER_SECOND,
  },
};

export function nextPace(state: PaceState, input: PaceInput): PaceState {
  const cpu = nextCpu(state.cpu, input);
  const disk = nextDisk(state.disk, input);
  const rate = Math.min(
    cpu.isBusy ? cpuBudget(cpu, input.cpus) / cpuSecondsPerByte(cpu) : UNLIMITED,
    disk.isBusy ? disk.share * input.drives * disk.streamBytesPerSecond : UNLIMITED,
  );
  const readBytesMax = disk.isBusy ? SHARED_READ_BYTES : UNLIMITED;
  return { cpu, disk, pace: { bytesPerSecond: Math.max(rate, FLOOR_BYTES_PER_SECOND), readBytesMax } };
}

/** The CPU time that a job gets however busy the host is, in CPUs. */
export function cpuFloor(cpus: number): number {
  return Math.max(FLOOR_CPU.cpus, cpus * FLOOR_CPU.share);
}

function nextCpu(before: CpuState, { seconds, cpus, othersCpu, ownCpu, bytes }: PaceInput): CpuState {
  const watchedSeconds = before.watchedSeconds + seconds;
  // At first it is the mean of what there is.
  const weight = Math.min(1, seconds / Math.min(watchedSeconds, SMOOTHING_SECONDS.cpu));
  const others = before.others + (othersCpu - before.others) * weight;
  const kept = bytes > 0 ? Math.exp(-seconds / SMOOTHING_SECONDS.cost) : 1;
  return {
    isBusy: others > cpus * BUSY_CPU_SHARE[before.isBusy ? 'until' : 'from'],
    others,
    watchedSeconds,
    spentSeconds: before.spentSeconds * kept + (bytes > 0 ? ownCpu * seconds : 0),
    spentOnBytes: before.spentOnBytes * kept + bytes,
  };
}

/** What a job may use of a busy host, in CPUs. */
export function cpuBudget({ others }: CpuState, cpus: number): number {
  return Math.max(cpuFloor(cpus), (cpus - others) * SHARE_OF_SPARE_CPU);
}

function cpuSecondsPerByte({ spentSeconds, spentOnBytes }: CpuState): number {
  return (spentSeconds + GUESS.cpuSecondsPerByte * GUESS.bytes) / (spentOnBytes + GUESS.bytes);
}

function nextDisk(before: DiskState, input: PaceInput): DiskState {
  const { seconds, othersUseDisk, latencySeconds } = input;
  const score =
    othersUseDisk === null
      ? before.score
      : before.score + (Number(othersUseDisk) - before.score) * BUSY_DISK_SCORE.step;
  const isBusy = score > BUSY_DISK_SCORE[before.isBusy ? 'until' : 'from'];
  // What was measured beside our long reads says nothing about the disk beside short ones.
  if (!before.isBusy) return { ...FIRST_PACE.disk, isBusy, score };

  const drifted = before.calmLatencySeconds * (1 + CALM_LATENCY_DRIFT_PER_SECOND * seconds);
  const grown = Math.min(DISK_SHARE.most, before.share + DISK_SHARE.growthPerSecond * seconds);
  return {
    isBusy,
    score,
    share: isCongested(input, before.calmLatencySeconds) ? Math.max(DISK_SHARE.floor, before.share / 2) : grown,
    calmLatencySeconds: Math.min(drifted, latencySeconds ?? UNLIMITED),
    streamBytesPerSecond: smooth(
      before.streamBytesPerSecond,
      input.streamBytesPerSecond ?? before.streamBytesPerSecond,
      seconds / SMOOTHING_SECONDS.stream,
    ),
  };
}

function isCongested({ latencySeconds, queue, drives, ioPressure }: PaceInput, calmSeconds: number): boolean {
  const isSlow = (latencySeconds ?? 0) > calmSeconds * CONGESTION.latencyFactor + CONGESTION.latencySlackSeconds;
  return isSlow || (queue > drives * CONGESTION.queuePerDrive && ioPressure > CONGESTION.ioPressure);
}

function smooth(average: number, value: number, timeConstants: number): number {
  return value + (average - value) * Math.exp(-timeConstants);
}
