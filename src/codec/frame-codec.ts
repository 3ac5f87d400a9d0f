import { copyBytes } from '../io/raw-bytes.js';
import { PageCodec } from './page-codec.js';
import { Zstd } from './zstd.js';

/** The most that one frame holds, before encoding. */
export const FRAME_BYTES_MAX = 1024 * 1024;

/** How a frame's payload is encoded. The numbers are part of the stored format. */
export const Codec = { raw: 0, zeros: 1, zstd: 2, pages: 3 } as const;

const PAGE_BYTES = 8192;
/** Enough rows for columns to show their worth. Anything smaller is left plain: it would save next to nothing. */
const SAMPLE_BYTES = 40 * PAGE_BYTES;
const PREFIXES = [8, 16, 24, 40, 64, 128];
/** A short frame is the end of its file, where there is too little left to repay a full trial. */
const PREFIXES_FOR_SHORT_FRAME = [24];
/** A frame that comes out this much larger than the first after a trial holds something else, and earns a new one. */
const DRIFT_RATIO = 1.25;
const DRIFT_SHARE_MIN = 0.02;
const FRAMES_BETWEEN_TRIALS_MIN = 8;

let zeros: Buffer | undefined;

interface FrameCodecOptions {
  /** A zstd level. The default is a little faster than 1. */
  readonly level?: number | undefined;
  /** Set to use the page transform wherever it pays. Decoding needs no option. */
  readonly transform?: { readonly warn: (warning: string) => void };
}

interface Encoded {
  readonly codec: number;
  readonly bytes: number;
}

/** Turns up to FRAME_BYTES_MAX bytes into a payload and back. Holds working memory, so keep it for many frames. */
export class FrameCodec {
  readonly #zstd: Zstd;
  readonly #transform: FrameCodecOptions['transform'];
  #pageCodec: PageCodec | undefined;
  /** One trial serves for a file, unless its pages change in character. */
  #choice: { readonly prefixBytes: number | null; share?: number; frames: number } | undefined;

  constructor({ level, transform }: FrameCodecOptions = {}) {
    this.#zstd = new Zstd(level);
    this.#transform = transform;
  }

  /** The space that `encode` needs. The payload itself is never longer than the input. */
  static maxEncodedBytes(plainBytes: number): number {
    return Zstd.maxEncodedBytes(plainBytes);
  }

  /** Says that the next frames come from another file than the last. */
  expectOtherPages(): void {
    this.#choice = undefined;
  }

  encode(plain: Buffer, target: Buffer): Encoded {
    zeros ??= Buffer.alloc(FRAME_BYTES_MAX);
    if (plain.equals(zeros.subarray(0, plain.length))) return { codec: Codec.zeros, bytes: 0 };
    const encoded = this.#encodePages(plain, target) ?? this.#encodePlain(plain, target);
    this.#observe(encoded.bytes / plain.length);
    return encoded;
  }

  /** Fills `plain` exactly, or throws. The payload is not trusted. */
  decode(codec: number, payload: Buffer, plain: Buffer): void {
    let bytes = plain.length;
    if (codec === Codec.pages) this.#pages().decode(payload, plain);
    else if (codec === Codec.zstd) bytes = this.#zstd.decompress(payload, plain);
    else if (codec === Codec.zeros && payload.length === 0) plain.fill(0);
    else if (codec === Codec.raw && payload.length === plain.length) copyBytes(payload, plain);
    else throw new Error(`codec ${codec} with ${payload.length} bytes is not valid`);
    if (bytes !== plain.length) throw new Error(`zstd gave ${bytes} bytes instead of ${plain.length}`);
  }

  #encodePlain(plain: Buffer, target: Buffer): Encoded {
    const bytes = this.#zstd.compress(plain, target);
    return bytes < plain.length ? { codec: Codec.zstd, bytes } : { codec: Codec.raw, bytes: copyBytes(plain, target) };
  }

  #encodePages(plain: Buffer, target: Buffer): Encoded | null {
    if (!this.#transform || plain.length < SAMPLE_BYTES) return null;
    this.#choice ??= { prefixBytes: this.#tryPrefixes(plain, target), frames: 0 };
    const { prefixBytes } = this.#choice;
    const encoded = prefixBytes === null ? null : this.#pages().encode(plain, prefixBytes, target);
    if (!encoded || encoded.bytes >= plain.length) return null;
    if (encoded.isFaithful()) return { codec: Codec.pages, bytes: encoded.bytes };
    this.#transform.warn(
      'the page transform did not give back the bytes that it was given, so they were stored without it; ' +
        "the backup is sound, but this is a bug or a fault in this host's memory",
    );
    return null;
  }

  /** Hears what share of its size a frame was stored in. */
  #observe(share: number): void {
    const choice = this.#choice;
    if (!choice) return;
    choice.share ??= share;
    const [low, high] = [Math.min(share, choice.share), Math.max(share, choice.share)];
    if (++choice.frames >= FRAMES_BETWEEN_TRIALS_MIN && high > low * DRIFT_RATIO + DRIFT_SHARE_MIN)
      this.#choice = undefined;
  }

  /**
   * Decides how much of each item goes into columns. Fixed-width values gain from that and text loses, and with no
   * catalog to ask, the way to tell is to try. Null when the frame is better off plain.
   */
  #tryPrefixes(frame: Buffer, target: Buffer): number | null {
    // From the end, since an index starts with pages unlike the rest.
    const end = frame.length - (frame.length % PAGE_BYTES);
    const sample = frame.subarray(end - SAMPLE_BYTES, end);
    let best: { prefixBytes: number; bytes: number } | undefined;
    for (const prefixBytes of frame.length < FRAME_BYTES_MAX ? PREFIXES_FOR_SHORT_FRAME : PREFIXES) {
      const result = this.#pages().encode(sample, prefixBytes, target);
      if (!result) break;
      if (!best || result.bytes < best.bytes) best = { prefixBytes, bytes: result.bytes };
      if (!result.hasLongerItems) break;
    }
    return best && best.bytes < this.#encodePlain(sample, target).bytes ? best.prefixBytes : null;
  }

  #pages(): PageCodec {
    this.#pageCodec ??= new PageCodec(this.#zstd);
    return this.#pageCodec;
  }
}
