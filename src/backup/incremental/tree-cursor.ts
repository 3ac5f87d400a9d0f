import { walkOrderOf } from '../../io/path-bytes.js';
import { type DamageError, onlyDamage } from '../../repository/damage.js';

/** Looks things up in a stream that is in the order of a walk, for a caller who asks in that order too. */
export class TreeCursor<Item extends { readonly path: string }> {
  readonly #items: AsyncIterator<Item>;
  readonly #onDamage: (error: DamageError) => void;
  /** Null at the end, and undefined before the start. */
  #head: Item | null | undefined;

  /** A stream that turns out damaged ends there. */
  constructor(items: AsyncIterable<Item>, onDamage: (error: DamageError) => void) {
    this.#items = items[Symbol.asyncIterator]();
    this.#onDamage = onDamage;
  }

  /** All the items with this path. */
  async take(path: string): Promise<Item[]> {
    const found: Item[] = [];
    const order = walkOrderOf(path);
    if (this.#head === undefined) this.#head = await this.#next();
    while (this.#head && walkOrderOf(this.#head.path) <= order) {
      if (this.#head.path === path) found.push(this.#head);
      this.#head = await this.#next();
    }
    return found;
  }

  async #next(): Promise<Item | null> {
    try {
      return (await this.#items.next()).value ?? null;
    } catch (error) {
      this.#onDamage(onlyDamage(error));
      return null;
    }
  }
}
