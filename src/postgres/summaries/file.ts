import { join } from 'node:path';
import { crc32c } from '../../common/crc32c.js';
import { listNames } from '../../common/live-files.js';

// The files that PostgreSQL 17 and later write to pg_wal/summaries. After a magic number, each relation fork has six
// 32-bit words (tablespace, database, file number, fork, limit block, chunk count), a 16-bit length for each chunk,
// and then the chunks. Six zero words and a CRC-32C end the file.

export const SUMMARIES_PATH = 'pg_wal/summaries';
export const BLOCKS_PER_CHUNK = 65536;
export const MAIN_FORK = 0;
/** The limit block of a fork that was neither created, truncated nor dropped. */
export const NO_LIMIT = 0xffffffff;

const MAGIC = 0x652b137b;
const NAME = /^([0-9A-F]{8})([0-9A-F]{16})([0-9A-F]{16})\.summary$/;
const FORK_MAX = 3;
const HEADER_BYTES = 24;
const CHUNKS_MAX = 2 ** 32 / BLOCKS_PER_CHUNK;
/** A chunk of this length is a bitmap; a shorter one lists block offsets, in no order. */
const BITMAP_BYTES = BLOCKS_PER_CHUNK / 8;

/** A file that describes the WAL from `startLsn` up to, but not including, `endLsn`. */
export interface SummaryName {
  readonly name: string;
  readonly timeline: number;
  readonly startLsn: bigint;
  readonly endLsn: bigint;
}

export interface SummarizedFork {
  readonly tablespace: number;
  readonly database: number;
  /** 0 stands for all the files of this database in this tablespace. */
  readonly fileNumber: number;
  readonly fork: number;
  /** The fewest blocks that the fork had. Changes at or past it may be left out of `chunks`. */
  readonly limitBlock: number;
  /** Bit n, lowest first, stands for block `index * BLOCKS_PER_CHUNK + n`. A bitmap may be short; the rest is zero. */
  chunks(): Iterable<{ readonly index: number; readonly bitmap: Uint8Array }>;
}

export function summariesIn(dir: string): SummaryName[] {
  return (listNames(join(dir, SUMMARIES_PATH)) ?? []).flatMap((name) => parseSummaryName(name) ?? []);
}

/** Null for any other name. */
export function parseSummaryName(name: string): SummaryName | null {
  const [, timeline, start, end] = NAME.exec(name) ?? [];
  if (timeline === undefined) return null;
  return { name, timeline: Number.parseInt(timeline, 16), startLsn: BigInt(`0x${start}`), endLsn: BigInt(`0x${end}`) };
}

/** Calls `visit` for each fork. Returns what is wrong with the file, if anything; what was visited is then worthless. */
export function parseSummary(file: Buffer, visit: (fork: SummarizedFork) => void): string | null {
  const end = file.length - 4 - HEADER_BYTES;
  if (end < 4) return 'it is too short';
  if (file.readUInt32LE(0) !== MAGIC) return 'it is not in a known format';
  if (crc32c(file.subarray(0, -4)) !== file.readUInt32LE(file.length - 4)) return 'its checksum is wrong';
  if (file.subarray(end, -4).some((byte) => byte !== 0)) return 'it has no end mark';

  for (let at = 4; at < end; ) {
    const header = at;
    const word = (index: number): number => file.readUInt32LE(header + index * 4);
    const malformed = `its entry at byte ${header} is malformed`;
    const chunkCount = word(5);
    const lengthsAt = header + HEADER_BYTES;
    const chunksAt = lengthsAt + chunkCount * 2;
    if (word(0) === 0 || word(3) > FORK_MAX || chunkCount > CHUNKS_MAX || chunksAt > end) return malformed;
    const lengths = Array.from({ length: chunkCount }, (_, index) => file.readUInt16LE(lengthsAt + index * 2) * 2);
    at = lengths.reduce((sum, bytes) => sum + bytes, chunksAt);
    if (at > end || lengths.some((bytes) => bytes > BITMAP_BYTES)) return malformed;
    visit({
      tablespace: word(0),
      database: word(1),
      fileNumber: word(2),
      fork: word(3),
      limitBlock: word(4),
      chunks: () => chunksOf(file.subarray(chunksAt), lengths),
    });
  }
  return null;
}

function* chunksOf(data: Buffer, lengths: readonly number[]): Generator<{ index: number; bitmap: Uint8Array }> {
  let at = 0;
  for (const [index, bytes] of lengths.entries()) {
    if (bytes === 0) continue;
    const chunk = data.subarray(at, at + bytes);
    at += bytes;
    yield { index, bitmap: bytes === BITMAP_BYTES ? chunk : listToBitmap(chunk) };
  }
}

function listToBitmap(list: Buffer): Uint8Array {
  let highest = 0;
  for (let at = 0; at < list.length; at += 2) highest = Math.max(highest, list.readUInt16LE(at));
  const bitmap = new Uint8Array((highest >> 3) + 1);
  for (let at = 0; at < list.length; at += 2) {
    const block = list.readUInt16LE(at);
    bitmap[block >> 3] = (bitmap[block >> 3] ?? 0) | (1 << (block & 7));
  }
  return bitmap;
}
