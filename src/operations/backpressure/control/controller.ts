import type { Policy } from './policy.js';
import { NO_RATES, nextRates, type Rates, rateResolution, type Sample } from './rates.js';

/** A backlog that is back in a tier within this many intervals of leaving it is hovering at the threshold. */
const HOVERING_INTERVALS = 20;
/** It then has to fall to this share of the threshold. */
const HOVERING_SHARE = 0.75;

export interface TierState {
  /** 0 below the first tier. */
  readonly level: number;
  /** Null if it has never fallen. */
  readonly secondsSinceFall: number | null;
  readonly isHovering: boolean;
}

const NO_TIER: TierState = { level: 0, secondsSinceFall: null, isHovering: false };

function nextTier(
  before: TierState,
  backlogSegments: number,
  seconds: number,
  { tiers, intervalSeconds }: Policy,
): TierState {
  const levelAt = (share: number): number => tiers.filter(({ segments }) => backlogSegments >= segments * share).length;
  const level = Math.max(levelAt(1), before.isHovering ? Math.min(before.level, levelAt(HOVERING_SHARE)) : 0);
  if (level < before.level) return { level, secondsSinceFall: 0, isHovering: false };
  const secondsSinceFall = before.secondsSinceFall === null ? null : before.secondsSinceFall + seconds;
  const isBackSoon = (secondsSinceFall ?? Infinity) < HOVERING_INTERVALS * intervalSeconds;
  return { level, secondsSinceFall, isHovering: level > before.level ? isBackSoon : before.isHovering };
}

// From what was seen to the caps that follow, as a pure function. Its time scales are multiples of the interval.

/** The free space is used up over this many intervals, ever more slowly, and so never quite. */
const HORIZON_INTERVALS = 20;
/** Past the last tier, a backlog may still grow slowly enough to fill the disk in this many: a day, by default. */
const LONG_HORIZON_INTERVALS = 5760;
/** So many wait at times even when the archiver keeps up. */
const BACKLOG_NOISE_SEGMENTS = 3;
/** A rate or a cap has to be off by this factor before anything is done about it. */
const TOLERANCE = 1.15;
const EASING_PER_INTERVAL = 1.4;
/** A CPU cap of which clients use less than this holds nobody back. */
const BINDING_SHARE = 0.66;
/** The least that the kernel gives: 1 ms in 100. */
const CPUS_MIN = 0.01;
/** A new connection competes with every running client for the 3 ms that it needs to show whether it is immune. */
const CPUS_MIN_PER_RUNNING_CLIENT = 0.0015;
export const STALL_SECONDS_MAX = 3;
/** A write cap that stalls the server stays off for this many intervals, and twice as long each time. */
const RELIEF_INTERVALS = { first: 8, most: 256 };
/** Each new segment is filled with zeros before its WAL is written. */
const WRITES_PER_WAL_BYTE = 2;

export interface Observation extends Sample {
  readonly backlogSegments: number;
  /** How much more WAL fits, in free space and recycled segments. */
  readonly roomBytes: number;
  /** The part of that which should stay free. */
  readonly reserveBytes: number;
  /** For how long the drain path, or every commit, has been waiting for the disk. */
  readonly stalledSeconds: number;
  /** Throttled processes that have a CPU or are waiting for one. */
  readonly runningClients: number;
}

/** What backpressure has decided to hold clients to. */
export interface Decision {
  /** 0 below the first. */
  readonly tier: number;
  readonly writeBytesPerSecond: number | null;
  /** CPU time for all clients together. */
  readonly cpus: number | null;
  readonly reason: string;
}

export type GroupCaps = Pick<Decision, 'writeBytesPerSecond' | 'cpus'>;

export interface Controller {
  readonly rates: Rates;
  readonly tier: TierState;
  /** The most that the server wrote in a second while it was left alone. It fades over days. */
  readonly peakWriteBytesPerSecond: number;
  /** The WAL rate when the CPU cap began. */
  readonly demandBytesPerSecond: number;
  readonly relief: { readonly secondsLeft: number; readonly count: number };
  /** The free space at the last look, while there is a backlog or no checkpoint has recycled it yet. Otherwise null. */
  readonly unrecycledRoomBytes: number | null;
  readonly decision: Decision;
}

export const AT_REST: Controller = {
  rates: NO_RATES,
  tier: NO_TIER,
  peakWriteBytesPerSecond: 0,
  demandBytesPerSecond: 0,
  relief: { secondsLeft: 0, count: 0 },
  unrecycledRoomBytes: null,
  decision: { tier: 0, writeBytesPerSecond: null, cpus: null, reason: 'the backlog is below the first tier' },
};

export function control(before: Controller, seen: Observation, policy: Policy): Controller {
  const rates = nextRates(before.rates, seen, policy.intervalSeconds);
  const tier = nextTier(before.tier, seen.backlogSegments, seen.seconds, policy);
  const isLeftAlone = !isCapped(before.decision);
  const fading = 1 - Math.min(1, seen.seconds / (policy.intervalSeconds * LONG_HORIZON_INTERVALS));
  const peakWriteBytesPerSecond = isLeftAlone
    ? Math.max(before.peakWriteBytesPerSecond * fading, rates.written, rates.made * WRITES_PER_WAL_BYTE)
    : before.peakWriteBytesPerSecond;
  const demandBytesPerSecond = before.decision.cpus === null ? rates.made : before.demandBytesPerSecond;
  const relief = nextRelief(before, seen, tier.level, policy);
  const hasRecycled = seen.roomBytes > (before.unrecycledRoomBytes ?? -Infinity) + seen.segmentBytes;
  const isOver = seen.backlogSegments <= BACKLOG_NOISE_SEGMENTS && (hasRecycled || before.decision.cpus === null);
  const unrecycledRoomBytes = isOver ? null : seen.roomBytes;
  const state = { ...before, rates, tier, peakWriteBytesPerSecond, demandBytesPerSecond, relief, unrecycledRoomBytes };

  const caps = { writeBytesPerSecond: writeCap(state, policy), cpus: cpuCap(state, seen, policy) };
  const decision = { tier: tier.level, ...caps };
  return { ...state, decision: { ...decision, reason: explain(decision, state, policy) } };
}

export function isCapped({ writeBytesPerSecond, cpus }: GroupCaps): boolean {
  return writeBytesPerSecond !== null || cpus !== null;
}

/** Null until the server has been seen to write. */
export function baselineOf({ peakWriteBytesPerSecond }: Controller, { baseline }: Policy): number | null {
  return baseline ?? (Math.round(peakWriteBytesPerSecond) || null);
}

function writeCap(state: Controller, policy: Policy): number | null {
  const { floor, tiers } = policy;
  const baseline = baselineOf(state, policy);
  const tier = tiers[state.tier.level - 1];
  if (!tier || baseline === null || state.relief.secondsLeft > 0) return null;
  const least = 'percent' in floor ? (baseline * floor.percent) / 100 : floor.bytesPerSecond;
  return Math.ceil(Math.max((baseline * tier.percent) / 100, least));
}

// Writeback is charged to whoever first dirtied a file, so the write cap can hold up the checkpointer and the commits
// that it was meant to leave alone. The CPU cap has no such effect, and takes over.
function nextRelief(
  { relief, decision }: Controller,
  { seconds, stalledSeconds }: Observation,
  level: number,
  { intervalSeconds }: Policy,
): Controller['relief'] {
  if (level === 0) return AT_REST.relief;
  if (decision.writeBytesPerSecond === null || stalledSeconds < STALL_SECONDS_MAX)
    return { ...relief, secondsLeft: Math.max(0, relief.secondsLeft - seconds) };
  const intervals = Math.min(RELIEF_INTERVALS.most, RELIEF_INTERVALS.first * 2 ** relief.count);
  return { secondsLeft: intervals * intervalSeconds, count: relief.count + 1 };
}

/** `state.decision` is still the last one. */
function cpuCap(state: Controller, seen: Observation, policy: Policy): number | null {
  const { rates, demandBytesPerSecond: demand, decision } = state;
  const { floor, intervalSeconds } = policy;
  const least = 'percent' in floor ? (demand * floor.percent) / 100 : floor.bytesPerSecond;
  const target = Math.max(least, bearableRate(state, seen, policy));
  const fewestCpus = Math.max(CPUS_MIN, seen.runningClients * CPUS_MIN_PER_RUNNING_CLIENT);
  const isKnown = rates.cost.cpuSeconds > 0 && rates.cost.walBytes > 0;
  const cpusFor = (rate: number): number =>
    isKnown ? Math.max(fewestCpus, (rate * rates.cost.cpuSeconds) / rates.cost.walBytes) : Infinity;
  const wanted = cpusFor(target);
  if (decision.cpus === null) {
    const isOutrunning = rates.made > Math.max(target, rates.drained) * TOLERANCE;
    return isOutrunning && isKnown ? rounded(wanted) : null;
  }

  if (wanted < decision.cpus / TOLERANCE) return rounded(wanted);
  // Where a segment takes longer than an interval to archive, the target jumps with each one. Easing goes by its low
  // side and waits until a whole step fits, or the next pass would take it back.
  const safe = cpusFor(Math.max(least, target - rateResolution(seen.segmentBytes, intervalSeconds)));
  if (safe < decision.cpus * EASING_PER_INTERVAL && cpusFor(least) < decision.cpus * TOLERANCE) return decision.cpus;
  const isBinding = (seen.clientCpuSeconds ?? 0) > decision.cpus * seen.seconds * BINDING_SHARE;
  // Clients that have only paused would find the cap gone.
  if (!isBinding) return target > demand * TOLERANCE ? null : decision.cpus;
  const easing = EASING_PER_INTERVAL ** Math.min(1, seen.seconds / intervalSeconds);
  return rounded(Math.min(safe, decision.cpus * easing));
}

/** The WAL rate at which the backlog settles at the last tier, or the disk at its reserve, whichever comes first. */
function bearableRate(
  { rates, unrecycledRoomBytes }: Controller,
  seen: Observation,
  { tiers, intervalSeconds }: Policy,
): number {
  const { backlogSegments, segmentBytes, roomBytes, reserveBytes } = seen;
  if (unrecycledRoomBytes === null) return Infinity;
  const horizonSeconds = HORIZON_INTERVALS * intervalSeconds;
  // What is archived frees no space before the next checkpoint, which may be far off.
  const byRoom = (2 * roomBytes) / horizonSeconds;
  if (backlogSegments <= BACKLOG_NOISE_SEGMENTS) return byRoom;
  const spareBytes = Math.max(roomBytes - reserveBytes, -backlogSegments * segmentBytes);
  const toLastTierBytes = ((tiers.at(-1)?.segments ?? 0) - backlogSegments) * segmentBytes;
  const bySegments = Math.max(
    toLastTierBytes / horizonSeconds,
    spareBytes / (LONG_HORIZON_INTERVALS * intervalSeconds),
  );
  const growth = Math.min(bySegments, spareBytes / horizonSeconds);
  return Math.min(rates.drained + growth, byRoom);
}

function rounded(cpus: number): number {
  return Math.round(cpus * 1000) / 1000;
}

function explain(
  { tier, writeBytesPerSecond, cpus }: Omit<Decision, 'reason'>,
  state: Controller,
  policy: Policy,
): string {
  const reached = policy.tiers[tier - 1];
  const reasons = [
    reached ? `the backlog has reached ${reached.segments} segments` : AT_REST.decision.reason,
    state.relief.secondsLeft > 0 && 'the write cap is off for a while because it stalled the server',
    reached && writeBytesPerSecond === null && state.relief.secondsLeft === 0 && 'there is no baseline yet',
    cpus !== null && 'left alone, clients would write more WAL than the archiver and the disk can take',
  ];
  return reasons.filter((reason) => typeof reason === 'string').join('; ');
}
