import type { Pace } from './pace.js';

/** A job aims to be done at the first share of its time, and stops yielding to be done at the second. */
const DONE_AT = { aim: 0.88, latest: 0.94 };
/** Short reads cannot be counted on for more than this many times the rate that pacing gives them. */
const SHORT_READS_STRETCH = 2;

export interface Schedule {
  readonly seconds: number;
  readonly secondsElapsed: number;
  readonly bytesLeft: number;
}

/** `pace`, slowed to spread what is left over the time that is left, or hurried so as not to be late. */
export function onSchedule(pace: Pace, { seconds, secondsElapsed, bytesLeft }: Schedule): Pace {
  const rateToEndAt = (share: number): number => {
    const secondsLeft = seconds * share - secondsElapsed;
    return secondsLeft > 0 ? bytesLeft / secondsLeft : Number.POSITIVE_INFINITY;
  };
  const least = rateToEndAt(DONE_AT.latest);
  // The total is an estimate, and whatever comes after it has no time set aside.
  const most = bytesLeft > 0 ? rateToEndAt(DONE_AT.aim) : Number.POSITIVE_INFINITY;
  return {
    bytesPerSecond: Math.max(least, Math.min(most, pace.bytesPerSecond)),
    readBytesMax: least > pace.bytesPerSecond * SHORT_READS_STRETCH ? Number.POSITIVE_INFINITY : pace.readBytesMax,
  };
}
