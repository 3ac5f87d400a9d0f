// A lane of a backup: read, check, hash, keep the pages that changed, compress, pack.
import { FRAME_BYTES_MAX, FrameCodec } from '../codec/frame-codec.js';
import { ALIGNMENT_BYTES } from '../io/aligned-buffer.js';
import { BufferPool } from '../io/buffer-pool.js';
import type { DirectFile, IoChoice } from '../io/direct-file.js';
import { giveWay } from '../io/give-way.js';
import { DamageError } from '../repository/damage.js';
import { LayerWriter } from '../repository/layer-writer.js';
import { PAGE_BYTES, pagesIn } from '../repository/layout.js';
import { type Lane, type LaneContext, serveLane } from './lane.js';
import { LaneOutlet } from './lane-outlet.js';
import { checkPages, type SuspectPage } from './page-check.js';
import { runsOf } from './page-runs.js';
import type { FileItem, PushedSpan, PushItem, PushSetup, SpanFacts } from './push-task.js';
import { atSavePoints } from './save-points.js';
import { type Range, SpanReads } from './span-reads.js';
import { type SpanTarget, SpanWriter } from './span-writer.js';

/** Reading over a gap this small is cheaper than another read. */
const GAP_BYTES_MAX = 32 * 1024;

interface Target extends SpanTarget {
  readonly changed: readonly Range[] | null;
  readonly damagedIndex: string | undefined;
}

/** An item, and for each repository where it goes there: null for one that has failed. */
interface Planned {
  readonly work: { readonly content: Uint8Array } | { readonly file: FileItem; readonly reads: SpanReads };
  readonly targets: readonly (Target | null)[];
}

class PushLane implements Lane<PushItem[], PushedSpan[]> {
  readonly #io: IoChoice;
  readonly #context: LaneContext;
  readonly #readBuffers: BufferPool;
  readonly #outlets: readonly LaneOutlet[];
  readonly #writers: LayerWriter[] = [];
  readonly #codec: FrameCodec;
  #previousFile: string | undefined;
  #previousReads: Promise<unknown> = Promise.resolve();
  #previousTask: Promise<unknown> = Promise.resolve();

  constructor(setup: PushSetup, context: LaneContext) {
    this.#io = setup.io;
    this.#codec = new FrameCodec({ level: setup.compressLevel, transform: { warn: context.warn } });
    this.#context = context;
    this.#readBuffers = new BufferPool(setup.readBuffers);
    this.#outlets = context.storages.map((storage, number) => new LaneOutlet(storage, number, setup, context));
    // A resumed push can use a layer only if its index was stored.
    atSavePoints(() => {
      for (const { packs } of this.#outlets) packs.meta.send();
    });
    context.ready();
    // One more task in hand hides the wait for its indexes.
    if (setup.hasParent) context.ready();
  }

  // The next task's reads may start early, but its pages wait their turn: a layer lies in one piece in its packs.
  async run(items: PushItem[]): Promise<PushedSpan[]> {
    const planning = this.#plan(items);
    const issuing = Promise.all([planning, this.#previousReads]).then(async ([spans]) => {
      for (const { work, targets } of spans) {
        if ('reads' in work)
          await work.reads.start(
            work.file.isIncidental && this.#io === 'direct' ? 'auto' : this.#io,
            rangesToRead(
              work.file,
              targets.filter((target) => !!target),
            ),
          );
      }
      this.#context.ready();
    });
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
    await Promise.all(this.#outlets.map((outlet) => outlet.flush()));
  }

  async #plan(items: readonly PushItem[]): Promise<Planned[]> {
    const originOf = (item: PushItem, number: number): FileItem['origins'][number] =>
      'content' in item ? null : (item.origins[number] ?? null);
    const loaded = await Promise.all(
      this.#outlets.map((outlet, number) =>
        outlet.loadBases(items.map((item) => originOf(item, number)?.inheritance ?? null)),
      ),
    );
    return items.map((item, i) => ({
      work:
        'content' in item ? item : { file: item, reads: new SpanReads(item, this.#readBuffers, this.#context.gate) },
      targets: this.#outlets.map(({ packs, hasFailed }, number) => {
        if (hasFailed) return null;
        const base = loaded[number]?.[i] ?? null;
        const changed = originOf(item, number)?.changed ?? null;
        return base instanceof DamageError
          ? { packs, base: null, changed, damagedIndex: base.object }
          : { packs, base, changed, damagedIndex: undefined };
      }),
    }));
  }

  async #store({ work, targets }: Planned): Promise<PushedSpan> {
    const writerOf = (number: number): LayerWriter => (this.#writers[number] ??= new LayerWriter(this.#codec));
    const writer = new SpanWriter(
      targets.filter((target) => !!target),
      writerOf,
    );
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

/** What may have changed and what a base lacks, for any target, in whole pages of every kind. Null for the whole span. */
function rangesToRead({ bytes, checksums }: FileItem, targets: readonly Target[]): Range[] | null {
  const unit = Math.max(PAGE_BYTES, ALIGNMENT_BYTES, checksums?.pageSize ?? 0);
  const wanted = new Uint8Array(Math.ceil(bytes / unit));
  const want = ([offset, length]: Range): unknown =>
    wanted.fill(1, Math.floor(offset / unit), Math.ceil((offset + length) / unit));
  for (const { base, changed } of targets) {
    if (!changed || !base) return null;
    changed.forEach(want);
    for (let page = 0; page < pagesIn(bytes); page++) if (base.lacks(page)) want([page * PAGE_BYTES, PAGE_BYTES]);
  }
  return runsOf(wanted.length, (i) => wanted[i] === 1, GAP_BYTES_MAX / unit).map(([first, length]) => [
    first * unit,
    Math.min(length * unit, bytes - first * unit),
  ]);
}

serveLane((setup: PushSetup, context) => new PushLane(setup, context));
