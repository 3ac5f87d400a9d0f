import { formatLsn } from './lsn.js';
import {
  decodeRecord,
  isDecodedType,
  RECORD_HEADER,
  RECORD_PREFIX_BYTES,
  type ReadRecord,
  recordType,
  type WalEvent,
} from './wal-record.js';
import type { RecordPart, SegmentRecords } from './wal-record-walk.js';

/** What a segment holds of a record that began before it. */
export interface RecordHead {
  /** Where the segment begins. */
  segmentLsn: string;
  /** Where it ends. */
  nextSegmentLsn: string;
  /** How much of the record it holds. */
  bytes: number;
  /** How much more is in later segments. */
  missingBytes: number;
  /** The first of those `bytes`, in base64. */
  prefix: string;
}

/** The beginning of a record that may matter, and that ends in a later segment. */
export interface RecordTail {
  /** Where the record begins. */
  lsn: string;
  /** Where the segment that continues it begins. */
  nextSegmentLsn: string;
  /** The major version of PostgreSQL that wrote it. */
  version: number;
  /** How much of the record comes before that segment. */
  bytes: number;
  /** How much of it is left. */
  missingBytes: number;
  /** The first of those `bytes`, in base64. */
  prefix: string;
  /** The offset and value of each later byte that leads to the xid of a prepared transaction. */
  laterBytes: [number, number][];
}

/** One byte of a record, or NaN. */
type ByteAt = (offset: number) => number;

export function headOf(
  records: SegmentRecords,
  part: RecordPart,
  span: { startLsn: bigint; endLsn: bigint },
): RecordHead {
  const { bytes, missingBytes } = part;
  const lsns = { segmentLsn: formatLsn(span.startLsn), nextSegmentLsn: formatLsn(span.endLsn) };
  return { ...lsns, bytes, missingBytes, prefix: prefixOf(bytesOf(records, part)) };
}

/** Null when enough of the record is here to tell that it does not matter. */
export function tailOf(
  records: SegmentRecords,
  part: RecordPart,
  { startLsn, endLsn, version }: { startLsn: bigint; endLsn: bigint; version: number },
): RecordTail | null {
  const { at, bytes, missingBytes } = part;
  const byteAt = bytesOf(records, part);
  const manager = byteAt(RECORD_HEADER.managerAt);
  if (!Number.isNaN(manager) && !isDecodedType(recordType(manager, byteAt(RECORD_HEADER.infoAt)))) return null;
  const lsns = { lsn: formatLsn(startLsn + BigInt(at)), nextSegmentLsn: formatLsn(endLsn) };
  return { ...lsns, version, bytes, missingBytes, ...keepBytes(byteAt, version) };
}

/**
 * Continues `tail` with `head`. That gives its event, or a longer tail if the record runs through the whole segment,
 * or neither if they are not parts of one record.
 */
export function joinRecord(tail: RecordTail, head: RecordHead): { event?: WalEvent | null; tail?: RecordTail } {
  if (tail.nextSegmentLsn !== head.segmentLsn || tail.missingBytes !== head.bytes + head.missingBytes) return {};
  const tailByteAt = bytesOfPrefix(tail.prefix);
  const headByteAt = bytesOfPrefix(head.prefix);
  const laterBytes = new Map(tail.laterBytes);
  const byteAt: ByteAt = (offset) =>
    offset < tail.bytes ? (laterBytes.get(offset) ?? tailByteAt(offset)) : headByteAt(offset - tail.bytes);
  const { nextSegmentLsn, missingBytes } = head;
  if (missingBytes === 0) return { event: decodeRecord(readerOf(byteAt), tail.version) };
  const bytes = tail.bytes + head.bytes;
  return { tail: { ...tail, nextSegmentLsn, bytes, missingBytes, ...keepBytes(byteAt, tail.version) } };
}

function bytesOf(records: SegmentRecords, { at, bytes }: RecordPart): ByteAt {
  return (offset) => (offset < bytes ? records.read(at, offset, 1) : Number.NaN);
}

/** A commit record has no limit on its size, so what is kept beyond its prefix is only what decoding asks for. */
function keepBytes(byteAt: ByteAt, version: number): Pick<RecordTail, 'prefix' | 'laterBytes'> {
  const laterBytes: [number, number][] = [];
  const tracing: ByteAt = (offset) => {
    const byte = byteAt(offset);
    if (offset >= RECORD_PREFIX_BYTES && !Number.isNaN(byte)) laterBytes.push([offset, byte]);
    return byte;
  };
  decodeRecord(readerOf(tracing), version);
  return { prefix: prefixOf(byteAt), laterBytes };
}

function prefixOf(byteAt: ByteAt): string {
  const bytes = Array.from({ length: RECORD_PREFIX_BYTES }, (_, offset) => byteAt(offset));
  const end = bytes.findIndex(Number.isNaN);
  return Buffer.from(end < 0 ? bytes : bytes.slice(0, end)).toString('base64');
}

function bytesOfPrefix(prefix: string): ByteAt {
  const bytes = Buffer.from(prefix, 'base64');
  return (offset) => bytes[offset] ?? Number.NaN;
}

function readerOf(byteAt: ByteAt): ReadRecord {
  return (at, bytes) =>
    bytes === 1
      ? byteAt(at)
      : byteAt(at) + 2 ** 8 * byteAt(at + 1) + 2 ** 16 * byteAt(at + 2) + 2 ** 24 * byteAt(at + 3);
}
