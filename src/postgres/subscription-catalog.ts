// Whether a cluster has subscriptions, from the file of pg_subscription. Its server is not asked, and need not run.
import { readFile } from 'node:fs/promises';
import { join } from 'node:path';
import { encodePath } from '../common/paths.js';

const PG_SUBSCRIPTION_OID = 6100;
const RELATION_MAP = { path: 'global/pg_filenode.map', countAt: 4, pairsAt: 8, pairBytes: 8 };
const PAGE = { lowerAt: 12, sizeAt: 18, itemsAt: 24, itemBytes: 4 };
const ITEM_NORMAL = 1;
const TUPLE = { infomaskAt: 20, xmaxLockOnly: 0x0080, xmaxCommitted: 0x0400 };

/** False only when the files prove that there is none. WAL that awaits replay may still create one. */
export async function mayHaveSubscriptions(dir: string): Promise<boolean> {
  const read = (path: string): Promise<Buffer> => readFile(encodePath(join(dir, path)));
  try {
    return mayHaveRows(await read(`global/${fileNumberIn(await read(RELATION_MAP.path))}`));
  } catch {
    // What is unreadable or malformed proves nothing.
    return true;
  }
}

/** VACUUM FULL gives a shared catalog another file. */
function fileNumberIn(map: Buffer): number {
  for (let pair = 0; pair < map.readUInt32LE(RELATION_MAP.countAt); pair++) {
    const at = RELATION_MAP.pairsAt + pair * RELATION_MAP.pairBytes;
    if (map.readUInt32LE(at) === PG_SUBSCRIPTION_OID) return map.readUInt32LE(at + 4);
  }
  return PG_SUBSCRIPTION_OID;
}

function mayHaveRows(heap: Buffer): boolean {
  for (let start = 0; start < heap.length; ) {
    const pageBytes = heap.readUInt16LE(start + PAGE.sizeAt) & 0xff00;
    // A running server has added this page for a row, and not written it yet.
    if (pageBytes === 0) return true;
    const page = heap.subarray(start, start + pageBytes);
    for (let at = PAGE.itemsAt; at < page.readUInt16LE(PAGE.lowerAt); at += PAGE.itemBytes) {
      const item = page.readUInt32LE(at);
      if (((item >>> 15) & 3) === ITEM_NORMAL && !isDeleted(page, item & 0x7fff)) return true;
    }
    start += pageBytes;
  }
  return false;
}

function isDeleted(page: Buffer, tupleAt: number): boolean {
  const infomask = page.readUInt16LE(tupleAt + TUPLE.infomaskAt);
  return (infomask & (TUPLE.xmaxCommitted | TUPLE.xmaxLockOnly)) === TUPLE.xmaxCommitted;
}
