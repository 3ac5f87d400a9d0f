import type { Policy } from './policy.js';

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

export const NO_TIER: TierState = { level: 0, secondsSinceFall: null, isHovering: false };

export function nextTier(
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
