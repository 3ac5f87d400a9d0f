// The rows of a shared catalog, from its file. The cluster's server is not asked, and need not run.
import { readFile } from 'node:fs/promises';
import { join } from 'node:path';
import { encodePath } from '../common/paths.js';
import { INFOMASK, tuplesOn } from './heap-page.js';
import { parseRelationMap, RELATION_MAP_NAME } from './relation-map.js';

const PAGE_SIZE_AT = 18;

/**
 * The columns of each row that is not known to be deleted, and null for a page that a running server has added for a
 * row and not written yet. Throws if the files are unreadable or malformed.
 */
export async function readSharedCatalog(dir: string, oid: number): Promise<(Buffer | null)[]> {
  const read = (name: string): Promise<Buffer> => readFile(encodePath(join(dir, 'global', name)));
  // VACUUM FULL gives a shared catalog another file.
  return [...rowsIn(await read(String(parseRelationMap(await read(RELATION_MAP_NAME)).get(oid) ?? oid)))];
}

export function* rowsIn(heap: Buffer): Generator<Buffer | null> {
  const { xmaxCommitted, xmaxLockOnly } = INFOMASK;
  for (let start = 0; start < heap.length; ) {
    const pageBytes = heap.readUInt16LE(start + PAGE_SIZE_AT) & 0xff00;
    if (pageBytes === 0) return yield null;
    if (start + pageBytes > heap.length) throw new RangeError('the file ends within a page');
    for (const { infomask, columns } of tuplesOn(heap.subarray(start, start + pageBytes)).values())
      if ((infomask & (xmaxCommitted | xmaxLockOnly)) !== xmaxCommitted) yield columns;
    start += pageBytes;
  }
}
