import pLimit from 'p-limit';
import { HASH_BYTES, hashPages } from '../../../codec/hash.js';
import { crc32c } from '../../../common/crc32c.js';
import { fileError, hasCode } from '../../../common/errors.js';
import { ALIGNMENT_BYTES, alignUp } from '../../../io/aligned-buffer.js';
import type { BufferPool } from '../../../io/buffer-pool.js';
import { type DirectFile, type IoChoice, openDirect } from '../../../io/direct-file.js';
import { PAGE_BYTES, pagesIn } from '../../../repository/format/layout.js';
import type { Throttle } from '../../../throttle/throttle.js';
import type { CrcRange, ExistingSpan, RestoreItem } from './file-writer.js';

/** Direct I/O has no readahead. */
const READS_IN_FLIGHT = 6;
/** The least that can be written by itself. It is more than a page where memory pages are 16 or 64 KiB. */
const UNIT_BYTES = Math.max(PAGE_BYTES, ALIGNMENT_BYTES);

/** Reads what lies where a span is to go, and finds the pages that have their `hashes` already. */
export async function compareSpan(
  item: RestoreItem,
  hashes: Buffer,
  { io, buffers, throttle }: { readonly io: IoChoice; readonly buffers: BufferPool; readonly throttle: Throttle },
): Promise<ExistingSpan> {
  const present = new Uint8Array(pagesIn(item.bytes));
  const ranges: CrcRange[] = [];

  const compare = async (file: DirectFile, offset: number): Promise<void> => {
    const buffer = await buffers.acquire();
    try {
      const wantedBytes = Math.min(buffer.length, item.bytes - offset);
      const readBytes = await throttle.read(file, buffer.subarray(0, alignUp(wantedBytes)), item.offset + offset);
      const data = buffer.subarray(0, readBytes >= wantedBytes ? wantedBytes : readBytes - (readBytes % UNIT_BYTES));
      for (const [start, end] of matchingRanges(data, hashes.subarray(hashBytesOf(offset)))) {
        present.fill(1, pagesIn(offset + start), pagesIn(offset + end));
        ranges.push({ offset: offset + start, bytes: end - start, crc: crc32c(data.subarray(start, end)) });
      }
    } finally {
      buffers.release(buffer);
    }
  };

  let file: DirectFile | undefined;
  try {
    const opened = await openDirect(item.location, { io, access: 'update' });
    file = opened;
    const bytes = Math.max(0, Math.min(item.bytes, opened.size - item.offset));
    const offsets = Array.from({ length: Math.ceil(bytes / buffers.bufferBytes) }, (_, i) => i * buffers.bufferBytes);
    await pLimit(READS_IN_FLIGHT).map(offsets, (offset) => compare(opened, offset));
    return { bytes, present, ranges };
  } catch (error) {
    if (!file && hasCode(error, 'ENOENT')) return { bytes: 0, present, ranges };
    throw fileError(error, `read ${item.location}`);
  } finally {
    await file?.close();
  }
}

/** The ranges of `data` whose pages have the hashes that `wanted` starts with. */
function matchingRanges(data: Buffer, wanted: Buffer): [start: number, end: number][] {
  if (data.length === 0) return [];
  const found = Buffer.allocUnsafe(hashBytesOf(data.length));
  hashPages(data, PAGE_BYTES, found);
  if (found.equals(wanted.subarray(0, found.length))) return [[0, data.length]];
  const ranges: [number, number][] = [];
  for (let start = 0; start < data.length; start += UNIT_BYTES) {
    const end = Math.min(start + UNIT_BYTES, data.length);
    const [from, to] = [hashBytesOf(start), hashBytesOf(end)];
    if (found.compare(wanted, from, to, from, to) !== 0) continue;
    const last = ranges.at(-1);
    if (last?.[1] === start) last[1] = end;
    else ranges.push([start, end]);
  }
  return ranges;
}

function hashBytesOf(bytes: number): number {
  return pagesIn(bytes) * HASH_BYTES;
}
