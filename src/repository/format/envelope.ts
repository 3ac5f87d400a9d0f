import { randomBytes } from 'node:crypto';
import { type MasterKey, ObjectCipher } from '../../codec/cipher.js';
import { Codec, FRAME_BYTES_MAX, FrameCodec } from '../../codec/frame-codec.js';
import { HASH_BYTES, hash128 } from '../../codec/hash.js';
import { BackupError, messageOf } from '../../common/errors.js';
import { copyBytes } from '../../io/raw-bytes.js';
import { DamageError, newerFormat } from './damage.js';
import { FORMAT_VERSION } from './layout.js';

export const OBJECT_HEADER_BYTES = 32;
const FRAME_HEADER_BYTES = 12;
export const FRAME_OVERHEAD_BYTES = FRAME_HEADER_BYTES + HASH_BYTES;
export const STORED_FRAME_BYTES_MAX = FRAME_BYTES_MAX + FRAME_OVERHEAD_BYTES;

const MAGIC = Buffer.from('DBAK');
const SALT_AT = 8;
const SALT_BYTES = 16;
const HEADER_CHECKSUM_AT = SALT_AT + SALT_BYTES;
const Cipher = { none: 0, aes256Gcm: 1 } as const;
const LAST_FRAME_FLAG = 1;
const CODEC_MAX = Math.max(...Object.values(Codec));

/** What a frame holds, whatever object it is put in. */
export interface EncodedFrame {
  readonly codec: number;
  readonly plainBytes: number;
  readonly payload: Buffer;
}

/** A frame whose checksum or tag held. */
export interface Frame extends EncodedFrame {
  readonly isLast: boolean;
  /** Fills the start of `target` with the frame's plain bytes and returns that part. */
  decodeInto(target: Buffer, codec: FrameCodec): Buffer;
}

/**
 * The wrapping of one stored object: a header, then frames. Every checksum and tag depends on the object's name and the
 * frame's offset, so that bytes which are sound but in the wrong place are noticed too.
 */
export class Envelope {
  readonly name: string;
  readonly #salt: Buffer;
  readonly #nameSeed: bigint;
  readonly #cipher: ObjectCipher | null;

  private constructor(name: string, key: MasterKey | null, salt: Buffer) {
    this.name = name;
    this.#salt = salt;
    this.#nameSeed = hash128(Buffer.from(name)).readBigUInt64BE(0);
    this.#cipher = key ? new ObjectCipher(key, salt, name) : null;
  }

  /** For writing an object that is read from its start. */
  static create(name: string, key: MasterKey | null): Envelope {
    return new Envelope(name, key, randomBytes(SALT_BYTES));
  }

  /** A pack's random id is its salt, so that its frames can be read without its header. */
  static ofPack(name: string, key: MasterKey | null): Envelope {
    return new Envelope(name, key, Buffer.from(name.slice(-2 * SALT_BYTES), 'hex'));
  }

  /** For reading the object that begins with `start`. Checks its header. */
  static open(name: string, key: MasterKey | null, start: Buffer): Envelope {
    const envelope = new Envelope(name, key, Buffer.from(start.subarray(SALT_AT, HEADER_CHECKSUM_AT)));
    const startsWith = (header: Buffer): boolean => header.equals(start.subarray(0, OBJECT_HEADER_BYTES));
    if (startsWith(envelope.header())) return envelope;
    if (!key && startsWith(envelope.#headerFor(Cipher.aes256Gcm))) {
      throw new BackupError('KEY_REQUIRED', `the stored object ${name} is encrypted, and no key was given`, {
        hint: 'pass --key-file, or set DIRECT_BACKUP_PASSPHRASE',
      });
    }
    envelope.refuseNewer(start);
    throw new DamageError(name, 'its header is wrong');
  }

  /** The bytes that `writeFrame` needs. */
  static maxEncodedBytes(plainBytes: number): number {
    return FrameCodec.maxEncodedBytes(plainBytes) + FRAME_OVERHEAD_BYTES;
  }

  /** The stored length that the frame at the start of `stored` claims, unchecked. */
  static claimedBytes(stored: Buffer): number {
    return FRAME_OVERHEAD_BYTES + (stored.length < FRAME_HEADER_BYTES ? 0 : stored.readUInt32LE(0));
  }

  header(): Buffer {
    return this.#headerFor(this.#cipher ? Cipher.aes256Gcm : Cipher.none);
  }

  /** Throws if the object begins with the sound header of a later release. Every format keeps the header's checksum. */
  refuseNewer(start: Buffer): void {
    const fields = start.subarray(0, HEADER_CHECKSUM_AT);
    if (!fields.subarray(0, MAGIC.length).equals(MAGIC)) return;
    if (!this.#withChecksum(fields).equals(start.subarray(0, OBJECT_HEADER_BYTES))) return;
    const [format, cipher] = [fields.readUInt8(4), fields.readUInt8(5)];
    if (format > FORMAT_VERSION) throw this.#newer(`format ${format}`);
    if (cipher > Cipher.aes256Gcm) throw this.#newer(`cipher ${cipher}`);
  }

  /** Encodes `plain` as a frame at `offset` of `object`, and returns the frame's stored length. */
  writeFrame(object: Buffer, offset: number, plain: Buffer, codec: FrameCodec, isLast = false): number {
    const encoded = codec.encode(plain, object.subarray(offset + FRAME_HEADER_BYTES));
    return this.#close(object, offset, encoded.bytes, { codec: encoded.codec, plainBytes: plain.length }, isLast);
  }

  /** The same for a frame that is encoded already. It may lie at this very place, in another envelope. */
  copyFrame(object: Buffer, offset: number, frame: EncodedFrame, isLast = false): number {
    return this.#close(object, offset, copyBytes(frame.payload, object, offset + FRAME_HEADER_BYTES), frame, isLast);
  }

  /** Checks `stored`, which is exactly the frame found at `offset` of the object, and leaves it as it is. */
  openFrame(stored: Buffer, offset: number): Frame {
    const damaged = (why: string, cause?: unknown): DamageError =>
      new DamageError(this.name, `the frame at byte ${offset} ${why}`, cause);
    if (Envelope.claimedBytes(stored) !== stored.length) throw damaged('has the wrong length');
    const payload = this.#payloadOf(stored, offset);
    if (!payload) throw damaged(this.#cipher ? 'fails its authentication' : 'fails its checksum');
    const plainBytes = stored.readUInt32LE(4);
    const codec = stored.readUInt8(8);
    if (codec > CODEC_MAX) throw this.#newer(`codec ${codec}`);
    if (plainBytes > FRAME_BYTES_MAX) throw damaged('is too large');
    return {
      codec,
      plainBytes,
      payload,
      isLast: (stored.readUInt8(9) & LAST_FRAME_FLAG) !== 0,
      decodeInto(target, frameCodec) {
        const plain = target.subarray(0, plainBytes);
        try {
          frameCodec.decode(codec, payload, plain);
        } catch (error) {
          throw damaged(`cannot be decoded (${messageOf(error)})`, error);
        }
        return plain;
      },
    };
  }

  #close(
    object: Buffer,
    offset: number,
    payloadBytes: number,
    { codec, plainBytes }: Omit<EncodedFrame, 'payload'>,
    isLast: boolean,
  ): number {
    const body = object.subarray(offset, offset + FRAME_HEADER_BYTES + payloadBytes);
    body.writeUInt32LE(payloadBytes, 0);
    body.writeUInt32LE(plainBytes, 4);
    body.writeUInt32LE(codec | ((isLast ? LAST_FRAME_FLAG : 0) << 8), 8);
    const trailer =
      this.#cipher?.seal(body.subarray(0, FRAME_HEADER_BYTES), body.subarray(FRAME_HEADER_BYTES), offset) ??
      this.#checksum(body, offset);
    return body.length + trailer.copy(object, offset + body.length);
  }

  #payloadOf(stored: Buffer, offset: number): Buffer | null {
    const payload = stored.subarray(FRAME_HEADER_BYTES, -HASH_BYTES);
    const trailer = stored.subarray(-HASH_BYTES);
    if (this.#cipher) return this.#cipher.open(stored.subarray(0, FRAME_HEADER_BYTES), payload, trailer, offset);
    return this.#checksum(stored.subarray(0, -HASH_BYTES), offset).equals(trailer) ? payload : null;
  }

  #headerFor(cipher: number): Buffer {
    return this.#withChecksum(Buffer.concat([MAGIC, Buffer.of(FORMAT_VERSION, cipher, 0, 0), this.#salt]));
  }

  #withChecksum(fields: Buffer): Buffer {
    return Buffer.concat([fields, this.#checksum(fields, 0)], OBJECT_HEADER_BYTES);
  }

  #newer(feature: string): BackupError {
    return newerFormat(`the stored object ${this.name}`, feature);
  }

  #checksum(bytes: Buffer, offset: number): Buffer {
    return hash128(bytes, this.#nameSeed ^ BigInt(offset));
  }
}
