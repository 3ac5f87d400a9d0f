import assert from 'node:assert';
import { FRAME_BYTES_MAX, FrameCodec } from '../../codec/frame-codec.js';
import { HASH_BYTES, hashPages } from '../../codec/hash.js';
import type { Extent } from '../format/json.js';
import { encodeLayerIndex } from '../format/layer-index.js';
import { PAGE_BYTES, type PackKind, pagesIn, SPAN_BYTES } from '../format/layout.js';
import type { PackWriter } from '../packs/pack-writer.js';
import type { Layer } from './file-list.js';

const PAGE_NUMBERS = new Uint16Array(SPAN_BYTES / PAGE_BYTES).map((_, page) => page);

/** One repository's packs. */
export type LayerPacks = Readonly<Record<PackKind, PackWriter>>;

/** Stores one layer after another. Frames come out the same however the pages are cut up on their way in. */
export class LayerWriter {
  readonly #codec: FrameCodec;
  readonly #indexCodec = new FrameCodec();
  readonly #pages = new Uint16Array(SPAN_BYTES / PAGE_BYTES);
  readonly #hashes = Buffer.allocUnsafe(this.#pages.length * HASH_BYTES);
  readonly #staging = Buffer.allocUnsafe(FRAME_BYTES_MAX);
  #encoded: Buffer | undefined;
  #stagedBytes = 0;
  #pageCount = 0;
  #frames: { storedBytes: number; pageCount: number }[] = [];
  #copies: { readonly packs: LayerPacks; readonly extents: Extent[] }[] = [];

  constructor(codec: FrameCodec) {
    this.#codec = codec;
  }

  /** Begins a layer that is encoded once and stored in each of `targets`. */
  start(targets: readonly LayerPacks[]): void {
    this.#pageCount = 0;
    this.#frames = [];
    this.#copies = targets.map((packs) => ({ packs, extents: [] }));
  }

  /** Adds consecutive pages, beyond those added so far. Only the layer's last page may be short. */
  async add(firstPage: number, data: Buffer): Promise<void> {
    assert(this.#stagedBytes % PAGE_BYTES === 0, 'pages follow a short one');
    hashPages(data, PAGE_BYTES, this.#hashes.subarray(this.#pageCount * HASH_BYTES));
    this.#pages.set(PAGE_NUMBERS.subarray(firstPage, firstPage + pagesIn(data.length)), this.#pageCount);
    this.#pageCount += pagesIn(data.length);

    for (let at = 0; at < data.length; ) {
      if (this.#stagedBytes === 0 && data.length - at >= FRAME_BYTES_MAX) {
        await this.#writeFrame(data.subarray(at, at + FRAME_BYTES_MAX));
        at += FRAME_BYTES_MAX;
        continue;
      }
      const copied = data.copy(this.#staging, this.#stagedBytes, at);
      at += copied;
      this.#stagedBytes += copied;
      if (this.#stagedBytes === FRAME_BYTES_MAX) await this.#writeStaged();
    }
  }

  /** The layer as each target holds it. None when no page was added. */
  async finish(): Promise<Layer[]> {
    if (this.#pageCount === 0) return [];
    if (this.#stagedBytes > 0) await this.#writeStaged();
    const index = encodeLayerIndex({
      pages: this.#pages.subarray(0, this.#pageCount),
      frames: this.#frames,
      hashes: this.#hashes.subarray(0, this.#pageCount * HASH_BYTES),
    });
    const layers: Layer[] = [];
    for (const { packs, extents } of this.#copies) {
      layers.push({ index: await this.storeIndex(packs, index), extents, pages: this.#pageCount });
    }
    return layers;
  }

  storeIndex(packs: LayerPacks, encoded: Buffer): Promise<Extent> {
    return packs.meta.append(encoded, this.#indexCodec);
  }

  async #writeStaged(): Promise<void> {
    await this.#writeFrame(this.#staging.subarray(0, this.#stagedBytes));
    this.#stagedBytes = 0;
  }

  async #writeFrame(plain: Buffer): Promise<void> {
    const append =
      this.#copies.length > 1 ? this.#encodeAside(plain) : (pack: PackWriter) => pack.append(plain, this.#codec);
    let storedBytes = 0;
    for (const { packs, extents } of this.#copies) {
      const extent = await append(packs.data);
      storedBytes = extent[2];
      const last = extents.at(-1);
      if (last?.[0] === extent[0] && last[1] + last[2] === extent[1]) last[2] += storedBytes;
      else extents.push(extent);
    }
    this.#frames.push({ storedBytes, pageCount: pagesIn(plain.length) });
  }

  #encodeAside(plain: Buffer): (pack: PackWriter) => Promise<Extent> {
    this.#encoded ??= Buffer.allocUnsafe(FrameCodec.maxEncodedBytes(FRAME_BYTES_MAX));
    const { codec, bytes } = this.#codec.encode(plain, this.#encoded);
    const frame = { codec, plainBytes: plain.length, payload: this.#encoded.subarray(0, bytes) };
    return (pack) => pack.appendEncoded(frame);
  }
}
