const SAMPLES = 32;
/** A reply is late after this many times the usual wait. */
const LATE = { factor: 3, msMin: 100, msAtFirst: 1000 };
/** A store that is slow for everyone is not helped by more requests. */
const SECOND_TRIES = { perRequest: 0.05, most: 8 };

/** Sends a request that changes nothing a second time if its reply is late. Stores are slow for one in a hundred or so. */
export class Hedge {
  readonly #waitsMs: number[] = [];
  #allowance = SECOND_TRIES.most;

  /** The outcome that comes first. `discard` gets the other reply, when that comes. */
  first<Reply>(request: () => Promise<Reply>, discard: (reply: Reply) => unknown = () => {}): Promise<Reply> {
    this.#allowance = Math.min(SECOND_TRIES.most, this.#allowance + SECOND_TRIES.perRequest);
    return new Promise((resolve, reject) => {
      let isSettled = false;
      const settle = (): boolean => {
        const isFirst = !isSettled;
        isSettled = true;
        clearTimeout(timer);
        return isFirst;
      };
      const send = (): void => {
        const startedAtMs = performance.now();
        request().then(
          (reply) => {
            if (this.#waitsMs.push(performance.now() - startedAtMs) > SAMPLES) this.#waitsMs.shift();
            if (settle()) resolve(reply);
            else discard(reply);
          },
          (error: unknown) => settle() && reject(error),
        );
      };
      const sendAgain = (): void => {
        if (isSettled || this.#allowance < 1) return;
        this.#allowance--;
        send();
      };
      // Replies that came while this thread was busy are read first.
      const timer = setTimeout(() => setImmediate(sendAgain), this.#lateMs());
      send();
    });
  }

  #lateMs(): number {
    const usualMs = this.#waitsMs.toSorted((a, b) => a - b)[this.#waitsMs.length >> 1];
    return usualMs === undefined ? LATE.msAtFirst : Math.max(LATE.msMin, LATE.factor * usualMs);
  }
}
