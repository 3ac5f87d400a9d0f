// How work is grouped into tasks, and in what order those go to the workers.

const BATCH_BYTES = 16 * 1024 * 1024;
const BATCH_ITEMS = 256;
/** Tasks whose densities are closer than this keep the same things busy, and stay in their order. */
const DENSITY_GAP_MIN = 0.02;

/**
 * Tasks that wait for a worker. Each has a density: its stored bytes for each plain byte. A dense task keeps the network
 * and a CPU busy and leaves the disk idle, and a sparse one does the opposite. So every other task that is given out is
 * the one least like the oldest.
 */
export class TaskQueue<Task> {
  readonly #waiting: { readonly task: Task; readonly density: number }[] = [];
  #isTurnOfOldest = true;

  add(task: Task, density = 0): void {
    this.#waiting.push({ task, density });
  }

  take(): Task | undefined {
    const [oldest] = this.#waiting;
    if (!oldest) return undefined;
    const place = this.#isTurnOfOldest ? 0 : this.#placeOfLeastLike(oldest.density);
    this.#isTurnOfOldest = !this.#isTurnOfOldest;
    return this.#waiting.splice(place, 1)[0]?.task;
  }

  #placeOfLeastLike(density: number): number {
    let best = { place: 0, gap: 0 };
    for (const [place, other] of this.#waiting.entries()) {
      const gap = Math.abs(other.density - density);
      if (gap > best.gap + DENSITY_GAP_MIN) best = { place, gap };
    }
    return best.place;
  }
}

/** Groups small pieces of work, so that a task is worth a message between threads and a request to the store. */
export async function* inBatches<Item extends { readonly bytes: number }>(
  items: AsyncIterable<Item>,
): AsyncGenerator<Item[]> {
  let batch: Item[] = [];
  let bytes = 0;
  for await (const item of items) {
    batch.push(item);
    bytes += item.bytes;
    if (bytes < BATCH_BYTES && batch.length < BATCH_ITEMS) continue;
    yield batch;
    batch = [];
    bytes = 0;
  }
  if (batch.length > 0) yield batch;
}
