import { HASH_BYTES } from '../../codec/hash.js';
import type { Layer } from './file-list.js';
import { type IndexedLayer, locateFrames } from './span-plan.js';

const HASH_WORDS = HASH_BYTES / 4;
const NO_PART = -1;

/** What a span may take over from an earlier copy of itself. */
export interface Inheritance {
  /** Oldest first. */
  readonly layers: readonly Layer[];
  /** Only this many of the layers may stay. The pages of the others are stored again, which merges them. */
  readonly layersKept: number;
  /** Packs that the new backup must not need. */
  readonly abandoned: readonly string[];
  /** This many of the kept layers stay as they are, and their indexes are not read. No page is taken to be as they have it. */
  readonly layersUnseen?: number;
}

/** One extent of a layer. */
interface Part {
  readonly layer: number;
  readonly extent: number;
  readonly isUsable: boolean;
  pages: number;
}

/** The pages that a new layer need not hold, because the layers under it do. */
export class SpanBase {
  readonly abandoned: readonly string[];
  /** The layers that lie under those which `remaining` gives. */
  readonly unseen: readonly Layer[];
  readonly #layers: readonly IndexedLayer[];
  readonly #parts: Part[] = [];
  /** For each page, the part that a reader of the kept layers would take it from. */
  readonly #holders: Int32Array;
  readonly #hashes: Int32Array;
  readonly #inMergedLayer: Uint8Array;

  /** `layers` are those of `inheritance` that are not unseen, with their indexes, which came from `object`. */
  constructor(object: string, layers: readonly IndexedLayer[], inheritance: Inheritance) {
    const { abandoned, layersUnseen = 0 } = inheritance;
    const layersKept = inheritance.layersKept - layersUnseen;
    this.unseen = inheritance.layers.slice(0, layersUnseen);
    const pageCount = Math.max(0, ...layers.map(({ contents }) => (contents.pages.at(-1) ?? 0) + 1));
    this.abandoned = abandoned;
    this.#layers = layers.slice(0, layersKept);
    this.#holders = new Int32Array(pageCount).fill(NO_PART);
    this.#hashes = new Int32Array(pageCount * HASH_WORDS);
    this.#inMergedLayer = new Uint8Array(pageCount);
    for (const [number, layer] of this.#layers.entries()) this.#lay(object, number, layer, abandoned);
    for (const { contents } of layers.slice(layersKept))
      for (const page of contents.pages) this.#inMergedLayer[page] = 1;
  }

  /** Whether the base holds `page` with hash number `i` of `hashes`. */
  holds(page: number, hashes: Int32Array, i: number): boolean {
    for (let word = 0; word < HASH_WORDS; word++) {
      if (this.#hashes[page * HASH_WORDS + word] !== hashes[i * HASH_WORDS + word]) return false;
    }
    return this.#isUsable(page);
  }

  holdsTheSameAs(other: SpanBase): boolean {
    for (let page = 0; page < Math.max(this.#holders.length, other.#holders.length); page++) {
      if (other.#isUsable(page) ? !this.holds(page, other.#hashes, page) : this.#isUsable(page)) return false;
    }
    return true;
  }

  /** Whether the base lacks the earlier copy's version of `page`, so that it must be read even if it has not changed. */
  lacks(page: number): boolean {
    const isBelow = this.unseen.length > 0 && (this.#holders[page] ?? NO_PART) === NO_PART;
    return !(isBelow || this.#isUsable(page)) || this.#inMergedLayer[page] === 1;
  }

  /** Says that the new layer holds these pages. */
  replace(firstPage: number, count: number): void {
    this.#holders.fill(NO_PART, firstPage, firstPage + count);
  }

  /** The layers that a span of `pageCount` pages still needs, without the extents that it does not. */
  remaining(pageCount: number): IndexedLayer[] {
    const needed = [...new Set(this.#holders.subarray(0, pageCount))].flatMap((part) => this.#parts[part] ?? []);
    return this.#layers.flatMap((layer, number) => {
      const parts = needed.filter((part) => part.layer === number);
      if (parts.length === 0) return [];
      const extents = layer.extents.map((extent, i) =>
        typeof extent === 'number' || parts.some((part) => part.extent === i) ? extent : extent[2],
      );
      return [{ ...layer, extents, pages: parts.reduce((sum, part) => sum + part.pages, 0) }];
    });
  }

  #isUsable(page: number): boolean {
    return this.#parts[this.#holders[page] ?? NO_PART]?.isUsable ?? false;
  }

  #lay(object: string, number: number, layer: IndexedLayer, abandoned: readonly string[]): void {
    const { pages, hashes } = layer.contents;
    const words = new DataView(hashes.buffer, hashes.byteOffset, hashes.length);
    let i = 0;
    for (const { extent, part: extentNumber, pageCount } of locateFrames(object, layer)) {
      let part = this.#parts.at(-1);
      if (part?.layer !== number || part.extent !== extentNumber) {
        part = { layer: number, extent: extentNumber, isUsable: !!extent && !abandoned.includes(extent[0]), pages: 0 };
        this.#parts.push(part);
      }
      part.pages += pageCount;
      for (const end = i + pageCount; i < end; i++) {
        const page = pages[i] as number;
        this.#holders[page] = this.#parts.length - 1;
        for (let word = 0; word < HASH_WORDS; word++) {
          this.#hashes[page * HASH_WORDS + word] = words.getInt32(i * HASH_BYTES + word * 4, true);
        }
      }
    }
  }
}
