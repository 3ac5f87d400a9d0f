import { crc32c } from '../../common/crc32c.js';
import { decodePath } from '../../common/paths.js';
import { type Limits, readLimits } from '../config/limits.js';
import { factsOf, type VersionFacts } from '../versions.js';

/** A little-endian number at an offset in one record. NaN where the bytes are past its end, or not at hand. */
export type ReadRecord = (at: number, bytes: 1 | 4) => number;

/** What a record means for planning a recovery. */
export type WalEvent =
  /** A commit or an abort. `xid` is NaN when the part of the record that holds it is not at hand. */
  | { kind: 'transaction-end'; timeUs: number; xid: number }
  | { kind: 'restore-point'; timeUs: number; name: string }
  /** A checkpoint's time is rounded down to the second. */
  | { kind: 'activity' | 'checkpoint'; timeUs: number }
  | { kind: 'tablespace'; oid: number; location: string }
  /** The server was started with other settings. */
  | { kind: 'parameters'; isMinimal: boolean; limits: Limits };

/** XLogRecord, in access/xlogrecord.h. */
export const RECORD_HEADER = { bytes: 24, xidAt: 4, previousAt: 8, infoAt: 16, managerAt: 17, crcAt: 20 } as const;

/** CheckPoint, in catalog/pg_control.h: the fields that have the same place in every version. */
export const CHECKPOINT = { redoAt: 0, timelineAt: 8, previousTimelineAt: 12 } as const;

/** Holds every field that is decoded, except the xid of a large prepared transaction: headers, an OID and a path. */
export const RECORD_PREFIX_BYTES = 1072;

const NAME_BYTES_MAX = 64;
const PATH_BYTES_MAX = 1024;
const POSTGRES_EPOCH_US = Date.UTC(2000, 0, 1) * 1000;

// A record's type is its resource manager (access/rmgrlist.h) in the high byte, and its operation in the low one.
const CHECKPOINT_SHUTDOWN = 0x0000;
const CHECKPOINT_ONLINE = 0x0010;
export const SEGMENT_SWITCH = 0x0040;
const PARAMETER_CHANGE = 0x0060;
const RESTORE_POINT = 0x0070;
const END_OF_RECOVERY = 0x0090;
const COMMIT = 0x0100;
const PREPARE = 0x0110;
const ABORT = 0x0120;
const COMMIT_PREPARED = 0x0130;
const ABORT_PREPARED = 0x0140;
const CREATE_TABLESPACE = 0x0500;
const TRANSACTION_MANAGER = 1;
export const TRANSACTION_HAS_INFO = 0x80;

const DECODED_TYPES = new Uint8Array(0x10000);
for (const type of [
  ...[CHECKPOINT_SHUTDOWN, CHECKPOINT_ONLINE, PARAMETER_CHANGE, RESTORE_POINT, END_OF_RECOVERY],
  ...[COMMIT, PREPARE, ABORT, COMMIT_PREPARED, ABORT_PREPARED, CREATE_TABLESPACE],
]) {
  DECODED_TYPES[type] = 1;
}

// The optional parts of a commit or an abort (access/xact.h).
const HAS_DATABASE = 1 << 0;
const HAS_SUBTRANSACTIONS = 1 << 1;
const HAS_RELATIONS = 1 << 2;
const HAS_INVALIDATIONS = 1 << 3;
const HAS_DROPPED_STATISTICS = 1 << 8;

/** Null for a record that means nothing to the planning, or that makes no sense. */
export function decodeRecord(read: ReadRecord, version: number): WalEvent | null {
  const type = recordType(read(RECORD_HEADER.managerAt, 1), read(RECORD_HEADER.infoAt, 1));
  const event = decodeMainData(read, type, mainDataAt(read), factsOf(version));
  return event && 'timeUs' in event && !Number.isSafeInteger(event.timeUs) ? null : event;
}

/** What a whole record must have at `RECORD_HEADER.crcAt`. */
export function recordCrc(record: Buffer): number {
  return crc32c(record.subarray(0, RECORD_HEADER.crcAt), crc32c(record.subarray(RECORD_HEADER.bytes)));
}

export function recordType(manager: number, info: number): number {
  return (manager << 8) | (info & (manager === TRANSACTION_MANAGER ? 0x70 : 0xf0));
}

export function isDecodedType(type: number): boolean {
  return DECODED_TYPES[type] === 1;
}

function decodeMainData(read: ReadRecord, type: number, at: number, facts: VersionFacts): WalEvent | null {
  switch (type) {
    case COMMIT:
    case ABORT:
      return { kind: 'transaction-end', timeUs: readTimestamp(read, at), xid: read(RECORD_HEADER.xidAt, 4) };
    case COMMIT_PREPARED:
    case ABORT_PREPARED:
      return { kind: 'transaction-end', timeUs: readTimestamp(read, at), xid: readPreparedXid(read, at + 8, facts) };
    case PREPARE:
      return { kind: 'activity', timeUs: readTimestamp(read, at + 16) };
    case END_OF_RECOVERY:
      return { kind: 'activity', timeUs: readTimestamp(read, at) };
    case CHECKPOINT_SHUTDOWN:
    case CHECKPOINT_ONLINE:
      // CheckPoint.time, alone among these, is in seconds since 1970.
      return { kind: 'checkpoint', timeUs: readInt64(read, at + facts.control.checkpoint.timeAt) * 1e6 };
    case RESTORE_POINT: {
      const name = readText(read, at + 8, NAME_BYTES_MAX);
      return name === null ? null : { kind: 'restore-point', timeUs: readTimestamp(read, at), name };
    }
    case PARAMETER_CHANGE: {
      const walLevel = read(at + 20, 4);
      const limits = readLimits((offset) => read(at + offset, 4));
      return Number.isNaN(walLevel) ? null : { kind: 'parameters', isMinimal: walLevel === 0, limits };
    }
    case CREATE_TABLESPACE: {
      // The location of an in-place tablespace is empty.
      const location = readText(read, at + 4, PATH_BYTES_MAX);
      const oid = read(at, 4);
      return location && oid >= 0 ? { kind: 'tablespace', oid, location } : null;
    }
    default:
      return null;
  }
}

/** None of the decoded types refers to blocks, so only an origin and a top-level xid can precede the data's length. */
export function mainDataAt(read: ReadRecord): number {
  let at: number = RECORD_HEADER.bytes;
  if (read(at, 1) === 253) at += 3;
  if (read(at, 1) === 252) at += 5;
  const lengthId = read(at, 1);
  if (lengthId === 255) return at + 2;
  return lengthId === 254 ? at + 5 : Number.NaN;
}

/** What a commit or an abort says beside its time and its xid. */
export interface TransactionEnd {
  readonly isCommit: boolean;
  /** Those that it takes with it, as far as the record is at hand. */
  readonly subtransactions: readonly number[];
  /** It tells other sessions to forget what they know of a catalog. Only a commit does. */
  readonly changesCatalogs: boolean;
  /** Null only if it changes no catalog. */
  readonly database: number | null;
}

export function transactionEndOf(read: ReadRecord): TransactionEnd {
  const info = read(RECORD_HEADER.infoAt, 1);
  const type = recordType(TRANSACTION_MANAGER, info);
  const flagsAt = mainDataAt(read) + 8;
  const flags = info & TRANSACTION_HAS_INFO ? read(flagsAt, 4) : 0;
  const countAt = flagsAt + 4 + (flags & HAS_DATABASE ? 8 : 0);
  const count = flags & HAS_SUBTRANSACTIONS ? read(countAt, 4) : 0;
  const subtransactions: number[] = [];
  for (let i = 1; i <= count; i++) {
    const xid = read(countAt + 4 * i, 4);
    if (Number.isNaN(xid)) break;
    subtransactions.push(xid);
  }
  return {
    isCommit: type === COMMIT || type === COMMIT_PREPARED,
    subtransactions,
    changesCatalogs: (flags & HAS_INVALIDATIONS) !== 0,
    database: flags & HAS_DATABASE ? read(flagsAt + 4, 4) : null,
  };
}

/** Whether a commit or an abort takes this subtransaction with it. */
export function endsSubtransaction(read: ReadRecord, xid: number): boolean {
  return transactionEndOf(read).subtransactions.includes(xid);
}

/** The header's xid is that of the session which finished the transaction. The one that recovery compares comes last. */
function readPreparedXid(read: ReadRecord, flagsAt: number, facts: VersionFacts): number {
  const flags = read(RECORD_HEADER.infoAt, 1) & TRANSACTION_HAS_INFO ? read(flagsAt, 4) : Number.NaN;
  if (Number.isNaN(flags)) return Number.NaN;
  let at = flagsAt + 4;
  if (flags & HAS_DATABASE) at += 8;
  if (flags & HAS_SUBTRANSACTIONS) at += 4 + 4 * read(at, 4);
  if (flags & HAS_RELATIONS) at += 4 + 12 * read(at, 4);
  if (flags & HAS_DROPPED_STATISTICS) at += 4 + facts.droppedStatisticBytes * read(at, 4);
  if (flags & HAS_INVALIDATIONS) at += 4 + 16 * read(at, 4);
  return read(at, 4);
}

function readTimestamp(read: ReadRecord, at: number): number {
  return readInt64(read, at) + POSTGRES_EPOCH_US;
}

function readInt64(read: ReadRecord, at: number): number {
  const high = read(at + 4, 4);
  return read(at, 4) + (high >= 2 ** 31 ? high - 2 ** 32 : high) * 2 ** 32;
}

function readText(read: ReadRecord, at: number, bytesMax: number): string | null {
  const bytes: number[] = [];
  while (bytes.length < bytesMax) {
    const byte = read(at + bytes.length, 1);
    if (byte === 0) return decodePath(Buffer.from(bytes));
    if (Number.isNaN(byte)) break;
    bytes.push(byte);
  }
  return null;
}
