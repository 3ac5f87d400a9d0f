import { HASH_BYTES, hash128 } from '../../codec/hash.js';
import type { Layer } from '../../repository/spans/file-list.js';
import type { CheckedSpan, Soundness, SpanToCheck } from '../../repository/spans/span-checker.js';
import type { StoredSpan } from '../../repository/spans/span-plan.js';
import { CHECKED_CACHE_BYTES } from '../../workers/memory-plan.js';

const BUCKET_BYTES = 16 * HASH_BYTES;
/** For the spans and extents of some 10 TB, or of a million small files. */
const BUCKETS = CHECKED_CACHE_BYTES / BUCKET_BYTES;
const STATES = ['sound', 'ends short'] as const;

/**
 * What a verify has found sound in one source, so that later backups need not read it again. Its size is fixed: it
 * forgets what was asked about longest ago, which only costs a second check.
 */
export class CheckedCache {
  readonly #keys = Buffer.alloc(BUCKETS * BUCKET_BYTES);

  /** What is left to check of `span`, or null if nothing is. */
  remainderOf(span: StoredSpan): SpanToCheck | null {
    const soundLayers = spanKeys(span).findLastIndex((key) => this.#has(key)) + 1;
    if (soundLayers === span.layers.length) return null;
    const layers = span.layers.slice(soundLayers);
    // Asking about the older layers too keeps them remembered, for when the span's length changes.
    const known = span.layers.map((layer) =>
      extentNames(layer).map((name): Soundness => STATES.find((state) => this.#has(keyOf(state, name))) ?? null),
    );
    return { bytes: span.bytes, layers, isPartial: soundLayers > 0, known: known.slice(soundLayers) };
  }

  /** Takes in the result of checking the remainder of `span`. */
  learn(span: StoredSpan, { damage, found }: CheckedSpan): void {
    if (damage.length === 0) this.#add(spanKeys(span).at(-1) as Buffer);
    for (const [i, layer] of span.layers.slice(-found.length).entries()) {
      for (const [part, name] of extentNames(layer).entries()) {
        const state = found[i]?.[part];
        if (state) this.#add(keyOf(state, name));
      }
    }
  }

  #has(key: Buffer): boolean {
    const { bucket, at } = this.#find(key);
    if (at !== null) putFirst(bucket, key, at);
    return at !== null;
  }

  #add(key: Buffer): void {
    const { bucket, at } = this.#find(key);
    putFirst(bucket, key, at ?? BUCKET_BYTES - HASH_BYTES);
  }

  #find(key: Buffer): { bucket: Buffer; at: number | null } {
    const start = (key.readUInt32LE(0) % BUCKETS) * BUCKET_BYTES;
    const bucket = this.#keys.subarray(start, start + BUCKET_BYTES);
    const at = bucket.indexOf(key);
    return { bucket, at: at % HASH_BYTES === 0 ? at : null };
  }
}

/** Puts `key` at the start of `bucket`, at the cost of the key at `at`. */
function putFirst(bucket: Buffer, key: Buffer, at: number): void {
  bucket.copyWithin(HASH_BYTES, 0, at);
  key.copy(bucket);
}

/** A key for the span with only its first layer, one for it with the first two, and so on. */
function spanKeys({ bytes, layers }: StoredSpan): Buffer[] {
  let key = keyOf('span', String(bytes));
  return layers.map(({ index, extents }) => {
    key = keyOf(key.toString('hex'), JSON.stringify([index, extents]));
    return key;
  });
}

/** The index, and how far into the layer an extent lies, say which hashes its frames must have. */
function extentNames({ index, extents }: Layer): string[] {
  let position = 0;
  return extents.map((extent) => {
    const name = JSON.stringify([index, position, extent]);
    position += typeof extent === 'number' ? extent : extent[2];
    return name;
  });
}

function keyOf(kind: string, name: string): Buffer {
  return hash128(Buffer.from(`${kind} ${name}`));
}
