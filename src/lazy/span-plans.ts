import type { FrameCodec } from '../codec/frame-codec.js';
import { HASH_BYTES } from '../codec/hash.js';
import type { DamageError } from '../repository/format/damage.js';
import { pagesIn } from '../repository/format/layout.js';
import type { FrameFetcher } from '../repository/packs/frame-fetcher.js';
import { type PlannedFrame, planSpans, type StoredSpan } from '../repository/spans/span-plan.js';

/** Beside its hash, a page of an incremental may be a run of its own. */
const BYTES_PER_PAGE = HASH_BYTES + 16;
const BYTES_PER_PLAN = 1024;

type Plan = readonly PlannedFrame[] | DamageError;
type KeyedSpan = StoredSpan & { readonly key: string };

/** The frames of the spans that were read last. With them at hand a page takes one request. */
export class SpanPlans {
  readonly #codec: FrameCodec;
  /** The one used longest ago comes first. */
  readonly #kept = new Map<string, { readonly bytes: number; readonly plan: Promise<Plan> }>();
  #roomBytes: number;

  constructor(codec: FrameCodec, bytesMax: number) {
    this.#codec = codec;
    this.#roomBytes = bytesMax;
  }

  /** The indexes that it lacks are fetched together. */
  of(spans: readonly KeyedSpan[], fetcher: FrameFetcher, keeps: boolean): Promise<Plan[]> {
    const lacking = spans.filter(({ key }) => !this.#kept.has(key));
    const planning = planSpans(lacking, fetcher, this.#codec);
    const plans = spans.map((span) => {
      const { key } = span;
      const plan =
        this.#kept.get(key)?.plan ??
        planning.then((all) => {
          const { layers = [], damage = [] } = all[lacking.indexOf(span)] ?? {};
          return damage[0] ?? layers.flat();
        });
      if (keeps) this.#keep(span, plan);
      return plan;
    });
    for (const key of this.#kept.keys()) {
      if (this.#roomBytes >= 0) break;
      this.#drop(key);
    }
    return Promise.all(plans);
  }

  #keep({ key, bytes: spanBytes }: KeyedSpan, plan: Promise<Plan>): void {
    const bytes = BYTES_PER_PLAN + pagesIn(spanBytes) * BYTES_PER_PAGE;
    this.#drop(key);
    this.#kept.set(key, { bytes, plan });
    this.#roomBytes -= bytes;
    // The object may be mended meanwhile.
    plan.then(
      (frames) => frames instanceof Error && this.#drop(key),
      () => this.#drop(key),
    );
  }

  #drop(key: string): void {
    this.#roomBytes += this.#kept.get(key)?.bytes ?? 0;
    this.#kept.delete(key);
  }
}
