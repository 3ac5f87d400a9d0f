// What follows a record's header: the blocks that it changes, and its main data. See access/xlogrecord.h.
import { decompressLz4, decompressPglz } from '../../codec/lz77.js';
import { Zstd } from '../../codec/zstd.js';
import type { VersionFacts } from '../versions.js';
import { RECORD_HEADER, type ReadRecord } from './record.js';

const ID = { blockMax: 32, topLevelXid: 252, origin: 253, longData: 254, shortData: 255 };
const BLOCK = { forkBits: 0x0f, hasImage: 0x10, willInit: 0x40, sameRelation: 0x80 };
const IMAGE = { hasHole: 0x01, lz4: 0x08, zstd: 0x10 };

/** A record's reference to one page. */
export class BlockReference {
  /** What the record's own type calls it. */
  id = 0;
  flags = 0;
  tablespace = 0;
  /** 0 for a shared catalog. */
  database = 0;
  file = 0;
  number = 0;
  /** Where its image lies, which its data follows. */
  imageAt = 0;
  imageBytes = 0;
  imageInfo = 0;
  holeAt = 0;
  holeBytes = 0;
  dataBytes = 0;

  get isOfMainFork(): boolean {
    return (this.flags & BLOCK.forkBits) === 0;
  }

  /** The record has the page as it was after the change. */
  get hasImage(): boolean {
    return (this.flags & BLOCK.hasImage) !== 0;
  }

  get startsEmpty(): boolean {
    return (this.flags & BLOCK.willInit) !== 0;
  }
}

/** A view of one record that has passed its CRC. It is moved from record to record, since a segment has 300,000. */
export class RecordBody {
  /** The first `blockCount` are this record's. */
  readonly blocks: readonly BlockReference[] = Array.from({ length: ID.blockMax + 1 }, () => new BlockReference());
  blockCount = 0;
  readonly #compressedBits: number;
  readonly #pageBytes: number;
  #zstd: Zstd | undefined;
  #bytes: Buffer = Buffer.alloc(0);
  #at = 0;
  #mainAt = 0;
  #endAt = 0;

  constructor(facts: VersionFacts, pageBytes: number) {
    this.#compressedBits = facts.compressedImageBits;
    this.#pageBytes = pageBytes;
  }

  /** The record must lie in one piece at `start`. */
  moveTo(bytes: Buffer, start: number): void {
    this.#bytes = bytes;
    this.#at = start;
    this.#endAt = start + wordAt(bytes, start);
    this.blockCount = 0;
    let at = start + RECORD_HEADER.bytes;
    let payloadBytes = 0;
    while (at + payloadBytes < this.#endAt) {
      const id = bytes[at++] as number;
      if (id <= ID.blockMax) {
        const block = this.blocks[this.blockCount++] as BlockReference;
        block.id = id;
        block.imageAt = payloadBytes;
        at = this.#readBlockHeader(block, at);
        payloadBytes += block.imageBytes + block.dataBytes;
      } else if (id === ID.origin) at += 2;
      else if (id === ID.topLevelXid) at += 4;
      else {
        at += id === ID.shortData ? 1 : 4;
        break;
      }
    }
    for (let index = 0; index < this.blockCount; index++) (this.blocks[index] as BlockReference).imageAt += at;
    this.#mainAt = at + payloadBytes;
  }

  get xid(): number {
    return wordAt(this.#bytes, this.#at + RECORD_HEADER.xidAt);
  }

  get info(): number {
    return this.#bytes[this.#at + RECORD_HEADER.infoAt] as number;
  }

  get manager(): number {
    return this.#bytes[this.#at + RECORD_HEADER.managerAt] as number;
  }

  readonly read: ReadRecord = (offset, bytes) => {
    const at = this.#at + offset;
    if (!(at + bytes <= this.#endAt)) return Number.NaN;
    return bytes === 1 ? (this.#bytes[at] as number) : wordAt(this.#bytes, at);
  };

  mainByte(offset: number): number {
    return this.#bytes[this.#mainAt + offset] as number;
  }

  mainData(): Buffer {
    return this.#bytes.subarray(this.#mainAt, this.#endAt);
  }

  dataOf({ imageAt, imageBytes, dataBytes }: BlockReference): Buffer {
    return this.#bytes.subarray(imageAt + imageBytes, imageAt + imageBytes + dataBytes);
  }

  /** The page of a block that has an image, in a buffer of the caller's own. */
  pageOf({ imageAt, imageBytes, imageInfo, holeAt, holeBytes }: BlockReference): Buffer {
    const image = this.#bytes.subarray(imageAt, imageAt + imageBytes);
    const page = Buffer.alloc(this.#pageBytes);
    const packed = page.subarray(0, page.length - holeBytes);
    const method = imageInfo & this.#compressedBits;
    if (method === 0) image.copy(packed);
    else if (method === IMAGE.lz4) decompressLz4(image, packed);
    else if (method === IMAGE.zstd) {
      this.#zstd ??= new Zstd(undefined);
      this.#zstd.decompress(image, packed);
    } else decompressPglz(image, packed);
    return page.copyWithin(holeAt + holeBytes, holeAt, packed.length).fill(0, holeAt, holeAt + holeBytes);
  }

  /** Returns where it ends. */
  #readBlockHeader(block: BlockReference, start: number): number {
    const bytes = this.#bytes;
    block.flags = bytes[start] as number;
    block.dataBytes = halfAt(bytes, start + 1);
    block.imageBytes = 0;
    let at = start + 3;
    if (block.hasImage) {
      block.imageBytes = halfAt(bytes, at);
      block.holeAt = halfAt(bytes, at + 2);
      block.imageInfo = bytes[at + 4] as number;
      at += 5;
      if (!(block.imageInfo & IMAGE.hasHole)) block.holeBytes = 0;
      else if (block.imageInfo & this.#compressedBits) {
        block.holeBytes = halfAt(bytes, at);
        at += 2;
      } else block.holeBytes = this.#pageBytes - block.imageBytes;
    }
    if (block.flags & BLOCK.sameRelation) {
      const previous = this.blocks[this.blockCount - 2] as BlockReference;
      block.tablespace = previous.tablespace;
      block.database = previous.database;
      block.file = previous.file;
    } else {
      block.tablespace = wordAt(bytes, at);
      block.database = wordAt(bytes, at + 4);
      block.file = wordAt(bytes, at + 8);
      at += 12;
    }
    block.number = wordAt(bytes, at);
    return at + 4;
  }
}

// Buffer's own methods check their arguments, which would be much of the time that a small record takes.
function halfAt(bytes: Buffer, at: number): number {
  return (bytes[at] as number) | ((bytes[at + 1] as number) << 8);
}

function wordAt(bytes: Buffer, at: number): number {
  return (halfAt(bytes, at) | (halfAt(bytes, at + 2) << 16)) >>> 0;
}
