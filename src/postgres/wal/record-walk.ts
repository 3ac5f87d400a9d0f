import { addon } from '../../common/addon.js';
import { VERSIONS } from '../versions.js';
import { CONTINUES_RECORD, LONG_HEADER, PAGE_HEADER } from './page-header.js';
import { isDecodedType, RECORD_HEADER, recordType, SEGMENT_SWITCH } from './record.js';

const PAGE_SIZES = [1024, 2048, 4096, 8192, 16384, 32768, 65536];

// How following a record from page to page can fail to reach its end.
const BROKEN = -1;
const OVERWRITTEN = -2;
const LEAVES_SEGMENT = -3;

interface Calls {
  /** A segment can hold 300,000 records, and a call for each would cost ten times their CRCs. */
  countSoundRecords(segment: Uint8Array, pageBytes: number, starts: Uint8Array): number;
}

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
  /** The offset of each record that begins and ends here, as far as they are linked and pass their CRCs. */
  starts: Uint32Array;
  /** Those of them whose type is decoded. */
  decoded: number[];
  /** The beginning of a record that ends in a later segment. */
  tail: RecordPart | null;
  /** A record that began earlier was given up, after a crash. */
  abandons: boolean;
  /** `whole`: at a switch or the last byte. `unfinished`: nothing was written beyond. `torn`: more WAL follows a flaw. */
  end: 'whole' | 'unfinished' | 'torn';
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
  /** That of the version whose magic the first page has. */
  readonly #overwritesFlag: number;
  /** The page that `#follow` last came to. */
  #pageAt = 0;

  constructor(segment: Buffer, startLsn: bigint) {
    this.#segment = segment;
    this.#view = new DataView(segment.buffer, segment.byteOffset, segment.length);
    this.#startLow = Number(startLsn & 0xffffffffn);
    this.#startHigh = Number(startLsn >> 32n);
    this.#pageBytes = segment.length < LONG_HEADER.bytes ? 0 : this.#word(LONG_HEADER.pageBytesAt);
    const isValid = PAGE_SIZES.includes(this.#pageBytes) && this.#pointsTo(PAGE_HEADER.addressAt, 0);
    this.#size = isValid ? segment.length - (segment.length % this.#pageBytes) : 0;
    const magic = isValid && segment.readUInt16LE(0);
    this.#overwritesFlag = [...VERSIONS.values()].find(({ walMagic }) => walMagic === magic)?.overwritesRecordFlag ?? 0;
  }

  walk(): Walk {
    const walk: Walk = {
      head: null,
      starts: new Uint32Array(0),
      decoded: [],
      tail: null,
      abandons: false,
      end: 'unfinished',
    };
    if (this.#size === 0) return walk;
    const pageMask = this.#pageBytes - 1;
    // Pages that are never written to take no memory.
    const linked = new Uint32Array(Math.ceil(this.#size / RECORD_HEADER.bytes));
    let count = 0;
    let lastAt = -1;
    let at = this.#skipHead(walk);
    let isWhole = at === LEAVES_SEGMENT || this.#endsSwitch(walk.head);
    while (at > 0 && at < this.#size && !isWhole) {
      if ((at & pageMask) === 0) {
        if (!this.#isPage(at) || this.#flags(at) & CONTINUES_RECORD) break;
        at += PAGE_HEADER.bytes;
      }
      const bytes = this.#word(at);
      if (bytes < RECORD_HEADER.bytes) break;
      const pageLeft = this.#pageLeft(at);
      const end = bytes <= pageLeft ? at + bytes : this.#follow(at, bytes);
      if (end === OVERWRITTEN) {
        at = this.#pageAt;
        continue;
      }
      if (end === LEAVES_SEGMENT) walk.tail = this.#part(at, bytes);
      if (end < 0) break;

      // Records are aligned to 8 bytes, so a page boundary can only fall between the header's fields.
      const previousAt = at + RECORD_HEADER.previousAt + (pageLeft > RECORD_HEADER.previousAt ? 0 : PAGE_HEADER.bytes);
      if (lastAt >= 0 && !this.#pointsTo(previousAt, lastAt)) break;
      linked[count++] = at;
      lastAt = at;
      const type = this.#typeAt(at);
      if (isDecodedType(type)) walk.decoded.push(at);
      isWhole = type === SEGMENT_SWITCH;
      at = (end + 7) & ~7;
    }

    const all = linked.slice(0, count);
    const sound = addon<Calls>().countSoundRecords(this.#segment, this.#pageBytes, new Uint8Array(all.buffer));
    walk.starts = all.subarray(0, sound);
    if (sound < all.length) {
      walk.decoded = walk.decoded.filter((start) => start < (all[sound] as number));
      const isLast = sound === all.length - 1 && !isWhole && !walk.tail && !this.#goesOnAfter(at);
      return { ...walk, tail: null, end: isLast ? 'unfinished' : 'torn' };
    }
    if (isWhole || walk.tail || at === this.#word(LONG_HEADER.segmentBytesAt)) return { ...walk, end: 'whole' };
    return { ...walk, end: this.#goesOnAfter(at) ? 'torn' : 'unfinished' };
  }

  /** The type of the record that begins and ends here at `at`. */
  #typeAt(at: number): number {
    const infoAt = at + RECORD_HEADER.infoAt + (this.#pageLeft(at) > RECORD_HEADER.infoAt ? 0 : PAGE_HEADER.bytes);
    return recordType(this.#view.getUint8(infoAt + 1), this.#view.getUint8(infoAt));
  }

  /** Where in the segment the byte lies that is `offset` into the record or part at `at`. */
  locate(at: number, offset: number): number {
    const beyond = offset - this.#pageLeft(at);
    const headers = beyond < 0 ? 0 : 1 + Math.floor(beyond / (this.#pageBytes - PAGE_HEADER.bytes));
    return at + offset + headers * PAGE_HEADER.bytes;
  }

  /** The little-endian number `offset` bytes into the record or part at `at`, which must hold it. */
  read(at: number, offset: number, bytes: 1 | 4): number {
    if (offset + bytes <= this.#pageLeft(at))
      return bytes === 1 ? this.#view.getUint8(at + offset) : this.#word(at + offset);
    let value = 0;
    for (let byte = bytes - 1; byte >= 0; byte--)
      value = value * 256 + this.#view.getUint8(this.locate(at, offset + byte));
    return value;
  }

  /** The first `bytes` of the record or part at `at`, without the page headers. */
  copy(at: number, bytes: number): Buffer {
    const copy = Buffer.allocUnsafe(bytes);
    for (let done = 0; done < bytes; ) {
      const from = this.locate(at, done);
      done += this.#segment.copy(copy, done, from, from + this.#pageLeft(from));
    }
    return copy;
  }

  /** Returns the offset of the first record that begins here, or a negative number. */
  #skipHead(walk: Walk): number {
    this.#pageAt = 0;
    walk.abandons = (this.#flags(0) & this.#overwritesFlag) !== 0;
    if (!(this.#flags(0) & CONTINUES_RECORD)) return LONG_HEADER.bytes;
    const bytes = this.#word(PAGE_HEADER.remainingAt);
    const end = this.#follow(LONG_HEADER.bytes, bytes);
    walk.abandons = end === OVERWRITTEN;
    if (walk.abandons) return this.#pageAt;
    if (end !== BROKEN) walk.head = this.#part(LONG_HEADER.bytes, bytes);
    return end < 0 ? end : (end + 7) & ~7;
  }

  /** The offset just past `bytes` of record that begin at `at`, if every page on the way continues it. */
  #follow(at: number, bytes: number): number {
    let from = at;
    let left = bytes;
    for (let pageLeft = this.#pageLeft(from); left > pageLeft; pageLeft = this.#pageBytes - PAGE_HEADER.bytes) {
      left -= pageLeft;
      const pageAt = from + pageLeft;
      if (pageAt === this.#size) return pageAt === this.#word(LONG_HEADER.segmentBytesAt) ? LEAVES_SEGMENT : BROKEN;
      this.#pageAt = pageAt;
      if (!this.#isPage(pageAt)) return BROKEN;
      // After a crash in the middle of a record, PostgreSQL goes on at the first page that it had not written.
      if (this.#flags(pageAt) & this.#overwritesFlag) return OVERWRITTEN;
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

  /** A switch record is a bare header. If the end of a segment cuts it, the next holds nothing else. */
  #endsSwitch(head: RecordPart | null): boolean {
    if (!head || head.bytes % 8 !== 0 || head.bytes === 0 || head.bytes >= RECORD_HEADER.bytes) return false;
    const infoAt = head.at + head.bytes - (RECORD_HEADER.bytes - RECORD_HEADER.infoAt);
    const type = recordType(this.#view.getUint8(infoAt + 1), this.#view.getUint8(infoAt));
    return type === SEGMENT_SWITCH && this.#word(head.at + head.bytes) === 0;
  }

  /** Whether any page was written after the one on which the walk ended. */
  #goesOnAfter(at: number): boolean {
    const lastAt = Math.max(at, this.#pageAt);
    for (let pageAt = lastAt + this.#pageLeft(lastAt); pageAt < this.#size; pageAt += this.#pageBytes)
      if (this.#isPage(pageAt)) return true;
    return false;
  }

  #pageLeft(at: number): number {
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
