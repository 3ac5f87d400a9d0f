import { type Duration, parseShortDuration, readDuration } from '../../../common/duration.js';
import { usageError } from '../../../common/errors.js';

export const DEFAULT_TIERS: readonly Tier[] = [
  { segments: 100, percent: 80 },
  { segments: 500, percent: 50 },
  { segments: 1000, percent: 20 },
];
const DEFAULT_FLOOR: Floor = { percent: 2 };
const DEFAULT_INTERVAL = '15s';
const TIERS_MAX = 100;
const INTERVAL_MS = { min: 100, max: 3600_000 };

/** From this many waiting segments on, writes are capped at this share of the baseline. */
export interface Tier {
  readonly segments: number;
  readonly percent: number;
}

/** The least WAL that clients may always write: a rate, or a share of what they wrote before they were slowed. */
export type Floor = { readonly bytesPerSecond: number } | { readonly percent: number };

export interface PolicyOptions {
  /** Bytes a second. Without it, the most that the server has been seen to write. */
  readonly baseline?: number | undefined;
  /** Ascending by segments. */
  readonly tiers?: readonly Tier[] | undefined;
  readonly interval?: Duration | undefined;
  readonly floor?: Floor | undefined;
}

export interface Policy {
  readonly baseline: number | null;
  readonly tiers: readonly Tier[];
  readonly intervalSeconds: number;
  readonly floor: Floor;
}

export function policyOf(options: PolicyOptions): Policy {
  const { baseline, tiers = DEFAULT_TIERS, interval = DEFAULT_INTERVAL, floor = DEFAULT_FLOOR } = options;
  checkTiers(tiers);
  const intervalMs = readDuration('interval', interval, parseShortDuration);
  if (intervalMs < INTERVAL_MS.min || intervalMs > INTERVAL_MS.max)
    throw usageError('the interval is not between 100ms and 1h', 'give one such as 15s');
  if (baseline !== undefined && !isAmount(baseline))
    throw usageError('the baseline is not a rate above zero', 'give one such as 500MB/s, or leave it out');
  if (!('percent' in floor ? isAmount(floor.percent, 100) : isAmount(floor.bytesPerSecond)))
    throw usageError('the floor is neither a rate above zero nor a percentage', 'give one such as 1MB/s or 2%');
  return { baseline: baseline ?? null, tiers, intervalSeconds: intervalMs / 1000, floor };
}

export function checkTiers(tiers: readonly Tier[]): void {
  const hint = 'give tiers such as 100:80%,500:50%,1000:20%';
  if (tiers.length === 0 || tiers.length > TIERS_MAX) throw usageError(`there must be 1 to ${TIERS_MAX} tiers`, hint);
  for (const [i, { segments, percent }] of tiers.entries()) {
    const before = tiers[i - 1] ?? { segments: 0, percent: 100 };
    if (!Number.isInteger(segments) || segments <= before.segments)
      throw usageError('each tier must begin at more segments than the one before, and above 0', hint);
    if (!isAmount(percent, before.percent))
      throw usageError("each tier's share must be above 0, and no more than 100% or the one before", hint);
  }
}

function isAmount(value: number, most = Number.MAX_SAFE_INTEGER): boolean {
  return value > 0 && value <= most;
}
