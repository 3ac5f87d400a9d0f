import { randomBytes } from 'node:crypto';
import type { MasterKey } from '../../codec/cipher.js';
import type { FrameCodec } from '../../codec/frame-codec.js';
import type { BufferPool } from '../../io/buffer-pool.js';
import { type EncodedFrame, Envelope, OBJECT_HEADER_BYTES } from '../format/envelope.js';
import type { Extent } from '../format/json.js';
import { type PackKind, packName } from '../format/layout.js';

export interface Pack {
  readonly kind: PackKind;
  readonly id: string;
  readonly bytes: number;
}

interface PackWriterOptions {
  readonly kind: PackKind;
  readonly source: string;
  readonly key: MasterKey | null;
  /** Each buffer becomes a pack. While all are being stored, `append` waits. */
  readonly buffers: BufferPool;
  readonly store: (name: string, data: Buffer, pack: Pack) => Promise<void>;
}

interface OpenPack {
  readonly id: string;
  readonly envelope: Envelope;
  readonly buffer: Buffer;
  bytes: number;
}

/** Encodes frames straight into pack buffers and stores each pack, in the background, when it is full. */
export class PackWriter {
  readonly #options: PackWriterOptions;
  readonly #storing = new Set<Promise<void>>();
  #failure: { error: unknown } | undefined;
  #open: OpenPack | undefined;

  constructor(options: PackWriterOptions) {
    this.#options = options;
  }

  /** Await each call before the next. The frame is durable only after `flush`. */
  append(plain: Buffer, codec: FrameCodec): Promise<Extent> {
    return this.#write(plain.length, ({ envelope, buffer, bytes }) => envelope.writeFrame(buffer, bytes, plain, codec));
  }

  appendEncoded(frame: EncodedFrame): Promise<Extent> {
    return this.#write(frame.payload.length, ({ envelope, buffer, bytes }) => envelope.copyFrame(buffer, bytes, frame));
  }

  async #write(bytesMax: number, writeFrame: (pack: OpenPack) => number): Promise<Extent> {
    if (this.#open && this.#open.bytes + Envelope.maxEncodedBytes(bytesMax) > this.#open.buffer.length) this.send();
    this.#open ??= await this.#begin();
    if (this.#failure) throw this.#failure.error;
    const pack = this.#open;
    const offset = pack.bytes;
    pack.bytes += writeFrame(pack);
    return [pack.id, offset, pack.bytes - offset];
  }

  async flush(): Promise<void> {
    this.send();
    await Promise.all(this.#storing);
    if (this.#failure) throw this.#failure.error;
  }

  async #begin(): Promise<OpenPack> {
    const buffer = await this.#options.buffers.acquire();
    const id = randomBytes(16).toString('hex');
    const envelope = Envelope.ofPack(packName(this.#options.kind, this.#options.source, id), this.#options.key);
    envelope.header().copy(buffer);
    return { id, envelope, buffer, bytes: OBJECT_HEADER_BYTES };
  }

  /** Begins to store the open pack, however little it holds. */
  send(): void {
    if (!this.#open) return;
    const { id, envelope, buffer, bytes } = this.#open;
    const { kind, store, buffers } = this.#options;
    this.#open = undefined;
    const storing = store(envelope.name, buffer.subarray(0, bytes), { kind, id, bytes })
      .catch((error: unknown) => {
        this.#failure ??= { error };
      })
      .finally(() => {
        this.#storing.delete(storing);
        buffers.release(buffer);
      });
    this.#storing.add(storing);
  }
}
