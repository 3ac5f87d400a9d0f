import { basename } from 'node:path';
import * as v from 'valibot';
import type { MasterKey } from '../codec/cipher.js';
import { FRAME_BYTES_MAX, FrameCodec } from '../codec/frame-codec.js';
import { hash128 } from '../codec/hash.js';
import type { DataDirectory } from '../postgres/data-directory.js';
import type { SegmentDigest as Digest } from '../postgres/wal/digest.js';
import { DamageError } from '../repository/format/damage.js';
import { Count, Lsn, parseStored } from '../repository/format/json.js';
import { walObjectName } from '../repository/format/layout.js';
import { encodeObject, framesOf, maxObjectBytes } from '../repository/format/whole-object.js';
import { OTHER_FILE_BYTES_MAX, readWalFile, SEGMENT_OR_PARTIAL, type WalFile } from './file.js';

const TimeUs = v.pipe(v.number(), v.safeInteger());
const RecordPart = { nextSegmentLsn: Lsn, bytes: Count, missingBytes: Count, prefix: v.string() };

export const SegmentDigest: v.GenericSchema<unknown, Digest> = v.object({
  lastRecordLsn: v.nullable(Lsn),
  lastCommitUs: v.nullable(TimeUs),
  firstCommitUs: v.optional(TimeUs),
  lastActivityUs: v.nullable(TimeUs),
  xids: v.nullable(v.object({ min: Count, max: Count })),
  restorePoints: v.array(v.object({ name: v.string(), lsn: Lsn, timeUs: TimeUs })),
  newTablespaces: v.array(v.object({ oid: Count, location: v.string(), lsn: Lsn })),
  isTruncated: v.boolean(),
  minimalLsn: v.nullable(Lsn),
  limits: v.optional(v.record(v.string(), Count)),
  seam: v.optional(
    v.object({
      end: v.picklist(['whole', 'unfinished', 'torn']),
      continuesBytes: Count,
      abandons: v.boolean(),
      previousLsn: v.nullable(Lsn),
      previousMark: v.nullable(v.string()),
      lastBeginLsn: v.nullable(Lsn),
      missingBytes: Count,
      mark: v.nullable(v.string()),
    }),
  ),
  head: v.optional(v.object({ ...RecordPart, segmentLsn: Lsn })),
  tail: v.optional(v.object({ ...RecordPart, lsn: Lsn, version: Count, laterBytes: v.array(v.tuple([Count, Count])) })),
});

/** PostgreSQL's largest segment. */
const CONTENT_BYTES_MAX = 2 ** 30;
export const WAL_OBJECT_BYTES_MAX = maxWalObjectBytes(CONTENT_BYTES_MAX);

const WalInfo = v.object({
  bytes: v.pipe(Count, v.maxValue(CONTENT_BYTES_MAX)),
  hash: v.string(),
  archivedAt: v.string(),
  /** The digest of a segment, of partial ones too. */
  summary: v.nullable(SegmentDigest),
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

interface WalEncoding {
  readonly source: string;
  readonly version: number;
  readonly codec: FrameCodec;
  /** Buffers to reuse: see `readWalFile` and `encodeWalObject`. */
  readonly buffer?: Buffer;
  readonly target?: Buffer;
}

/** Reads, checks and compresses one of a cluster's WAL files. */
export async function encodeWalFile(
  cluster: DataDirectory,
  path: string,
  { source, version, codec, buffer, target }: WalEncoding,
): Promise<{ file: WalFile; encoded: EncodedWal }> {
  const file = await readWalFile(cluster, path, buffer);
  return { file, encoded: encodeWalObject(walObjectName(source, version, file.name), file, codec, target) };
}

/** `target`, if given, must have `maxWalObjectBytes` the content. */
export function encodeWalObject(object: string, file: WalFile, codec: FrameCodec, target?: Buffer): EncodedWal {
  const { name, content, summary } = file;
  const hash = hash128(content).toString('hex');
  const info: WalInfo = { bytes: content.length, hash, archivedAt: new Date().toISOString(), summary };
  let text = Buffer.from(JSON.stringify(info));
  // A digest that could not be read back would take the segment with it, and recovery needs only the segment.
  if (text.length > FRAME_BYTES_MAX || !v.is(WalInfo, JSON.parse(text.toString()))) {
    text = Buffer.from(JSON.stringify({ ...info, summary: null }));
  }
  return { name, hash, data: encodeObject(object, null, [text, content], codec, target) };
}

export function maxWalObjectBytes(contentBytes: number): number {
  return maxObjectBytes([FRAME_BYTES_MAX, contentBytes]);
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
