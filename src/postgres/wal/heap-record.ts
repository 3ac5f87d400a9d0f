// The records that change a row: access/heapam_xlog.h.
import { TUPLE_HEADER_BYTES } from '../heap-page.js';
import type { BlockReference, RecordBody } from './record-body.js';

export const HEAP_MANAGER = 10;

const OPERATION = { bits: 0x70, insert: 0x00, delete: 0x10, update: 0x20, hotUpdate: 0x40 };
// xl_heap_delete and xl_heap_update begin alike.
const MAIN = { oldItemAt: 4, flagsAt: 7, newItemAt: 12 };
const DELETE = { isSuper: 1 << 3, isPartitionMove: 1 << 4 };
const UPDATE = { hasPrefix: 1 << 5, hasSuffix: 1 << 6 };
const LOGGED_HEADER = { bytes: 5, headerBytesAt: 4 };

export interface RowPlace {
  readonly block: BlockReference;
  readonly item: number;
}

/** What a record does to a row that was there, as SQL sees it. That row is in the file of its first block. */
export function rowEffectOf(record: RecordBody): 'delete' | 'update' | null {
  if (record.manager !== HEAP_MANAGER) return null;
  const operation = record.info & OPERATION.bits;
  if (operation === OPERATION.update || operation === OPERATION.hotUpdate) return 'update';
  if (operation !== OPERATION.delete) return null;
  const flags = record.mainByte(MAIN.flagsAt);
  // INSERT ... ON CONFLICT takes back a row that nobody has seen.
  if (flags & DELETE.isSuper) return null;
  return flags & DELETE.isPartitionMove ? 'update' : 'delete';
}

/** Where the version lies that a record ends, and the one that it makes. */
export function rowPlacesOf(record: RecordBody): { readonly ended?: RowPlace; readonly made?: RowPlace } {
  if (record.manager !== HEAP_MANAGER) return {};
  const [first, second] = record.blocks as [BlockReference, BlockReference];
  const placeOn = (block: BlockReference, at: number): RowPlace => ({
    block,
    item: record.mainData().readUInt16LE(at),
  });
  switch (record.info & OPERATION.bits) {
    case OPERATION.insert:
      return { made: placeOn(first, 0) };
    case OPERATION.delete:
      return { ended: placeOn(first, MAIN.oldItemAt) };
    case OPERATION.update:
    case OPERATION.hotUpdate: {
      const leavesPage = record.blockCount > 1 && second.id === 1 && second.isOfMainFork;
      return { ended: placeOn(leavesPage ? second : first, MAIN.oldItemAt), made: placeOn(first, MAIN.newItemAt) };
    }
    default:
      return {};
  }
}

/**
 * A copy of the columns that an insert or an update writes to a block without an image. An update leaves out the bytes
 * at either end that stay as they were, so without `oldColumns` the result may be null.
 */
export function newColumnsOf(record: RecordBody, block: BlockReference, oldColumns: Buffer | undefined): Buffer | null {
  const data = record.dataOf(block);
  const flags = (record.info & OPERATION.bits) === OPERATION.insert ? 0 : record.mainByte(MAIN.flagsAt);
  const suffixAt = flags & UPDATE.hasPrefix ? 2 : 0;
  const headerAt = suffixAt + (flags & UPDATE.hasSuffix ? 2 : 0);
  const prefixBytes = suffixAt > 0 ? data.readUInt16LE(0) : 0;
  const suffixBytes = headerAt > suffixAt ? data.readUInt16LE(suffixAt) : 0;
  const old = oldColumns ?? Buffer.alloc(0);
  if (prefixBytes + suffixBytes > old.length) return null;
  const bitmapBytes = data.readUInt8(headerAt + LOGGED_HEADER.headerBytesAt) - TUPLE_HEADER_BYTES;
  const changed = data.subarray(headerAt + LOGGED_HEADER.bytes + bitmapBytes);
  return Buffer.concat([old.subarray(0, prefixBytes), changed, old.subarray(old.length - suffixBytes)]);
}
