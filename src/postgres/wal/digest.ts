import { highestLimits, type Limits } from '../config/limits.js';
import { formatLsn } from './lsn.js';
import {
  decodeRecord,
  isDecodedType,
  RECORD_HEADER,
  RECORD_PREFIX_BYTES,
  type ReadRecord,
  recordType,
  type WalEvent,
} from './record.js';
import { type RecordPart, SegmentRecords } from './record-walk.js';
import { type Seam, seamOf } from './seam.js';

const RESTORE_POINTS_MAX = 100;
const NEW_TABLESPACES_MAX = 16;
const XID_MAX = 2 ** 32 - 1;

/**
 * What planning a recovery needs to know about one segment, as plain JSON. It covers the records that begin and end in
 * the segment; `joinDigests` adds the one that only ends there. An LSN is where a record begins, and a time is in
 * microseconds since 1970, by the server's clock.
 */
export interface SegmentDigest {
  /** The last record of any kind that begins and ends here. Joining leaves it as it is. */
  lastRecordLsn: string | null;
  /**
   * The greatest time of a commit or an abort, of prepared transactions too. These are the only records at which a
   * time target stops, and their times need not be in order.
   */
  lastCommitUs: number | null;
  /** The least time of those. Absent if there are none, and from a digest that has no `seam`. */
  firstCommitUs?: number;
  /** The greatest time of those, and of prepares, restore points, promotions and checkpoints (in whole seconds). */
  lastActivityUs: number | null;
  /**
   * Every 32-bit xid at which an xid target stops here is in this range, compared as plain numbers; not every xid in
   * the range is such a one. A subtransaction counts only if it aborts by itself.
   */
  xids: { min: number; max: number } | null;
  /** In the order of the WAL. Recovery stops at the first with its target's name. */
  restorePoints: { name: string; lsn: string; timeUs: number }[];
  /** Each CREATE TABLESPACE that replay would link to a directory outside the cluster, in the order of the WAL. */
  newTablespaces: { oid: number; location: string; lsn: string }[];
  /** Only the first 100 restore points or the first 16 tablespaces are listed. Digest with `listsAll` for the rest. */
  isTruncated: boolean;
  /** The first restart with wal_level = minimal, beyond which archive recovery cannot be trusted to go. */
  minimalLsn: string | null;
  /** The highest that a restart here set. Absent if there was none, and from a digest that has no `seam`. */
  limits?: Limits;
  /** A stored digest may lack it. */
  seam?: Seam;
  /** For `joinDigests`; absent unless a record straddles the segment's start. */
  head?: RecordHead;
  /** For `joinDigests`; absent unless a record that may matter straddles the segment's end. */
  tail?: RecordTail;
}

interface SegmentOptions {
  /** The major version of PostgreSQL. */
  version: number;
  /** The position of the segment's first byte. */
  startLsn: bigint;
  /** Lifts the bounds on the lists, for a digest that is not to be stored. */
  listsAll?: boolean;
}

/** Reads as far as the WAL is valid, and never fails. */
export function digestSegment(segment: Buffer, options: SegmentOptions): SegmentDigest {
  const { version, startLsn, listsAll = false } = options;
  const records = new SegmentRecords(segment, startLsn);
  const digest: SegmentDigest = {
    lastRecordLsn: null,
    lastCommitUs: null,
    lastActivityUs: null,
    xids: null,
    restorePoints: [],
    newTablespaces: [],
    isTruncated: false,
    minimalLsn: null,
  };
  const lsnOf = (at: number): string => formatLsn(startLsn + BigInt(at));
  const walk = records.walk();
  let recordAt = 0;
  const read: ReadRecord = (offset, bytes) =>
    offset + bytes <= records.read(recordAt, 0, 4) ? records.read(recordAt, offset, bytes) : Number.NaN;
  for (recordAt of walk.decoded) {
    const event = decodeRecord(read, version);
    if (event) addEvent(digest, event, recordAt, lsnOf, listsAll);
  }

  const span = { version, startLsn, endLsn: startLsn + BigInt(segment.length) };
  const tail = walk.tail && tailOf(records, walk.tail, span);
  const lastAt = walk.starts.at(-1);
  if (lastAt !== undefined) digest.lastRecordLsn = lsnOf(lastAt);
  digest.seam = seamOf(segment, startLsn, records, walk);
  if (walk.head) digest.head = headOf(records, walk.head, span);
  if (tail) digest.tail = tail;
  return digest;
}

/**
 * `digest`, with the record that ends in its segment and began in that of `previous`. Join each segment once, in order,
 * passing the last result as `previous`: a record can run through whole segments. Segments that do not adjoin add nothing.
 */
export function joinDigests(previous: SegmentDigest | null, digest: SegmentDigest): SegmentDigest {
  if (!previous?.tail || !digest.head) return digest;
  const { lsn } = previous.tail;
  const { event, tail } = joinRecord(previous.tail, digest.head);
  if (tail) return { ...digest, tail };
  if (!event) return digest;
  const joined: SegmentDigest = { ...structuredClone(digest), restorePoints: [], newTablespaces: [], minimalLsn: null };
  addEvent(joined, event, 0, () => lsn, true);
  return {
    ...joined,
    restorePoints: [...joined.restorePoints, ...digest.restorePoints],
    newTablespaces: [...joined.newTablespaces, ...digest.newTablespaces],
    minimalLsn: joined.minimalLsn ?? digest.minimalLsn,
  };
}

/** Nearly every event is a commit, whose LSN is not needed and would cost more to format than all the rest. */
function addEvent(
  digest: SegmentDigest,
  event: WalEvent,
  at: number,
  lsnOf: (at: number) => string,
  listsAll: boolean,
): void {
  if ('timeUs' in event) digest.lastActivityUs = Math.max(digest.lastActivityUs ?? event.timeUs, event.timeUs);
  if (event.kind === 'transaction-end') {
    digest.lastCommitUs = Math.max(digest.lastCommitUs ?? event.timeUs, event.timeUs);
    digest.firstCommitUs = Math.min(digest.firstCommitUs ?? event.timeUs, event.timeUs);
    // An xid that lies beyond what the digests keep of a straddling record could be any.
    const isKnown = !Number.isNaN(event.xid);
    digest.xids ??= { min: XID_MAX, max: 0 };
    digest.xids.min = Math.min(digest.xids.min, isKnown ? event.xid : 0);
    digest.xids.max = Math.max(digest.xids.max, isKnown ? event.xid : XID_MAX);
  } else if (event.kind === 'restore-point') {
    if (!listsAll && digest.restorePoints.length === RESTORE_POINTS_MAX) digest.isTruncated = true;
    else digest.restorePoints.push({ name: event.name, lsn: lsnOf(at), timeUs: event.timeUs });
  } else if (event.kind === 'tablespace') {
    if (!listsAll && digest.newTablespaces.length === NEW_TABLESPACES_MAX) digest.isTruncated = true;
    else digest.newTablespaces.push({ oid: event.oid, location: event.location, lsn: lsnOf(at) });
  } else if (event.kind === 'parameters') {
    digest.limits = highestLimits(digest.limits, event.limits);
    if (event.isMinimal) digest.minimalLsn ??= lsnOf(at);
  }
}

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

/** A segment, and the major version of PostgreSQL that wrote it. */
type SegmentSpan = { startLsn: bigint; endLsn: bigint; version: number };

function headOf(records: SegmentRecords, part: RecordPart, span: SegmentSpan): RecordHead {
  const { bytes, missingBytes } = part;
  const lsns = { segmentLsn: formatLsn(span.startLsn), nextSegmentLsn: formatLsn(span.endLsn) };
  return { ...lsns, bytes, missingBytes, prefix: prefixOf(bytesOf(records, part)) };
}

/** Null when enough of the record is here to tell that it does not matter. */
function tailOf(records: SegmentRecords, part: RecordPart, span: SegmentSpan): RecordTail | null {
  const { at, bytes, missingBytes } = part;
  const { startLsn, endLsn, version } = span;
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
function joinRecord(tail: RecordTail, head: RecordHead): { event?: WalEvent | null; tail?: RecordTail } {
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
