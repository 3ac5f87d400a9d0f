import { basename } from 'node:path';
import * as v from 'valibot';
import type { MasterKey } from '../codec/cipher.js';
import { FRAME_BYTES_MAX, FrameCodec } from '../codec/frame-codec.js';
import { hash128 } from '../codec/hash.js';
import { DamageError } from '../repository/damage.js';
import { Count } from '../repository/fields.js';
import { parseStored } from '../repository/parse-stored.js';
import { encodeObject, framesOf, objectRoomFor } from '../repository/whole-object.js';
import { OTHER_FILE_BYTES_MAX, SEGMENT_OR_PARTIAL, type WalFile } from './wal-file.js';
import { WalSummary } from './wal-summary-schema.js';

/** PostgreSQL's largest segment. */
const CONTENT_BYTES_MAX = 2 ** 30;
export const WAL_OBJECT_BYTES_MAX = walObjectRoomFor(CONTENT_BYTES_MAX);

const WalInfo = v.object({
  bytes: v.pipe(Count, v.maxValue(CONTENT_BYTES_MAX)),
  hash: v.string(),
  archivedAt: v.string(),
  /** For segments, partial ones too. */
  summary: v.nullable(WalSummary),
});
/** The first frame of an archived file. */
export type WalInfo = v.InferOutput<typeof WalInfo>;

/** A file that is ready to be stored in a plain repository, or to be sealed for an encrypted one. */
export interface EncodedWal {
  readonly name: string;
  /** Of the plain bytes. */
  readonly hash: string;
  readonly data: Buffer;
}

/** `target`, if given, must have `walObjectRoomFor` the content. */
export function encodeWalObject(object: string, file: WalFile, codec: FrameCodec, target?: Buffer): EncodedWal {
  const { name, content, summary } = file;
  const hash = hash128(content).toString('hex');
  const info: WalInfo = { bytes: content.length, hash, archivedAt: new Date().toISOString(), summary };
  let text = Buffer.from(JSON.stringify(info));
  // A summary that could not be read back would take the segment with it, and recovery needs only the segment.
  if (text.length > FRAME_BYTES_MAX || !v.is(WalInfo, JSON.parse(text.toString()))) {
    text = Buffer.from(JSON.stringify({ ...info, summary: null }));
  }
  return { name, hash, data: encodeObject(object, null, [text, content], codec, target) };
}

export function walObjectRoomFor(contentBytes: number): number {
  return objectRoomFor([FRAME_BYTES_MAX, contentBytes]);
}

/** `start` holds at least the header and the first frame. */
export function decodeWalInfo(object: string, key: MasterKey | null, start: Buffer): WalInfo {
  const [frame] = framesOf(object, key, start);
  const text = frame?.decodeInto(Buffer.allocUnsafe(frame.plainBytes), new FrameCodec());
  const info = parseStored(object, WalInfo, text?.toString() ?? '');
  if (info.bytes <= OTHER_FILE_BYTES_MAX || SEGMENT_OR_PARTIAL.test(basename(object))) return info;
  throw new DamageError(object, `it claims ${info.bytes} bytes, and is no segment`);
}

export function decodeWalObject(
  object: string,
  key: MasterKey | null,
  data: Buffer,
  codec: FrameCodec,
  target?: Buffer,
): { info: WalInfo; content: Buffer } {
  const info = decodeWalInfo(object, key, data);
  const [, ...frames] = framesOf(object, key, data);
  if (frames.reduce((bytes, frame) => bytes + frame.plainBytes, 0) !== info.bytes) {
    throw new DamageError(object, `it does not hold the ${info.bytes} bytes that it should`);
  }
  const content =
    target && target.length >= info.bytes ? target.subarray(0, info.bytes) : Buffer.allocUnsafeSlow(info.bytes);
  let offset = 0;
  for (const frame of frames) offset += frame.decodeInto(content.subarray(offset), codec).length;
  if (hash128(content).toString('hex') !== info.hash) throw new DamageError(object, 'its content fails its hash');
  return { info, content };
}
