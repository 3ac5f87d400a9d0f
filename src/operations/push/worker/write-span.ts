// From a span's pages to storage: compare with the earlier backup, compress what differs into packs, and send those.
import { FRAME_BYTES_MAX, FrameCodec } from '../../../codec/frame-codec.js';
import { HASH_BYTES, hashPages } from '../../../codec/hash.js';
import { BufferPool } from '../../../io/buffer-pool.js';
import { DamageError } from '../../../repository/format/damage.js';
import { decodeLayerIndex, encodeLayerIndex } from '../../../repository/format/layer-index.js';
import { PAGE_BYTES, pagesIn } from '../../../repository/format/layout.js';
import { FrameFetcher } from '../../../repository/packs/frame-fetcher.js';
import { type Pack, PackWriter } from '../../../repository/packs/pack-writer.js';
import { extentsOf, type Layer } from '../../../repository/spans/file-list.js';
import type { LayerPacks, LayerWriter } from '../../../repository/spans/layer-writer.js';
import { type Inheritance, SpanBase } from '../../../repository/spans/span-base.js';
import type { IndexedLayer } from '../../../repository/spans/span-plan.js';
import { INDEX_FETCHES, META_PACKS } from '../../../workers/memory-plan.js';
import type { WorkerStorage } from '../../../workers/storage-channel.js';
import type { WorkerContext } from '../../../workers/worker.js';
import { runsOf } from './read-span.js';
import type { PushSetup, StoredCopy } from './task.js';

const words = new Int32Array((pagesIn(FRAME_BYTES_MAX) * HASH_BYTES) / 4);
const hashes = Buffer.from(words.buffer);

/** A repository that is to hold a span, and what it has of it already. */
export interface SpanTarget {
  readonly packs: LayerPacks;
  readonly base: SpanBase | null;
}

/** Targets whose bases hold the same pages, and which therefore get the same layer. */
interface Group {
  readonly base: SpanBase | null;
  readonly targets: SpanTarget[];
  readonly layers: LayerWriter;
}

/** Stores one span in each target, as a layer of the pages that its base does not hold. A thread writes one at a time. */
export class SpanWriter {
  readonly #groups: Group[] = [];

  /** `writerOf` gives a different writer for each number. */
  constructor(targets: readonly SpanTarget[], writerOf: (number: number) => LayerWriter) {
    for (const target of targets) {
      const { base } = target;
      const group = this.#groups.find((other) =>
        base && other.base ? base.holdsTheSameAs(other.base) : base === other.base,
      );
      if (group) group.targets.push(target);
      else this.#groups.push({ base, targets: [target], layers: writerOf(this.#groups.length) });
    }
    for (const { targets, layers } of this.#groups) layers.start(targets.map(({ packs }) => packs));
  }

  /** Adds consecutive pages, beyond those added so far. With a base, no more than a frame's worth at a time. */
  async add(firstPage: number, data: Buffer): Promise<void> {
    if (this.#groups.some(({ base }) => base)) hashPages(data, PAGE_BYTES, hashes);
    for (const { base, targets, layers } of this.#groups) {
      const pages = pagesIn(data.length);
      const runs = base ? runsOf(pages, (i) => !base.holds(firstPage + i, words, i)) : [[0, pages] as const];
      for (const [first, count] of runs) {
        for (const target of targets) target.base?.replace(firstPage + first, count);
        await layers.add(firstPage + first, data.subarray(first * PAGE_BYTES, (first + count) * PAGE_BYTES));
      }
    }
  }

  /** All the layers that the span, which is `spanBytes` long, has in each target. */
  async finish(spanBytes: number): Promise<Map<SpanTarget, StoredCopy>> {
    const copies = new Map<SpanTarget, StoredCopy>();
    for (const { targets, layers } of this.#groups) {
      const added = await layers.finish();
      for (const [i, target] of targets.entries()) copies.set(target, await stack(target, added[i], layers, spanBytes));
    }
    return copies;
  }
}

async function stack(
  { packs, base }: SpanTarget,
  added: Layer | undefined,
  writer: LayerWriter,
  spanBytes: number,
): Promise<StoredCopy> {
  let bytesStored = added ? extentsOf(added).reduce((sum, [, , bytes]) => sum + bytes, 0) : 0;
  const layers: Layer[] = [...(base?.unseen ?? [])];
  for (const { index, extents, pages, contents } of base?.remaining(pagesIn(spanBytes)) ?? []) {
    const moved = base?.abandoned.includes(index[0])
      ? await writer.storeIndex(packs, encodeLayerIndex(contents))
      : null;
    bytesStored += moved?.[2] ?? 0;
    layers.push({ index: moved ?? index, extents, pages });
  }
  return { layers: added ? [...layers, added] : layers, bytesStored };
}

/** A worker's packs in one repository. A failure there is reported, and from then on what is written is dropped. */
export class RepositoryWriter {
  readonly packs: LayerPacks;
  readonly #number: number;
  readonly #failed: Int32Array;
  readonly #context: WorkerContext;
  readonly #indexes: FrameFetcher;
  readonly #codec = new FrameCodec();

  constructor(
    storage: WorkerStorage,
    number: number,
    { source, packBuffers, failed }: PushSetup,
    context: WorkerContext,
  ) {
    this.#number = number;
    this.#failed = failed;
    this.#context = context;
    // A pack that is full goes to the bucket from here.
    const store = async (name: string, data: Uint8Array, pack: Pack): Promise<void> => {
      if (this.hasFailed) return;
      context.packStarted(number, pack);
      await storage.put(name, data).catch((error: unknown) => this.#fail(error));
      context.packSettled(number, pack);
    };
    const { key } = storage;
    this.packs = {
      data: new PackWriter({ kind: 'data', source, key, buffers: new BufferPool(packBuffers), store }),
      meta: new PackWriter({ kind: 'meta', source, key, buffers: new BufferPool(META_PACKS), store }),
    };
    this.#indexes = new FrameFetcher(storage, source, new BufferPool(INDEX_FETCHES));
  }

  get hasFailed(): boolean {
    return Atomics.load(this.#failed, this.#number) === 1;
  }

  async flush(): Promise<void> {
    await Promise.all([this.packs.data.flush(), this.packs.meta.flush()]);
  }

  /** For each span, the indexes that its pages are compared with, or the damage that leaves it without any. */
  async loadBases(spans: readonly (Inheritance | null)[]): Promise<(SpanBase | DamageError | null)[]> {
    if (this.hasFailed) return [];
    return this.#loadBases(spans).catch((error: unknown) => {
      this.#fail(error);
      return [];
    });
  }

  async #loadBases(spans: readonly (Inheritance | null)[]): Promise<(SpanBase | DamageError | null)[]> {
    try {
      const toRead = (span: Inheritance | null): Layer[] => span?.layers.slice(span.layersUnseen) ?? [];
      const indexed = await this.#fetchIndexes(spans.flatMap(toRead));
      return spans.map((span) => {
        const layers = toRead(span).map((layer) => indexed.get(layer) as IndexedLayer);
        const first = layers[0] ?? span?.layers[0];
        return span && first ? new SpanBase(this.#indexes.objectOf('meta', first.index), layers, span) : null;
      });
    } catch (error) {
      if (!(error instanceof DamageError)) throw error;
      if (spans.length === 1) return [error];
      const bases = [];
      for (const span of spans) bases.push(...(await this.#loadBases([span])));
      return bases;
    }
  }

  async #fetchIndexes(layers: readonly Layer[]): Promise<Map<Layer, IndexedLayer>> {
    // In the order in which they are stored, the indexes of small files come in one request.
    const wanted = layers
      .map((layer) => ({ layer, extent: layer.index }))
      .sort(({ extent: a }, { extent: b }) => Number(a[0] > b[0]) - Number(a[0] < b[0]) || a[1] - b[1]);
    const indexed = new Map<Layer, IndexedLayer>();
    for await (const [{ layer }, frame] of this.#indexes.fetch('meta', wanted)) {
      const encoded = frame.decodeInto(Buffer.allocUnsafe(frame.plainBytes), this.#codec);
      indexed.set(layer, {
        ...layer,
        contents: decodeLayerIndex(this.#indexes.objectOf('meta', layer.index), encoded),
      });
    }
    return indexed;
  }

  #fail(error: unknown): void {
    this.#context.failRepository(this.#number, error);
    Atomics.store(this.#failed, this.#number, 1);
  }
}
