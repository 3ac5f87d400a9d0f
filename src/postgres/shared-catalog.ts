// The rows of a shared catalog, from its file. The cluster's server is not asked, and need not run.
import { readFile } from 'node:fs/promises';
import { join } from 'node:path';
import { encodePath } from '../common/paths.js';

const RELATION_MAP = { path: 'global/pg_filenode.map', countAt: 4, pairsAt: 8, pairBytes: 8 };
const PAGE = { lowerAt: 12, sizeAt: 18, itemsAt: 24, itemBytes: 4 };
const ITEM_NORMAL = 1;
const TUPLE = { infomaskAt: 20, headerBytesAt: 22, xmaxLockOnly: 0x0080, xmaxCommitted: 0x0400 };

/**
 * The columns of each row that is not known to be deleted, and null for a page that a running server has added for a
 * row and not written yet. Throws if the files are unreadable or malformed.
 */
export async function readSharedCatalog(dir: string, oid: number): Promise<(Buffer | null)[]> {
  const read = (path: string): Promise<Buffer> => readFile(encodePath(join(dir, path)));
  return [...rowsIn(await read(`global/${fileNumberIn(await read(RELATION_MAP.path), oid)}`))];
}

/** VACUUM FULL gives a mapped catalog another file. */
export function fileNumberIn(map: Buffer, oid: number): number {
  for (let pair = 0; pair < map.readUInt32LE(RELATION_MAP.countAt); pair++) {
    const at = RELATION_MAP.pairsAt + pair * RELATION_MAP.pairBytes;
    if (map.readUInt32LE(at) === oid) return map.readUInt32LE(at + 4);
  }
  return oid;
}

export function* rowsIn(heap: Buffer): Generator<Buffer | null> {
  for (let start = 0; start < heap.length; ) {
    const pageBytes = heap.readUInt16LE(start + PAGE.sizeAt) & 0xff00;
    if (pageBytes === 0) return yield null;
    const page = heap.subarray(start, start + pageBytes);
    for (let at = PAGE.itemsAt; at < page.readUInt16LE(PAGE.lowerAt); at += PAGE.itemBytes) {
      const item = page.readUInt32LE(at);
      const tuple = page.subarray(item & 0x7fff);
      if (((item >>> 15) & 3) === ITEM_NORMAL && !isDeleted(tuple))
        yield tuple.subarray(tuple.readUInt8(TUPLE.headerBytesAt), item >>> 17);
    }
    start += pageBytes;
  }
}

function isDeleted(tuple: Buffer): boolean {
  const infomask = tuple.readUInt16LE(TUPLE.infomaskAt);
  return (infomask & (TUPLE.xmaxCommitted | TUPLE.xmaxLockOnly)) === TUPLE.xmaxCommitted;
}
