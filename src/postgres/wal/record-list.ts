import { LONG_HEADER } from './page-header.js';
import {
  decodeRecord,
  isDecodedType,
  RECORD_HEADER,
  type ReadRecord,
  recordCrc,
  recordType,
  SEGMENT_SWITCH,
  type WalEvent,
} from './record.js';
import { type RecordPart, SegmentRecords, type Walk } from './record-walk.js';

/** A segment whose records have been found. */
export interface WalkedSegment {
  readonly startLsn: bigint;
  readonly content: Buffer;
  readonly records: SegmentRecords;
  readonly walk: Walk;
}

type Part = Pick<RecordPart, 'at' | 'bytes'> & { readonly segment: WalkedSegment };

export function walkSegment(content: Buffer, startLsn: bigint): WalkedSegment {
  const records = new SegmentRecords(content, startLsn);
  return { startLsn, content, records, walk: records.walk() };
}

/** One sound record, in however many segments it lies. */
export class WalRecord {
  readonly #parts: readonly Part[];
  readonly #first: Part;

  constructor(first: Part, ...later: Part[]) {
    this.#first = first;
    this.#parts = [first, ...later];
  }

  get lsn(): bigint {
    return this.#first.segment.startLsn + BigInt(this.#first.at);
  }

  /** Where the next can begin, as PostgreSQL reports the end of a replay. */
  get endLsn(): bigint {
    const { segment, at, bytes } = this.#parts.at(-1) as Part;
    const end =
      this.type === SEGMENT_SWITCH ? segment.content.length : (segment.records.locate(at, bytes - 1) + 8) & ~7;
    return segment.startLsn + BigInt(end);
  }

  get previousLsn(): bigint {
    return (BigInt(this.read(RECORD_HEADER.previousAt + 4, 4)) << 32n) | BigInt(this.read(RECORD_HEADER.previousAt, 4));
  }

  get type(): number {
    return recordType(this.read(RECORD_HEADER.managerAt, 1), this.read(RECORD_HEADER.infoAt, 1));
  }

  get xid(): number {
    return this.read(RECORD_HEADER.xidAt, 4);
  }

  readonly read: ReadRecord = (offset, bytes) => {
    const { segment, at, bytes: here } = this.#first;
    if (offset + bytes <= here) return segment.records.read(at, offset, bytes);
    if (bytes === 4) return [3, 2, 1, 0].reduce((value, byte) => value * 256 + this.read(offset + byte, 1), 0);
    const place = this.#place(offset);
    return place ? (place.segment.content[place.at] as number) : Number.NaN;
  };

  event(version: number): WalEvent | null {
    return isDecodedType(this.type) ? decodeRecord(this.read, version) : null;
  }

  /** A copy of it, without the page headers. */
  bytes(): Buffer {
    return Buffer.concat(this.#parts.map(({ segment, at, bytes }) => segment.records.copy(at, bytes)));
  }

  /** The position of one of its bytes. */
  lsnOf(offset: number): bigint {
    const { segment, at } = this.#place(offset) as Omit<Part, 'bytes'>;
    return segment.startLsn + BigInt(at);
  }

  #place(offset: number): Omit<Part, 'bytes'> | null {
    let left = offset;
    for (const { segment, at, bytes } of this.#parts) {
      if (left < bytes) return { segment, at: segment.records.locate(at, left) };
      left -= bytes;
    }
    return null;
  }
}

/** The records that end in one segment. Each is made when it is asked for, since there can be millions. */
export class WalRecordList {
  readonly length: number;
  readonly #segment: WalkedSegment;
  readonly #straddling: readonly WalRecord[];

  /** `earlier` gives the segment that lies so many before, or null. */
  static async of(
    segment: WalkedSegment,
    earlier: (distance: number) => Promise<WalkedSegment | null>,
  ): Promise<WalRecordList> {
    const { head } = segment.walk;
    const later: Part[] = head?.missingBytes === 0 ? [{ segment, ...head }] : [];
    while (later.length > 0) {
      const before = await earlier(later.length);
      const part = before?.walk.tail ?? before?.walk.head;
      if (!before || part?.missingBytes !== later.reduce((sum, { bytes }) => sum + bytes, 0)) break;
      if (part === before.walk.tail) {
        const record = new WalRecord({ segment: before, ...part }, ...later);
        const isSound = recordCrc(record.bytes()) === record.read(RECORD_HEADER.crcAt, 4);
        return new WalRecordList(segment, isSound ? [record] : []);
      }
      later.unshift({ segment: before, at: LONG_HEADER.bytes, bytes: part.bytes });
    }
    return new WalRecordList(segment, []);
  }

  private constructor(segment: WalkedSegment, straddling: readonly WalRecord[]) {
    this.#segment = segment;
    this.#straddling = straddling;
    this.length = straddling.length + segment.walk.starts.length;
  }

  *forwards(): Generator<WalRecord> {
    for (let index = 0; index < this.length; index++) yield this.#at(index);
  }

  *backwards(): Generator<WalRecord> {
    for (let index = this.length - 1; index >= 0; index--) yield this.#at(index);
  }

  /** The first for which `isAtOrPast` holds, if it then holds for all that follow. */
  first(isAtOrPast: (record: WalRecord) => boolean): WalRecord | null {
    let [low, high] = [0, this.length];
    while (low < high) {
      const middle = (low + high) >>> 1;
      if (isAtOrPast(this.#at(middle))) high = middle;
      else low = middle + 1;
    }
    return low < this.length ? this.#at(low) : null;
  }

  #at(index: number): WalRecord {
    const segment = this.#segment;
    const at = segment.walk.starts[index - this.#straddling.length] as number;
    return this.#straddling[index] ?? new WalRecord({ segment, at, bytes: segment.records.read(at, 0, 4) });
  }
}
