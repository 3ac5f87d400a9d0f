// A piece is a range of a segment that the server had not finished. docs/internals/format.md is the specification.
import { createHash } from 'node:crypto';
import * as v from 'valibot';
import type { MasterKey } from '../../codec/cipher.js';
import { FRAME_BYTES_MAX, type FrameCodec } from '../../codec/frame-codec.js';
import { isSegmentSize } from '../../postgres/wal/lsn.js';
import { DamageError } from '../../repository/format/damage.js';
import { Count, parseStored, Time } from '../../repository/format/json.js';
import { decodeObject, encodeObject } from '../../repository/format/whole-object.js';

const NAME = /^([0-9A-F]{24})\/(\d{1,10})-(\d{1,10})\.([0-9a-f]{8})\.(\d{1,10}|off)$/;

/** All that a piece's name says. */
export interface PiecePlace {
  readonly segment: string;
  /** Offsets in the segment. They are equal in a piece that only shows the service to be at work. */
  readonly start: number;
  readonly end: number;
  /** Names one reception of the segment from its first byte. Only the pieces of one run are joined. */
  readonly run: string;
  /** The service's interval, which is 0 for a synchronous one. Null in the piece that says that it has been retired. */
  readonly intervalMs: number | null;
}

const PieceInfo = v.object({
  segmentBytes: v.pipe(Count, v.check(isSegmentSize)),
  /** The SHA-256 of the segment up to the piece's end. */
  hash: v.string(),
  /** As in a segment's seam. Null until the segment shows which bytes make it. */
  previousMark: v.nullable(v.string()),
  /** By the clock of the database's host. */
  storedAt: Time,
});

export interface PieceContent {
  readonly info: v.InferOutput<typeof PieceInfo>;
  readonly wal: Buffer;
}

/** Of a piece from 0 to 0. */
export function emptyContent({
  segmentBytes,
  storedAt,
}: Pick<PieceContent['info'], 'segmentBytes' | 'storedAt'>): PieceContent {
  const hash = createHash('sha256').digest('hex');
  return { info: { segmentBytes, hash, previousMark: null, storedAt }, wal: Buffer.alloc(0) };
}

/** Below `streamPrefix`. */
export function pieceName({ segment, start, end, run, intervalMs }: PiecePlace): string {
  return `${segment}/${start}-${end}.${run}.${intervalMs ?? 'off'}`;
}

export function parsePieceName(name: string): PiecePlace | null {
  const [, segment, start, end, run, interval] = NAME.exec(name) ?? [];
  if (!segment || !run) return null;
  const intervalMs = interval === 'off' ? null : Number(interval);
  const place = { segment, start: Number(start), end: Number(end), run, intervalMs };
  return place.start <= place.end && pieceName(place) === name ? place : null;
}

export function encodePiece(
  object: string,
  key: MasterKey | null,
  { info, wal }: PieceContent,
  codec: FrameCodec,
): Buffer {
  return encodeObject(object, key, [Buffer.from(JSON.stringify(info)), wal], codec);
}

export function decodePiece(
  { object, start, end }: PiecePlace & { readonly object: string },
  key: MasterKey | null,
  data: Buffer,
  codec: FrameCodec,
): PieceContent {
  const [text, ...frames] = decodeObject(object, key, data, codec, FRAME_BYTES_MAX + end - start);
  const info = parseStored(object, PieceInfo, text?.toString() ?? '');
  const wal = Buffer.concat(frames);
  if (wal.length === end - start && end <= info.segmentBytes) return { info, wal };
  throw new DamageError(object, 'it does not hold the WAL that its name says');
}
