import { createHash } from 'node:crypto';

/** Random choices that a seed repeats. */
export class Dice {
  #throws = 0;

  constructor(readonly seed: string) {}

  /** Both ends included. */
  between(min: number, max: number): number {
    const digest = createHash('sha256')
      .update(`${this.seed} ${this.#throws++}`)
      .digest();
    return min + (digest.readUIntLE(0, 6) % (max - min + 1));
  }

  oneIn(count: number): boolean {
    return this.between(1, count) === 1;
  }

  pick<T>(items: readonly T[]): T {
    return items[this.between(0, items.length - 1)];
  }

  /** Deals every card once before any comes again, so that a short run leaves none out. */
  *deal<T>(cards: readonly T[]): Generator<T, never> {
    for (;;) {
      const left = [...cards];
      while (left.length > 0) yield left.splice(this.between(0, left.length - 1), 1)[0];
    }
  }
}
