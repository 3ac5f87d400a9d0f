/** Until the job shows otherwise it is taken to read everything, as if it had done so for this share of its total. */
const PRIOR_SHARE_OF_TOTAL = 0.01;
/** What counts as lately, as a share of the job's time. */
const LATELY_SHARE_OF_TIME = 0.05;

export interface Tally {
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
  #previous: Tally = { secondsElapsed: 0, bytesPassed: 0, bytesDone: 0, bytesTotal: 0 };
  #passedLately = 0;
  #doneLately = 0;

  /** `seconds` is the time that the job has. */
  constructor(seconds: number) {
    this.#latelySeconds = seconds * LATELY_SHARE_OF_TIME;
  }

  bytesLeft(now: Tally): number {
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
