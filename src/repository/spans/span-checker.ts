import { FRAME_BYTES_MAX, type FrameCodec } from '../../codec/frame-codec.js';
import { DamageError, onlyDamage } from '../format/damage.js';
import type { Extent } from '../format/json.js';
import { PAGE_BYTES } from '../format/layout.js';
import type { FrameFetcher } from '../packs/frame-fetcher.js';
import type { Layer } from './file-list.js';
import { decodePlanned, type PlannedFrame, planSpans, type StoredSpan } from './span-plan.js';

/** Frames that no span of one call needs are checked too, to finish their extents. This bounds their memory. */
const UNNEEDED_FRAMES_MAX = 4096;

/**
 * What is known about one of a layer's extents: every frame in it matches its hashes. If it ends in a short page,
 * its last frame must still be held against each span's length.
 */
export type Soundness = 'sound' | 'ends short' | null;

export interface SpanToCheck extends StoredSpan {
  /** Its older layers are left out, because they are known to make up a sound span of this length. */
  readonly isPartial: boolean;
  /** For each extent of each layer. */
  readonly known: readonly (readonly Soundness[])[];
}

export interface CheckedSpan {
  /** What would stop a restore of this span: the first fault in each object. */
  readonly damage: { readonly object: string; readonly message: string }[];
  /** For each extent of each layer, what has now been found out. */
  readonly found: Soundness[][];
}

// Used only between one await and the next.
const decoded = Buffer.allocUnsafe(FRAME_BYTES_MAX);

/** Makes the checks that a restore of `spans` would, but for what is known already, and goes on past damage. */
export async function checkSpans(
  spans: readonly SpanToCheck[],
  fetcher: FrameFetcher,
  codec: FrameCodec,
): Promise<CheckedSpan[]> {
  let unneeded = 0;
  const plans = await planSpans(spans, fetcher, codec, {
    isPartial: (span) => span.isPartial,
    keepsUnneeded: (span, layer, part) => !span.known[layer]?.[part] && unneeded++ < UNNEEDED_FRAMES_MAX,
  });
  const wanted = plans.flatMap(({ span, layers, damage }) =>
    (damage.length > 0 ? [] : layers).flatMap((frames, layer) =>
      frames.flatMap((planned) => {
        const { extent, part } = planned;
        const [, start, bytes] = (span.layers[layer] as Layer).extents[part] as Extent;
        const isLast = extent[1] + extent[2] === start + bytes;
        const known = span.known[layer]?.[part];
        return known === 'sound' || (known && !isLast) ? [] : [{ extent, planned, isLast, damage }];
      }),
    ),
  );

  const soundness = new Map<PlannedFrame, Soundness>();
  for await (const [{ extent, planned, isLast, damage }, frame] of fetcher.attempt('data', wanted)) {
    try {
      if (frame instanceof DamageError) throw frame;
      const { length } = decodePlanned(fetcher.objectOf('data', extent), planned, frame, decoded, codec);
      if (length % PAGE_BYTES === 0) soundness.set(planned, 'sound');
      else if (isLast) soundness.set(planned, 'ends short');
    } catch (error) {
      const fault = onlyDamage(error);
      if (planned.runs.length > 0 && !damage.some(({ object }) => object === fault.object)) damage.push(fault);
    }
  }

  return plans.map(({ span, layers, damage }) => ({
    damage: damage.map(({ object, message }) => ({ object, message })),
    found: span.layers.map(({ extents }, layer) => judgeExtents(extents, layers[layer] ?? [], soundness)),
  }));
}

/** An extent is as sound as its last frame, once sound frames fill it. */
function judgeExtents(
  extents: readonly (Extent | number)[],
  frames: readonly PlannedFrame[],
  soundness: ReadonlyMap<PlannedFrame, Soundness>,
): Soundness[] {
  const found = extents.map((): Soundness => null);
  const bytesLeft = extents.map((extent) => (typeof extent === 'number' ? extent : extent[2]));
  for (const frame of frames) {
    const state = soundness.get(frame);
    if (!state) continue;
    bytesLeft[frame.part] = (bytesLeft[frame.part] as number) - frame.extent[2];
    if (bytesLeft[frame.part] === 0) found[frame.part] = state;
  }
  return found;
}
