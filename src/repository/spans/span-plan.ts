import { FRAME_BYTES_MAX, type FrameCodec } from '../../codec/frame-codec.js';
import { HASH_BYTES, hashPages } from '../../codec/hash.js';
import { DamageError, onlyDamage } from '../format/damage.js';
import type { Frame } from '../format/envelope.js';
import type { Extent } from '../format/json.js';
import { decodeLayerIndex, type LayerIndex } from '../format/layer-index.js';
import { PAGE_BYTES, pagesIn } from '../format/layout.js';
import type { FrameFetcher } from '../packs/frame-fetcher.js';
import type { Layer } from './file-list.js';

export interface StoredSpan {
  readonly bytes: number;
  /** Oldest first. */
  readonly layers: readonly Layer[];
}

export interface IndexedLayer extends Layer {
  readonly contents: LayerIndex;
}

export interface PlannedFrame {
  readonly extent: Extent;
  /** Which of its layer's extents it lies in. */
  readonly part: number;
  /** The hashes of all its pages. */
  readonly hashes: Buffer;
  /** Where the bytes that no later layer replaces go, ascending. */
  readonly runs: readonly Run[];
}

export interface Run {
  readonly inFrame: number;
  readonly inSpan: number;
  bytes: number;
}

/** The frames that make up a span. Every byte comes exactly once. */
export interface SpanPlan<Span> {
  readonly span: Span;
  /** In the order of the span's layers. */
  readonly layers: (readonly PlannedFrame[])[];
  /** If there is any, the frames mean nothing. */
  readonly damage: DamageError[];
}

interface PlanOptions<Span> {
  /** The span's layers are only the newest of more, so they may leave out pages. */
  isPartial?(span: Span): boolean;
  /** Asked about each frame that the span does not need. */
  keepsUnneeded?(span: Span, layer: number, part: number): boolean;
}

// Used only between one await and the next.
const encodedIndex = Buffer.allocUnsafe(FRAME_BYTES_MAX);
const foundHashes = Buffer.allocUnsafe(pagesIn(FRAME_BYTES_MAX) * HASH_BYTES);

/**
 * Reads the indexes of `spans`. Newest first, each can be dropped as soon as it is read, so memory follows the spans'
 * sizes and not what their indexes claim.
 */
export async function planSpans<Span extends StoredSpan>(
  spans: readonly Span[],
  fetcher: FrameFetcher,
  codec: FrameCodec,
  options: PlanOptions<Span> = {},
): Promise<SpanPlan<Span>[]> {
  const plans = spans.map((span): SpanPlan<Span> => ({ span, layers: span.layers.map(() => []), damage: [] }));
  const wanted = plans.flatMap((plan) => {
    const taken = new Uint8Array(pagesIn(plan.span.bytes));
    return plan.span.layers.map((layer, number) => ({ plan, taken, layer, number, extent: layer.index })).reverse();
  });
  for await (const [{ plan, taken, layer, number }, frame] of fetcher.attempt('meta', wanted)) {
    const { span, layers, damage } = plan;
    const object = fetcher.objectOf('meta', layer.index);
    try {
      if (frame instanceof DamageError) throw frame;
      const contents = decodeLayerIndex(object, frame.decodeInto(encodedIndex, codec));
      if (damage.length > 0) continue;
      layers[number] = takePages(object, { ...layer, contents }, span.bytes, taken)
        .filter(({ runs, part }) => runs.length > 0 || options.keepsUnneeded?.(span, number, part))
        .map((planned) => ({ ...planned, hashes: Buffer.from(planned.hashes) }));
      if (number === 0 && taken.includes(0) && !options.isPartial?.(span))
        throw new DamageError(object, 'the layers of a span leave out a page');
    } catch (error) {
      damage.push(onlyDamage(error));
    }
  }
  return plans;
}

/** A layer's frames, each with those of its pages that are not `taken` yet, which they then are. */
function takePages(object: string, layer: IndexedLayer, spanBytes: number, taken: Uint8Array): PlannedFrame[] {
  const { pages, hashes } = layer.contents;
  let first = 0;
  return locateFrames(object, layer).flatMap(({ extent, part, pageCount }) => {
    const runs: Run[] = [];
    for (let i = 0; i < pageCount; i++) {
      const page = pages[first + i] as number;
      // A page past the end belongs to a time when the file was longer.
      if (page >= taken.length || taken[page]) continue;
      taken[page] = 1;
      addPage(runs, i * PAGE_BYTES, page * PAGE_BYTES, Math.min(PAGE_BYTES, spanBytes - page * PAGE_BYTES));
    }
    const frameHashes = hashes.subarray(first * HASH_BYTES, (first + pageCount) * HASH_BYTES);
    first += pageCount;
    if (extent) return [{ extent, part, hashes: frameHashes, runs }];
    if (runs.length > 0) throw new DamageError(object, 'a span needs a frame that was given up');
    return [];
  });
}

/** Decodes a frame of the pack `object` into `target`, and compares each page with the hash taken when it was first read. */
export function decodePlanned(
  object: string,
  { extent, hashes, runs }: PlannedFrame,
  frame: Frame,
  target: Buffer,
  codec: FrameCodec,
): Buffer {
  const plain = frame.decodeInto(target, codec);
  hashPages(plain, PAGE_BYTES, foundHashes);
  const sound =
    hashes.equals(foundHashes.subarray(0, pagesIn(plain.length) * HASH_BYTES)) &&
    runs.every((run) => run.inFrame + run.bytes <= plain.length);
  if (sound) return plain;
  throw new DamageError(object, `the frame at byte ${extent[1]} does not hold the pages that were backed up`);
}

/** The hash that each page of a span has when its `frames` have been put in place. */
export function hashesOf(spanBytes: number, frames: readonly PlannedFrame[]): Buffer {
  const all = Buffer.alloc(pagesIn(spanBytes) * HASH_BYTES);
  const hashAt = (offset: number): number => pagesIn(offset) * HASH_BYTES;
  for (const { hashes, runs } of frames) {
    for (const run of runs) hashes.copy(all, hashAt(run.inSpan), hashAt(run.inFrame), hashAt(run.inFrame + run.bytes));
  }
  return all;
}

/** What is still needed of `frames` when the pages with a 1 in `present` are not. */
export function withoutPages(frames: readonly PlannedFrame[], present: Uint8Array): PlannedFrame[] {
  return frames.flatMap((frame) => {
    const runs: Run[] = [];
    for (const { inFrame, inSpan, bytes } of frame.runs) {
      for (let at = 0; at < bytes; at += PAGE_BYTES) {
        if (!present[(inSpan + at) / PAGE_BYTES])
          addPage(runs, inFrame + at, inSpan + at, Math.min(PAGE_BYTES, bytes - at));
      }
    }
    return runs.length > 0 ? [{ ...frame, runs }] : [];
  });
}

function addPage(runs: Run[], inFrame: number, inSpan: number, bytes: number): void {
  const last = runs[runs.length - 1];
  if (last && last.inSpan + last.bytes === inSpan) last.bytes += bytes;
  else runs.push({ inFrame, inSpan, bytes });
}

/** Where each of a layer's frames is, or null if it was given up, and which of the layer's extents that is part of. */
export function locateFrames(
  object: string,
  layer: IndexedLayer,
): { extent: Extent | null; part: number; pageCount: number }[] {
  let extentNumber = 0;
  let used = 0;
  return layer.contents.frames.map(({ storedBytes, pageCount }) => {
    const part = extentNumber;
    const whole = layer.extents[part] ?? 0;
    const wholeBytes = typeof whole === 'number' ? whole : whole[2];
    if (used + storedBytes > wholeBytes) throw new DamageError(object, 'a layer does not fit its extents');
    const extent: Extent | null = typeof whole === 'number' ? null : [whole[0], whole[1] + used, storedBytes];
    used += storedBytes;
    if (used === wholeBytes) [extentNumber, used] = [extentNumber + 1, 0];
    return { extent, part, pageCount };
  });
}
