/** The caller's signal. Until `soften` it aborts the job; from then on it only asks for an orderly end. */
export class Interrupt {
  readonly #hard = new AbortController();
  readonly #given: AbortSignal | undefined;
  #onSignal = (): void => this.#hard.abort(this.#given?.reason);
  readonly #listener = (): void => this.#onSignal();

  constructor(signal: AbortSignal | undefined) {
    this.#given = signal;
    if (signal?.aborted) this.#onSignal();
    signal?.addEventListener('abort', this.#listener);
  }

  get signal(): AbortSignal {
    return this.#hard.signal;
  }

  /** Resolves when the caller's signal comes. */
  soften(): Promise<void> {
    return new Promise((resolve) => {
      this.#onSignal = resolve;
    });
  }

  close(): void {
    this.#given?.removeEventListener('abort', this.#listener);
  }
}
