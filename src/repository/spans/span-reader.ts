import { FRAME_BYTES_MAX, type FrameCodec } from '../../codec/frame-codec.js';
import type { BufferPool } from '../../io/buffer-pool.js';
import type { FrameFetcher } from '../packs/frame-fetcher.js';
import { type DecodedFrame, FrameQueue } from './frame-queue.js';
import type { MergeBufferPool, MergeBuffers } from './merge-buffers.js';
import { hashesOf, type PlannedFrame, planSpans, type Run, type StoredSpan, withoutPages } from './span-plan.js';

/** Checked bytes of a span. The pieces of one span come together, but in no particular order. */
export interface Piece<Span> {
  readonly span: Span;
  readonly offset: number;
  /** Starts on a page boundary of an aligned buffer. */
  readonly data: Buffer;
  readonly isZero: boolean;
}

/** Given the hash of each page of a span, puts a 1 for each page that the caller has already. */
type FindPresent<Span> = (span: Span, hashes: Buffer) => Promise<Uint8Array>;

type Frames = readonly PlannedFrame[];

/** Layers of a span that are read together, the largest first. None is empty. */
interface Pass<Span> {
  readonly span: Span;
  readonly layers: readonly Frames[];
}

/** Lends `fill` a buffer, and passes on the pieces that it has put there. */
type Emit<Span> = (fill: (buffer: Buffer) => Promise<Piece<Span>[]>) => Promise<void>;

/** Bytes that go from a frame of one of a pass's layers to the span. */
interface Move extends Run {
  readonly layer: number;
  readonly frame: PlannedFrame;
}

/**
 * Turns stored spans back into bytes, comparing every page with the hash taken when it was first read. Layers are
 * merged in memory, so that a span comes in the same large pieces however scattered its changes were.
 */
export class SpanReader {
  readonly #fetcher: FrameFetcher;
  readonly #buffers: BufferPool;
  readonly #codec: FrameCodec;
  readonly #merges: MergeBufferPool;

  /**
   * Each of `buffers` holds a decoded frame for as long as its pieces are in use. Reads that share them need more of
   * them than `merges` has sets, because a merge keeps one while it waits for a frame.
   */
  constructor(fetcher: FrameFetcher, buffers: BufferPool, codec: FrameCodec, merges: MergeBufferPool) {
    this.#codec = codec;
    this.#fetcher = fetcher;
    this.#buffers = buffers;
    this.#merges = merges;
  }

  /** Reading goes on while `use` is at work; a piece stays valid until its promise settles, and all do before this. */
  async read<Span extends StoredSpan>(
    spans: readonly Span[],
    use: (piece: Piece<Span>) => Promise<void>,
    findPresent?: FindPresent<Span>,
  ): Promise<void> {
    const passes = await this.#plan(spans, findPresent);
    const inUse: Promise<void>[] = [];
    let failure: { error: unknown } | undefined;
    const note = (error: unknown): void => {
      failure ??= { error };
    };
    const emit: Emit<Span> = async (fill) => {
      const buffer = await this.#buffers.acquire();
      let uses: Promise<void>[] = [];
      try {
        if (failure) throw failure.error;
        uses = (await fill(buffer)).map((piece) => use(piece).catch(note));
      } finally {
        inUse.push(Promise.all(uses).then(() => this.#buffers.release(buffer)));
      }
    };
    try {
      if (passes.every(({ layers }) => layers.length === 1)) await this.#run(passes, null, emit);
      else await this.#merges.use((merging) => this.#run(splitPasses(passes, merging.slots.length), merging, emit));
    } finally {
      await Promise.all(inUse);
    }
    if (failure) throw failure.error;
  }

  async #plan<Span extends StoredSpan>(spans: readonly Span[], findPresent?: FindPresent<Span>): Promise<Pass<Span>[]> {
    const plans = await planSpans(spans, this.#fetcher, this.#codec);
    for (const { damage } of plans) if (damage[0]) throw damage[0];
    const planning = plans.map(async ({ span, layers }) => {
      const present = layers.length > 0 && (await findPresent?.(span, hashesOf(span.bytes, layers.flat())));
      const needed = present ? layers.map((frames) => withoutPages(frames, present)) : layers;
      return { span, layers: needed.filter((frames) => frames.length > 0).sort((a, b) => bytesOf(b) - bytesOf(a)) };
    });
    return (await Promise.all(planning)).filter(({ layers }) => layers.length > 0);
  }

  // The largest layer streams by. The others are small, and held in the merge buffers so that each takes few requests.
  async #run<Span>(passes: readonly Pass<Span>[], merging: MergeBuffers | null, emit: Emit<Span>): Promise<void> {
    const largest = passes.flatMap(({ layers }) => layers[0] as Frames);
    const others = passes.flatMap(({ layers }) => layers.slice(1).flat().sort(byFirstUse));
    const main = new FrameQueue(this.#fetcher, largest, this.#codec);
    const patchFetcher = merging ? this.#fetcher.through(merging.patches) : this.#fetcher;
    const patches = new FrameQueue(patchFetcher, others, this.#codec);
    const decode = ({ layer, frame }: Move): Promise<DecodedFrame> =>
      (layer === 0 ? main : patches).take(frame, merging?.slots[layer] as Buffer);
    try {
      for (const pass of passes)
        await (pass.layers.length === 1 ? stream(pass, main, emit) : merge(pass, decode, emit));
    } finally {
      main.close();
      patches.close();
    }
  }
}

/** One layer needs no copying: its frames are the pieces. */
async function stream<Span>({ span, layers }: Pass<Span>, queue: FrameQueue, emit: Emit<Span>): Promise<void> {
  for (const frame of layers.flat()) {
    await queue.ready();
    await emit(async (buffer) => {
      const { plain, isZero } = await queue.take(frame, buffer);
      return frame.runs.map(({ inFrame, inSpan, bytes }) => ({
        span,
        offset: inSpan,
        data: plain.subarray(inFrame, inFrame + bytes),
        isZero,
      }));
    });
  }
}

/** Fills one buffer after another. A layer's pages ascend, so one decoded frame of each is enough, decoded once. */
async function merge<Span>(
  { span, layers }: Pass<Span>,
  decode: (move: Move) => Promise<DecodedFrame>,
  emit: Emit<Span>,
): Promise<void> {
  const decoded: (DecodedFrame | undefined)[] = [];
  for (const moves of movesByBuffer(layers)) {
    await emit(async (buffer) => {
      const ranges: { offset: number; bytes: number; isZero: boolean }[] = [];
      for (const move of moves) {
        const { layer, frame, inFrame, inSpan, bytes } = move;
        if (decoded[layer]?.planned !== frame) decoded[layer] = await decode(move);
        const { plain, isZero } = decoded[layer];
        plain.copy(buffer, inSpan % FRAME_BYTES_MAX, inFrame, inFrame + bytes);
        const last = ranges[ranges.length - 1];
        if (last && last.offset + last.bytes === inSpan) {
          last.bytes += bytes;
          last.isZero &&= isZero;
        } else ranges.push({ offset: inSpan, bytes, isZero });
      }
      return ranges.map(({ offset, bytes, isZero }) => {
        const at = offset % FRAME_BYTES_MAX;
        return { span, offset, data: buffer.subarray(at, at + bytes), isZero };
      });
    });
  }
}

/** The runs of `layers` in the order of the span, cut where the frames of a full backup would be. */
function movesByBuffer(layers: readonly Frames[]): Move[][] {
  const buffers: Move[][] = [];
  for (const [layer, frames] of layers.entries()) {
    for (const frame of frames) {
      for (const run of frame.runs) {
        for (let done = 0; done < run.bytes; ) {
          const inSpan = run.inSpan + done;
          const number = Math.floor(inSpan / FRAME_BYTES_MAX);
          const bytes = Math.min(run.bytes - done, (number + 1) * FRAME_BYTES_MAX - inSpan);
          buffers[number] ??= [];
          buffers[number].push({ layer, frame, inFrame: run.inFrame + done, inSpan, bytes });
          done += bytes;
        }
      }
    }
  }
  // Buffers that no move goes to are holes in the array.
  return Object.values(buffers).map((moves) => moves.sort((a, b) => a.inSpan - b.inSpan));
}

/** More layers than there are slots take several passes, each of which fills in around the others. */
function splitPasses<Span>(passes: readonly Pass<Span>[], slots: number): Pass<Span>[] {
  return passes.flatMap(({ span, layers }) =>
    Array.from({ length: Math.ceil(layers.length / slots) }, (_, i) => ({
      span,
      layers: layers.slice(i * slots, (i + 1) * slots),
    })),
  );
}

function byFirstUse(a: PlannedFrame, b: PlannedFrame): number {
  return (a.runs[0] as Run).inSpan - (b.runs[0] as Run).inSpan;
}

function bytesOf(frames: Frames): number {
  return frames.reduce((sum, { extent }) => sum + extent[2], 0);
}
