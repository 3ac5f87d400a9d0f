// The feedback loop of `--pace auto`, as a pure function from what was seen to how fast to go.
import type { HostLoad } from './load.js';

const MIB = 2 ** 20;
const UNLIMITED = Number.POSITIVE_INFINITY;

/** Clients count as being at work, and as using the disk, for this long after they last did. */
const HOLD_SECONDS = 1;
/**
 * What a job leaves to others, for each CPU that they keep busy. Queries come in bursts, and the counters of the
 * backends do not show how long their clients wait, if those run on this host too.
 */
const CPUS_LEFT_PER_BUSY_ONE = 2;
/** A backend's mean wait for a CPU may grow this much over what it was before the job. */
const ALLOWED_WAIT = { factor: 1.25, slackSeconds: 70e-6 };
/** Of the time of the CPUs that a job keeps to. */
const CPU_SHARE = { growthPerSecond: 0.5, cut: 0.7 };
const FLOOR_CPU = { cpus: 0.2, share: 0.05 };
/** What a byte costs is guessed until this many have been measured. */
const GUESS = { cpuSecondsPerByte: 3.5 / 2 ** 30, bytes: 8 * MIB };

/** A query's read waits behind one of ours, so ours are short while the disk is shared. */
const SHARED_READ_BYTES = 256 * 1024;
/** Of the time, in which a drive may be working for us. */
const DISK_SHARE = { floor: 0.1, most: 0.75, growthPerSecond: 0.2 };
const FLOOR_BYTES_PER_SECOND = 2 * MIB;
/** Until a short read has been timed. */
const GUESSED_STREAM_BYTES_PER_SECOND = 100 * MIB;
/** Requests may take this much longer than they did at best. */
const ALLOWED_LATENCY = { factor: 2, slackSeconds: 0.0005 };
/** So that a disk which has become slower for good does not seem congested for good. */
const CALM_LATENCY_DRIFT_PER_SECOND = 0.02;
const SMOOTHING_SECONDS = { cpu: 0.5, cost: 2, stream: 0.3 };

export interface Pace {
  readonly bytesPerSecond: number;
  readonly readBytesMax: number;
}

export const FULL_SPEED: Pace = { bytesPerSecond: UNLIMITED, readBytesMax: UNLIMITED };

/** One interval, as the kernel and the job's own threads saw it. */
export interface PaceInput extends Omit<HostLoad, 'spareByCpu' | 'waitsByDisk'> {
  readonly cpus: number;
  readonly drives: number;
  /** What the job read or wrote. */
  readonly bytes: number;
  /** How fast the quickest of those transfers went. Null without any that was large enough to tell. */
  readonly streamBytesPerSecond: number | null;
  readonly clientsWork: boolean;
  /** One that the job uses too. */
  readonly clientsUseDisk: boolean;
  /** The mean of everyone's requests to such disks. Null without any. */
  readonly latencySeconds: number | null;
  /** Their mean wait for a CPU, now and before the job. Null if the kernel does not show it. */
  readonly waitSeconds: number | null;
  readonly baselineWaitSeconds: number;
}

export interface PaceState {
  readonly pace: Pace;
  /** How many CPUs the job keeps to. Null while no client is at work. */
  readonly cpusMax: number | null;
  /** Of the time, in which a private server of the job's may work. */
  readonly serverShare: number;
  readonly cpu: CpuState;
  readonly disk: DiskState;
}

interface CpuState {
  readonly quietSeconds: number;
  /** In CPUs. */
  readonly others: number;
  readonly share: number;
  readonly spentSeconds: number;
  readonly spentOnBytes: number;
}

interface DiskState {
  readonly quietSeconds: number;
  readonly share: number;
  readonly calmLatencySeconds: number;
  readonly streamBytesPerSecond: number;
}

export const FIRST_PACE: PaceState = {
  pace: FULL_SPEED,
  cpusMax: null,
  serverShare: 1,
  cpu: { quietSeconds: UNLIMITED, others: 0, share: 1, spentSeconds: 0, spentOnBytes: 0 },
  disk: {
    quietSeconds: UNLIMITED,
    share: DISK_SHARE.most,
    calmLatencySeconds: UNLIMITED,
    streamBytesPerSecond: GUESSED_STREAM_BYTES_PER_SECOND,
  },
};

export function nextPace(state: PaceState, input: PaceInput): PaceState {
  const { cpus, drives } = input;
  const [cpu, disk] = [nextCpu(state.cpu, input), nextDisk(state.disk, input)];
  if (cpu.quietSeconds >= HOLD_SECONDS) return { cpu, disk, cpusMax: null, serverShare: 1, pace: FULL_SPEED };

  const cpusMax = Math.max(1, cpus - Math.max(1, Math.ceil(cpu.others * CPUS_LEFT_PER_BUSY_ONE)));
  const budget = Math.min(cpu.share * cpusMax, cpus - cpu.others * CPUS_LEFT_PER_BUSY_ONE);
  const isDiskShared = disk.quietSeconds < HOLD_SECONDS;
  const rate = Math.min(
    budget < cpusMax ? Math.max(cpuFloor(cpus), budget) / cpuSecondsPerByte(cpu) : UNLIMITED,
    isDiskShared ? disk.share * drives * disk.streamBytesPerSecond : UNLIMITED,
  );
  const readBytesMax = isDiskShared ? SHARED_READ_BYTES : UNLIMITED;
  const pace = { bytesPerSecond: Math.max(rate, FLOOR_BYTES_PER_SECOND), readBytesMax };
  // Replay and the checks are the work of one process at a time.
  const serverShare = Math.min(1, Math.max(cpuFloor(cpus), budget), isDiskShared ? disk.share : 1);
  return { cpu, disk, cpusMax, serverShare, pace };
}

/** The CPU time that a job gets however busy the host is, in CPUs. */
export function cpuFloor(cpus: number): number {
  return Math.max(FLOOR_CPU.cpus, cpus * FLOOR_CPU.share);
}

function nextCpu(before: CpuState, input: PaceInput): CpuState {
  const { seconds, othersCpu, ownCpu, bytes, clientsWork, waitSeconds, baselineWaitSeconds } = input;
  const isNoticed = (waitSeconds ?? 0) > baselineWaitSeconds * ALLOWED_WAIT.factor + ALLOWED_WAIT.slackSeconds;
  const grown = Math.min(1, before.share + CPU_SHARE.growthPerSecond * seconds);
  const kept = bytes > 0 ? Math.exp(-seconds / SMOOTHING_SECONDS.cost) : 1;
  return {
    quietSeconds: clientsWork ? 0 : before.quietSeconds + seconds,
    others: smooth(before.others, othersCpu, seconds / SMOOTHING_SECONDS.cpu),
    share: isNoticed ? before.share * CPU_SHARE.cut : grown,
    spentSeconds: before.spentSeconds * kept + (bytes > 0 ? ownCpu * seconds : 0),
    spentOnBytes: before.spentOnBytes * kept + bytes,
  };
}

function cpuSecondsPerByte({ spentSeconds, spentOnBytes }: CpuState): number {
  return (spentSeconds + GUESS.cpuSecondsPerByte * GUESS.bytes) / (spentOnBytes + GUESS.bytes);
}

function nextDisk(before: DiskState, input: PaceInput): DiskState {
  const { seconds, clientsUseDisk, latencySeconds } = input;
  const quietSeconds = clientsUseDisk ? 0 : before.quietSeconds + seconds;
  // What was measured beside our long reads says nothing about the disk beside short ones.
  if (before.quietSeconds >= HOLD_SECONDS) return { ...FIRST_PACE.disk, quietSeconds };

  const allowedSeconds = before.calmLatencySeconds * ALLOWED_LATENCY.factor + ALLOWED_LATENCY.slackSeconds;
  const drifted = before.calmLatencySeconds * (1 + CALM_LATENCY_DRIFT_PER_SECOND * seconds);
  const grown = Math.min(DISK_SHARE.most, before.share + DISK_SHARE.growthPerSecond * seconds);
  return {
    quietSeconds,
    share: (latencySeconds ?? 0) > allowedSeconds ? Math.max(DISK_SHARE.floor, before.share / 2) : grown,
    calmLatencySeconds: Math.min(drifted, latencySeconds ?? UNLIMITED),
    streamBytesPerSecond: smooth(
      before.streamBytesPerSecond,
      input.streamBytesPerSecond ?? before.streamBytesPerSecond,
      seconds / SMOOTHING_SECONDS.stream,
    ),
  };
}

function smooth(average: number, value: number, timeConstants: number): number {
  return value + (average - value) * Math.exp(-timeConstants);
}
