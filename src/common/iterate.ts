/** `items` in arrays of `size`, but for the last. */
export function* batchesOf<Item>(items: Iterable<Item>, size: number): Generator<Item[]> {
  let batch: Item[] = [];
  for (const item of items) {
    if (batch.push(item) < size) continue;
    yield batch;
    batch = [];
  }
  if (batch.length > 0) yield batch;
}

/** For a search that nearly always ends with the first item, and otherwise should not take a round trip for each. */
export async function* growingBatchesOf<Item>(items: AsyncIterable<Item>, sizeMax: number): AsyncGenerator<Item[]> {
  let [batch, size]: [Item[], number] = [[], 1];
  for await (const item of items) {
    if (batch.push(item) < size) continue;
    yield batch;
    [batch, size] = [[], Math.min(sizeMax, 4 * size)];
  }
  if (batch.length > 0) yield batch;
}

export function* where<Item>(items: Iterable<Item>, isWanted: (item: Item) => boolean): Generator<Item> {
  for (const item of items) if (isWanted(item)) yield item;
}

export function firstOf<Item>(items: Iterable<Item>, isWanted: (item: Item) => boolean = () => true): Item | undefined {
  return where(items, isWanted).next().value ?? undefined;
}

export async function firstToCome<Item>(items: AsyncIterable<Item>): Promise<Item | undefined> {
  for await (const item of items) return item;
  return undefined;
}
