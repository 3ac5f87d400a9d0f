// A worker of a push. For each span it reads the pages (read-span.ts), checks them (page-check.ts), and compresses
// those that changed into packs (write-span.ts).
import { FRAME_BYTES_MAX, FrameCodec } from '../../../codec/frame-codec.js';
import { BufferPool } from '../../../io/buffer-pool.js';
import type { DirectFile, IoChoice } from '../../../io/direct-file.js';
import { giveWay } from '../../../linux/scheduling.js';
import { DamageError } from '../../../repository/format/damage.js';
import { PAGE_BYTES } from '../../../repository/format/layout.js';
import { LayerWriter } from '../../../repository/spans/layer-writer.js';
import { serveWorker, type TaskHandler, type WorkerContext } from '../../../workers/worker.js';
import { checkPages, type SuspectPage } from './page-check.js';
import { type Range, rangesToRead, SpanReads } from './read-span.js';
import { atSavePoints } from './save-points.js';
import type { FileItem, PushedSpan, PushItem, PushSetup, SpanFacts } from './task.js';
import { RepositoryWriter, type SpanTarget, SpanWriter } from './write-span.js';

interface Target extends SpanTarget {
  readonly changed: readonly Range[] | null;
  readonly damagedIndex: string | undefined;
}

/** An item, and for each repository where it goes there: null for one that has failed. */
interface Planned {
  readonly work: { readonly content: Uint8Array } | { readonly file: FileItem; readonly reads: SpanReads };
  readonly targets: readonly (Target | null)[];
}

class PushWorker implements TaskHandler<PushItem[], PushedSpan[]> {
  readonly #io: IoChoice;
  readonly #context: WorkerContext;
  readonly #readBuffers: BufferPool;
  readonly #repositories: readonly RepositoryWriter[];
  readonly #layerWriters: LayerWriter[] = [];
  readonly #codec: FrameCodec;
  #previousFile: string | undefined;
  #previousReads: Promise<unknown> = Promise.resolve();
  #previousTask: Promise<unknown> = Promise.resolve();

  constructor(setup: PushSetup, context: WorkerContext) {
    this.#io = setup.io;
    this.#codec = new FrameCodec({ level: setup.compressLevel, transform: { warn: context.warn } });
    this.#context = context;
    this.#readBuffers = new BufferPool(setup.readBuffers);
    this.#repositories = context.storages.map(
      (storage, number) => new RepositoryWriter(storage, number, setup, context),
    );
    // A resumed push can use a layer only if its index was stored.
    atSavePoints(() => {
      for (const { packs } of this.#repositories) packs.meta.send();
    });
    context.ready();
    // One more task in hand hides the wait for its indexes.
    if (setup.hasParent) context.ready();
  }

  // The next task's reads may start early, but its pages wait their turn: a layer lies in one piece in its packs.
  async run(items: PushItem[]): Promise<PushedSpan[]> {
    const planning = this.#plan(items);
    const issuing = Promise.all([planning, this.#previousReads]).then(([spans]) => this.#startReads(spans));
    const storing = Promise.all([planning, this.#previousTask]).then(async ([spans]) => {
      const results: PushedSpan[] = [];
      for (const span of spans) results.push(await this.#store(span));
      return results;
    });
    this.#previousReads = issuing;
    this.#previousTask = storing;
    return (await Promise.all([storing, issuing]))[0];
  }

  async flush(): Promise<void> {
    await Promise.all(this.#repositories.map((repository) => repository.flush()));
  }

  async #plan(items: readonly PushItem[]): Promise<Planned[]> {
    const originOf = (item: PushItem, number: number): FileItem['origins'][number] =>
      'content' in item ? null : (item.origins[number] ?? null);
    const loaded = await Promise.all(
      this.#repositories.map((repository, number) =>
        repository.loadBases(items.map((item) => originOf(item, number)?.inheritance ?? null)),
      ),
    );
    return items.map((item, i) => ({
      work:
        'content' in item
          ? item
          : { file: item, reads: new SpanReads(item, this.#readBuffers, this.#context.throttle) },
      targets: this.#repositories.map(({ packs, hasFailed }, number) => {
        if (hasFailed) return null;
        const base = loaded[number]?.[i] ?? null;
        const changed = originOf(item, number)?.changed ?? null;
        const isDamaged = base instanceof DamageError;
        return { packs, base: isDamaged ? null : base, changed, damagedIndex: isDamaged ? base.object : undefined };
      }),
    }));
  }

  async #startReads(spans: readonly Planned[]): Promise<void> {
    for (const { work, targets } of spans) {
      if (!('reads' in work)) continue;
      const io = work.file.isIncidental && this.#io === 'direct' ? 'auto' : this.#io;
      const working = targets.filter((target) => target !== null);
      await work.reads.start(io, rangesToRead(work.file, working));
    }
    this.#context.ready();
  }

  async #store({ work, targets }: Planned): Promise<PushedSpan> {
    const writerOf = (number: number): LayerWriter => (this.#layerWriters[number] ??= new LayerWriter(this.#codec));
    const working = targets.filter((target) => target !== null);
    const writer = new SpanWriter(working, writerOf);
    const facts = await ('reads' in work
      ? this.#addFile(writer, work.file, work.reads)
      : addBytes(writer, work.content));
    const copies = await writer.finish(facts.bytes);
    return {
      ...facts,
      copies: targets.map((target) => {
        const copy = target && copies.get(target);
        return copy ? { ...copy, damagedIndex: target.damagedIndex } : null;
      }),
    };
  }

  async #addFile(writer: SpanWriter, item: FileItem, reads: SpanReads): Promise<SpanFacts> {
    const { location, checksums } = item;
    const suspects: SuspectPage[] = [];
    let bytesRead = 0;
    if (location !== this.#previousFile) this.#codec.expectOtherPages();
    this.#previousFile = location;
    for await (const { offset, data } of reads.chunks()) {
      // A frame's worth at a time, so that each step finds the bytes still in the CPU's cache.
      for (let at = 0; at < data.length; at += FRAME_BYTES_MAX) {
        giveWay();
        const pages = data.subarray(at, at + FRAME_BYTES_MAX);
        const position = item.offset + offset + at;
        if (checksums) suspects.push(...(await checkPages(reads.file as DirectFile, position, pages, checksums)));
        await writer.add((offset + at) / PAGE_BYTES, pages);
      }
      bytesRead += data.length;
      this.#context.advance(data.length);
    }
    const { file, bytes } = reads;
    if (!file) return { bytes, bytesRead, state: 'vanished', suspects, mode: null };
    this.#context.advance(bytes - bytesRead);
    const state = reads.hasChanged(file) ? 'changed' : 'unchanged';
    await file.close();
    return { bytes, bytesRead, state, suspects, mode: item.isIncidental ? null : file.mode };
  }
}

async function addBytes(writer: SpanWriter, content: Uint8Array): Promise<SpanFacts> {
  await writer.add(0, Buffer.from(content));
  return { bytes: content.length, bytesRead: content.length, state: 'unchanged', suspects: [], mode: null };
}

serveWorker((setup: PushSetup, context) => new PushWorker(setup, context));
