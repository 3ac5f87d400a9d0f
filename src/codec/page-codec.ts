import { addon } from '../common/addon.js';
import { copyBytes } from '../io/raw-bytes.js';
import { giveWay } from '../linux/scheduling.js';
import { Zstd } from './zstd.js';

const SECTION_HEADER_BYTES = 4;
const COMPRESSED_FLAG = 1;

export interface EncodedPages {
  readonly bytes: number;
  readonly hasLongerItems: boolean;
  /** Undoes the transform and compares the result with the frame. Valid until the next call to the codec. */
  isFaithful(): boolean;
}

/** The page transform followed by zstd, a section at a time. */
export class PageCodec {
  readonly #zstd: Zstd;
  readonly #transformed = Buffer.allocUnsafeSlow(TRANSFORMED_BYTES_MAX);

  constructor(zstd: Zstd) {
    this.#zstd = zstd;
  }

  /** Null when the frame is not made of pages that the transform knows, or the result does not fit `target`. */
  encode(frame: Buffer, prefixBytes: number, target: Buffer): EncodedPages | null {
    giveWay();
    const result = pageTransform().transformPages(frame, prefixBytes, this.#transformed);
    const bytes = result && this.#compress(result, target);
    if (!result || !bytes) return null;
    giveWay();
    const transformed = this.#transformed.subarray(0, result.sections.at(-2));
    return {
      bytes,
      hasLongerItems: result.hasLongerItems,
      isFaithful: () => pageTransform().untransformsTo(transformed, frame),
    };
  }

  /** Fills `frame` exactly, or throws. The payload is not trusted. */
  decode(payload: Buffer, frame: Buffer): void {
    let filled = 0;
    for (let at = 0; at < payload.length; ) {
      const header = payload.readUInt32LE(at);
      const bytes = header >>> 1;
      const isCompressed = (header & COMPRESSED_FLAG) !== 0;
      at += SECTION_HEADER_BYTES;
      if (at + bytes > payload.length || (!isCompressed && filled + bytes > TRANSFORMED_BYTES_MAX)) {
        throw new Error('a section is too long');
      }
      giveWay();
      const section = viewOf(payload, at, bytes);
      if (!isCompressed) copyBytes(section, this.#transformed, filled);
      filled += isCompressed ? this.#zstd.decompress(section, viewOf(this.#transformed, filled)) : bytes;
      at += bytes;
    }
    if (!pageTransform().untransformPages(this.#transformed.subarray(0, filled), frame)) {
      throw new Error('the transformed pages are not valid');
    }
  }

  #compress({ sections }: Transformed, target: Buffer): number | null {
    let written = 0;
    for (let i = 0, start = 0; i < sections.length; i += 2) {
      const plainBytes = (sections[i] as number) - start;
      if (plainBytes === 0) continue;
      const at = written + SECTION_HEADER_BYTES;
      if (target.length - at < Zstd.maxEncodedBytes(plainBytes)) return null;
      giveWay();
      const section = viewOf(this.#transformed, start, plainBytes);
      const coder = sections[i + 1];
      let bytes = plainBytes;
      if (coder === Coder.none) copyBytes(section, target, at);
      else if (coder === Coder.entropy) bytes = this.#zstd.entropyCode(section, viewOf(target, at));
      else bytes = this.#zstd.compress(section, viewOf(target, at));
      target.writeUInt32LE(bytes * 2 + (coder === Coder.none ? 0 : COMPRESSED_FLAG), written);
      written = at + bytes;
      start += plainBytes;
    }
    return written;
  }
}

// A frame has dozens of sections, and Buffer's `subarray` would cost more than compressing some of them.
function viewOf(buffer: Buffer, start: number, bytes = buffer.length - start): Uint8Array {
  return new Uint8Array(buffer.buffer, buffer.byteOffset + start, bytes);
}

/** The most that a transformed frame takes, before compression. */
export const TRANSFORMED_BYTES_MAX = 2 * 1024 * 1024;

/** What a section of a transformed frame is best compressed with; as in native/columns.h. */
const Coder = { none: 0, entropy: 1, runs: 2, tail: 3 } as const;

export interface Transformed {
  /** For each section in turn, where it ends and its Coder. */
  readonly sections: Uint32Array;
  /** Whether a longer prefix would make a difference. */
  readonly hasLongerItems: boolean;
}

/** The addon's page transform. native/page-transform.h explains it. */
export interface PageTransform {
  /** Puts the first `prefixBytes` of each item's data in columns. Null when the frame is not made of such pages. */
  transformPages(frame: Uint8Array, prefixBytes: number, out: Uint8Array): Transformed | null;
  untransformPages(transformed: Uint8Array, frame: Uint8Array): boolean;
  untransformsTo(transformed: Uint8Array, frame: Uint8Array): boolean;
}

export function pageTransform(): PageTransform {
  return addon<PageTransform>();
}
