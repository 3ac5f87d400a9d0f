/** Every piece with such a number takes in those since the last one, so that a reader needs only a few dozen. */
const GATHERING = [4096, 256, 16];
const GATHERED_BYTES_MAX = 2 * 2 ** 20;

/** Where each piece of one run begins in one repository. That is never beyond what is durable, so there is no hole. */
export class PieceStarts {
  count = 0;
  /** How much of the segment is durable. */
  end = 0;
  readonly #gatheredEnds = GATHERING.map(() => 0);

  /** Of the next piece. */
  startFor(end: number): number {
    const isDue = (start: number, level: number): boolean =>
      (this.count + 1) % (GATHERING[level] as number) === 0 && end - start <= GATHERED_BYTES_MAX;
    return Math.min(this.#gatheredEnds.find(isDue) ?? this.end, end);
  }

  noteStored(end: number): void {
    this.count++;
    this.end = Math.max(this.end, end);
    for (const [level, every] of GATHERING.entries())
      if (this.count % every === 0) this.#gatheredEnds[level] = this.end;
  }
}
