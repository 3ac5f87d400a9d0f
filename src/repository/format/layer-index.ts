import { FRAME_BYTES_MAX } from '../../codec/frame-codec.js';
import { HASH_BYTES } from '../../codec/hash.js';
import { DamageError } from './damage.js';
import { FRAME_OVERHEAD_BYTES, STORED_FRAME_BYTES_MAX } from './envelope.js';
import { PAGE_BYTES, SPAN_BYTES } from './layout.js';

/** Which pages of a span a layer holds, how they are cut into frames, and what each must hash to. */
export interface LayerIndex {
  /** Page numbers within the span, ascending. */
  readonly pages: Uint16Array;
  readonly frames: readonly { readonly storedBytes: number; readonly pageCount: number }[];
  /** One hash for each of `pages`. */
  readonly hashes: Buffer;
}

const SPAN_PAGES = SPAN_BYTES / PAGE_BYTES;
const COUNTS_BYTES = 8;
const PAIR_BYTES = 8;

export function encodeLayerIndex({ pages, frames, hashes }: LayerIndex): Buffer {
  const runs: [first: number, count: number][] = [];
  for (let start = 0, end = 1; start < pages.length; start = end++) {
    const first = pages[start] as number;
    while (pages[end] === first + end - start) end++;
    runs.push([first, end - start]);
  }
  const words = [runs.length, frames.length, ...runs.flat(), ...frames.flatMap((f) => [f.storedBytes, f.pageCount])];
  const encoded = Buffer.allocUnsafe(4 * words.length + hashes.length);
  for (const [i, word] of words.entries()) encoded.writeUInt32LE(word, 4 * i);
  hashes.copy(encoded, 4 * words.length);
  return encoded;
}

/** The result shares memory with `encoded`, which came from `object`. */
export function decodeLayerIndex(object: string, encoded: Buffer): LayerIndex {
  const check = (holds: boolean): void => {
    if (!holds) throw new DamageError(object, 'a layer index is not valid');
  };
  check(encoded.length >= COUNTS_BYTES);
  const framesAt = COUNTS_BYTES + encoded.readUInt32LE(0) * PAIR_BYTES;
  const hashesAt = framesAt + encoded.readUInt32LE(4) * PAIR_BYTES;
  const pageCount = (encoded.length - hashesAt) / HASH_BYTES;
  check(Number.isInteger(pageCount) && pageCount > 0 && pageCount <= SPAN_PAGES);

  const pages = new Uint16Array(pageCount);
  let listed = 0;
  for (let at = COUNTS_BYTES, next = 0; at < framesAt; at += PAIR_BYTES) {
    const first = encoded.readUInt32LE(at);
    const count = encoded.readUInt32LE(at + 4);
    check(first >= next && first + count <= SPAN_PAGES && listed + count <= pageCount);
    for (next = first; next < first + count; next++) pages[listed++] = next;
  }

  const frames = [];
  let framed = 0;
  for (let at = framesAt; at < hashesAt; at += PAIR_BYTES) {
    const frame = { storedBytes: encoded.readUInt32LE(at), pageCount: encoded.readUInt32LE(at + 4) };
    check(frame.storedBytes >= FRAME_OVERHEAD_BYTES && frame.storedBytes <= STORED_FRAME_BYTES_MAX);
    check(frame.pageCount > 0 && frame.pageCount * PAGE_BYTES <= FRAME_BYTES_MAX);
    framed += frame.pageCount;
    frames.push(frame);
  }
  check(listed === pageCount && framed === pageCount);
  return { pages, frames, hashes: encoded.subarray(hashesAt) };
}
