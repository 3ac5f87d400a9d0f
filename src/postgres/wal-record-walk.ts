import { crc32c } from '../io/crc32c.js';
import { LONG_HEADER, PAGE_HEADER } from './wal-page-header.js';
import { isDecodedType, RECORD_HEADER, recordType, SEGMENT_SWITCH } from './wal-record.js';

const CONTINUES_RECORD = 0x1;
const OVERWRITES_RECORD = 0x8;
const PAGE_SIZES = [1024, 2048, 4096, 8192, 16384, 32768, 65536];

// How following a record from page to page can fail to reach its end.
const BROKEN = -1;
const OVERWRITTEN = -2;
const LEAVES_SEGMENT = -3;

/** A run of a record's bytes, which page headers interrupt. */
export interface RecordPart {
  /** Its offset in the segment. */
  readonly at: number;
  /** How much of it this segment holds. */
  readonly bytes: number;
  /** How much more is in later segments. */
  readonly missingBytes: number;
}

export interface Walk {
  /** The end of a record that began in an earlier segment. */
  head: RecordPart | null;
  /** The offset of the last record that begins and ends here. */
  lastAt: number | null;
  /** The beginning of a record that ends in a later segment. */
  tail: RecordPart | null;
}

/** The records of one WAL segment. Any bytes are accepted: the WAL ends where they stop making sense. */
export class SegmentRecords {
  readonly #segment: Buffer;
  readonly #view: DataView;
  readonly #startLow: number;
  readonly #startHigh: number;
  readonly #pageBytes: number;
  /** The whole pages at hand; none unless the first is the one for `startLsn`. */
  readonly #size: number;
  /** The page that `#follow` last entered. */
  #pageAt = 0;

  constructor(segment: Buffer, startLsn: bigint) {
    this.#segment = segment;
    this.#view = new DataView(segment.buffer, segment.byteOffset, segment.length);
    this.#startLow = Number(startLsn & 0xffffffffn);
    this.#startHigh = Number(startLsn >> 32n);
    this.#pageBytes = segment.length < LONG_HEADER.bytes ? 0 : this.#word(LONG_HEADER.pageBytesAt);
    const isValid = PAGE_SIZES.includes(this.#pageBytes) && this.#pointsTo(PAGE_HEADER.addressAt, 0);
    this.#size = isValid ? segment.length - (segment.length % this.#pageBytes) : 0;
  }

  /** Calls `visit` for each record of a decoded type that begins and ends here, and begins before `beforeAt`. */
  walk(beforeAt: number, visit: (at: number, bytes: number) => void): Walk {
    const walk: Walk = { head: null, lastAt: null, tail: null };
    if (this.#size === 0) return walk;
    const view = this.#view;
    const pageMask = this.#pageBytes - 1;
    // Each record is vouched for by the link from the next one, so it is visited late, and only the last needs its CRC.
    let lastAt = -1;
    let lastBytes = 0;
    let lastType = -1;
    let earlierAt = -1;

    let at = this.#skipHead(walk);
    while (at > 0 && at < this.#size && lastType !== SEGMENT_SWITCH) {
      if ((at & pageMask) === 0) {
        if (!this.#isPage(at) || this.#flags(at) & CONTINUES_RECORD) break;
        at += PAGE_HEADER.bytes;
      }
      const bytes = view.getUint32(at, true);
      if (at >= beforeAt || bytes < RECORD_HEADER.bytes) break;
      const room = pageMask + 1 - (at & pageMask);
      const end = bytes <= room ? at + bytes : this.#follow(at, bytes);
      if (end === OVERWRITTEN) {
        at = this.#pageAt;
        continue;
      }
      if (end === LEAVES_SEGMENT) walk.tail = this.#part(at, bytes);
      if (end < 0) break;

      // Records are aligned to 8 bytes, so a page boundary can only fall between the header's fields.
      const previousAt = at + RECORD_HEADER.previousAt + (room > RECORD_HEADER.previousAt ? 0 : PAGE_HEADER.bytes);
      const infoAt = at + RECORD_HEADER.infoAt + (room > RECORD_HEADER.infoAt ? 0 : PAGE_HEADER.bytes);
      if (lastAt >= 0 && !this.#pointsTo(previousAt, lastAt)) break;
      if (lastAt >= 0 && isDecodedType(lastType)) visit(lastAt, lastBytes);
      earlierAt = lastAt;
      lastAt = at;
      lastBytes = bytes;
      lastType = recordType(view.getUint8(infoAt + 1), view.getUint8(infoAt));
      at = (end + 7) & ~7;
    }

    if (lastAt < 0) return walk;
    if (!this.#hasValidCrc(lastAt, lastBytes)) return { ...walk, lastAt: earlierAt < 0 ? null : earlierAt, tail: null };
    if (isDecodedType(lastType)) visit(lastAt, lastBytes);
    return { ...walk, lastAt };
  }

  /** The little-endian number `offset` bytes into the record or part at `at`, which must hold it. */
  read(at: number, offset: number, bytes: 1 | 4): number {
    if (offset + bytes <= this.#room(at))
      return bytes === 1 ? this.#view.getUint8(at + offset) : this.#word(at + offset);
    let value = 0;
    for (let byte = bytes - 1; byte >= 0; byte--)
      value = value * 256 + this.#view.getUint8(this.#locate(at, offset + byte));
    return value;
  }

  /** The first `bytes` of the record or part at `at`, without the page headers. */
  copy(at: number, bytes: number): Buffer {
    const copy = Buffer.allocUnsafe(bytes);
    for (let done = 0; done < bytes; ) {
      const from = this.#locate(at, done);
      done += this.#segment.copy(copy, done, from, from + this.#room(from));
    }
    return copy;
  }

  /** Returns the offset of the first record that begins here, or a negative number. */
  #skipHead(walk: Walk): number {
    if (!(this.#flags(0) & CONTINUES_RECORD)) return LONG_HEADER.bytes;
    const bytes = this.#word(PAGE_HEADER.remainingAt);
    const end = this.#follow(LONG_HEADER.bytes, bytes);
    if (end === OVERWRITTEN) return this.#pageAt;
    if (end !== BROKEN) walk.head = this.#part(LONG_HEADER.bytes, bytes);
    return end < 0 ? end : (end + 7) & ~7;
  }

  /** The offset just past `bytes` of record that begin at `at`, if every page on the way continues it. */
  #follow(at: number, bytes: number): number {
    let from = at;
    let left = bytes;
    for (let room = this.#room(from); left > room; room = this.#pageBytes - PAGE_HEADER.bytes) {
      left -= room;
      const pageAt = from + room;
      if (pageAt === this.#size) return pageAt === this.#word(LONG_HEADER.segmentBytesAt) ? LEAVES_SEGMENT : BROKEN;
      if (!this.#isPage(pageAt)) return BROKEN;
      this.#pageAt = pageAt;
      // After a crash in the middle of a record, PostgreSQL goes on at the first page that it had not written.
      if (this.#flags(pageAt) & OVERWRITES_RECORD) return OVERWRITTEN;
      if (!(this.#flags(pageAt) & CONTINUES_RECORD) || this.#word(pageAt + PAGE_HEADER.remainingAt) !== left)
        return BROKEN;
      from = pageAt + PAGE_HEADER.bytes;
    }
    return from + left;
  }

  #part(at: number, totalBytes: number): RecordPart {
    const laterPages = Math.floor((this.#size - at - 1) / this.#pageBytes);
    const bytes = Math.min(totalBytes, this.#size - at - laterPages * PAGE_HEADER.bytes);
    return { at, bytes, missingBytes: totalBytes - bytes };
  }

  #hasValidCrc(at: number, bytes: number): boolean {
    const record = this.copy(at, bytes);
    const bodyCrc = crc32c(record.subarray(RECORD_HEADER.bytes));
    return crc32c(record.subarray(0, RECORD_HEADER.crcAt), bodyCrc) === record.readUInt32LE(RECORD_HEADER.crcAt);
  }

  #locate(at: number, offset: number): number {
    const beyond = offset - this.#room(at);
    const headers = beyond < 0 ? 0 : 1 + Math.floor(beyond / (this.#pageBytes - PAGE_HEADER.bytes));
    return at + offset + headers * PAGE_HEADER.bytes;
  }

  #room(at: number): number {
    return this.#pageBytes - (at & (this.#pageBytes - 1));
  }

  /** A page of a recycled file that has not been written again still has the address of its earlier life. */
  #isPage(at: number): boolean {
    return this.#view.getUint16(at) === this.#view.getUint16(0) && this.#pointsTo(at + PAGE_HEADER.addressAt, at);
  }

  /** Whether the LSN at `lsnAt` is that of `targetAt`. A segment never spans a change of the high word. */
  #pointsTo(lsnAt: number, targetAt: number): boolean {
    return this.#word(lsnAt) === this.#startLow + targetAt && this.#word(lsnAt + 4) === this.#startHigh;
  }

  #flags(pageAt: number): number {
    return this.#view.getUint16(pageAt + PAGE_HEADER.flagsAt, true);
  }

  #word(at: number): number {
    return this.#view.getUint32(at, true);
  }
}
