// `--finish-within`: the pace that ends a job on time, and a guess at how much it has left.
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

/** Until the job shows otherwise it is taken to read everything, as if it had done so for this share of its total. */
const PRIOR_SHARE_OF_TOTAL = 0.01;
/** What counts as lately, as a share of the job's time. */
const LATELY_SHARE_OF_TIME = 0.05;

export interface ByteCounts {
  readonly secondsElapsed: number;
  /** What has passed the pacer. */
  readonly bytesPassed: number;
  /** The job's progress, which also counts what is skipped, and what compressed bytes decode to. */
  readonly bytesDone: number;
  readonly bytesTotal: number;
}

/** Guesses how much of what a job has left will have to pass its pacer. In doubt it guesses high, to end early. */
export class ReadShare {
  readonly #latelySeconds: number;
  #previous: ByteCounts = { secondsElapsed: 0, bytesPassed: 0, bytesDone: 0, bytesTotal: 0 };
  #passedLately = 0;
  #doneLately = 0;

  /** `seconds` is the time that the job has. */
  constructor(seconds: number) {
    this.#latelySeconds = seconds * LATELY_SHARE_OF_TIME;
  }

  bytesLeft(now: ByteCounts): number {
    const before = this.#previous;
    this.#previous = now;
    const kept = Math.exp((before.secondsElapsed - now.secondsElapsed) / this.#latelySeconds) || 0;
    this.#passedLately = this.#passedLately * kept + now.bytesPassed - before.bytesPassed;
    this.#doneLately = this.#doneLately * kept + now.bytesDone - before.bytesDone;

    const { bytesPassed, bytesDone, bytesTotal } = now;
    if (bytesDone >= bytesTotal) return 0;
    const prior = bytesTotal * PRIOR_SHARE_OF_TOTAL;
    const overall = (bytesPassed + prior) / (bytesDone + prior);
    // A long run of skipped files says little about those after it, so it is soon forgotten.
    const lately = this.#doneLately > 0 ? this.#passedLately / this.#doneLately : 1;
    return (bytesTotal - bytesDone) * Math.min(1, Math.max(overall, lately));
  }
}
