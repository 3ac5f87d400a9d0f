import type { MasterKey } from '../../codec/cipher.js';
import { FRAME_BYTES_MAX, type FrameCodec } from '../../codec/frame-codec.js';
import { DamageError } from './damage.js';
import { Envelope, type Frame, OBJECT_HEADER_BYTES, STORED_FRAME_BYTES_MAX } from './envelope.js';

/** Twice what the largest WAL segment takes. An empty frame is 28 bytes as stored, and many times that in memory. */
const FRAMES_MAX = 2048;

/** An object that is read from its start. Each part begins a new frame, and the last frame is flagged. */
export function encodeObject(
  name: string,
  key: MasterKey | null,
  parts: readonly Buffer[],
  codec: FrameCodec,
  target: Buffer = Buffer.allocUnsafe(maxObjectBytes(parts.map((part) => part.length))),
): Buffer {
  const pieces = parts.flatMap((part) =>
    frameSizes(part.length).map((bytes, i) => part.subarray(i * FRAME_BYTES_MAX, i * FRAME_BYTES_MAX + bytes)),
  );
  const envelope = Envelope.create(name, key);
  envelope.header().copy(target);
  let offset = OBJECT_HEADER_BYTES;
  for (const [i, piece] of pieces.entries()) {
    offset += envelope.writeFrame(target, offset, piece, codec, i === pieces.length - 1);
  }
  return target.subarray(0, offset);
}

/** The same object under another key, or under none. It is checked on the way, but not decoded. */
export function resealObject(name: string, object: Buffer, from: MasterKey | null, to: MasterKey | null): Buffer {
  const envelope = Envelope.create(name, to);
  const target = Buffer.allocUnsafe(object.length);
  let offset = envelope.header().copy(target);
  for (const frame of framesOf(name, from, object)) offset += envelope.copyFrame(target, offset, frame, frame.isLast);
  return target;
}

/** The bytes that `encodeObject` needs for parts of these lengths. */
export function maxObjectBytes(partBytes: readonly number[]): number {
  return partBytes
    .flatMap(frameSizes)
    .reduce((sum, bytes) => sum + Envelope.maxEncodedBytes(bytes), OBJECT_HEADER_BYTES);
}

/** The plain bytes of each frame in turn. Only a caller that reads to the end learns that the object is whole. */
export function* decodeObject(
  name: string,
  key: MasterKey | null,
  object: Buffer,
  codec: FrameCodec,
  maxBytes: number,
): Generator<Buffer> {
  let plainBytes = 0;
  for (const frame of framesOf(name, key, object)) {
    plainBytes += frame.plainBytes;
    if (plainBytes > maxBytes) throw new DamageError(name, `it holds more than ${maxBytes} bytes`);
    yield frame.decodeInto(Buffer.allocUnsafe(frame.plainBytes), codec);
  }
}

/** Each frame in turn, checked but not decoded. */
export function* framesOf(name: string, key: MasterKey | null, object: Buffer): Generator<Frame> {
  const envelope = Envelope.open(name, key, object);
  let offset = OBJECT_HEADER_BYTES;
  for (let count = 1, isLast = false; !isLast; count++) {
    if (count > FRAMES_MAX) throw new DamageError(name, `it has more than ${FRAMES_MAX} frames`);
    const stored = object.subarray(offset, offset + Envelope.claimedBytes(object.subarray(offset)));
    const frame = envelope.openFrame(stored, offset);
    yield frame;
    offset += stored.length;
    isLast = frame.isLast;
  }
  if (offset !== object.length) throw new DamageError(name, 'it goes on after its last frame');
}

/** How much of an object to read for its first frame, going by the unchecked `start` of it. */
export function firstFrameEnd(start: Buffer): number {
  const claimedBytes = Envelope.claimedBytes(start.subarray(OBJECT_HEADER_BYTES));
  return OBJECT_HEADER_BYTES + Math.min(claimedBytes, STORED_FRAME_BYTES_MAX);
}

function frameSizes(partBytes: number): number[] {
  const length = Math.max(1, Math.ceil(partBytes / FRAME_BYTES_MAX));
  return Array.from({ length }, (_, i) => Math.min(FRAME_BYTES_MAX, partBytes - i * FRAME_BYTES_MAX));
}
