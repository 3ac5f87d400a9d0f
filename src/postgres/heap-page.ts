// The rows on a page of a table: storage/bufpage.h and access/htup_details.h.

const PAGE = { lowerAt: 12, itemsAt: 24, itemBytes: 4 };
const ITEM_NORMAL = 1;
const TUPLE = { xmaxAt: 4, infomaskAt: 20, headerBytesAt: 22 };

/** Without its bitmap of nulls. */
export const TUPLE_HEADER_BYTES = 23;

export const INFOMASK = {
  xmaxLockOnly: 0x0080,
  xminCommitted: 0x0100,
  xminInvalid: 0x0200,
  xmaxCommitted: 0x0400,
  xmaxInvalid: 0x0800,
  xmaxIsMulti: 0x1000,
} as const;

/** One version of a row. */
export interface HeapTuple {
  readonly xmin: number;
  readonly xmax: number;
  readonly infomask: number;
  readonly columns: Buffer;
}

/** By their item numbers. Any bytes are accepted, since a page that was copied while it was written may be torn. */
export function tuplesOn(page: Buffer): Map<number, HeapTuple> {
  const tuples = new Map<number, HeapTuple>();
  const lower = page.length < PAGE.itemsAt ? 0 : Math.min(page.readUInt16LE(PAGE.lowerAt), page.length);
  for (let at = PAGE.itemsAt, number = 1; at + PAGE.itemBytes <= lower; at += PAGE.itemBytes, number++) {
    const item = page.readUInt32LE(at);
    const tuple = page.subarray(item & 0x7fff, (item & 0x7fff) + (item >>> 17));
    if (((item >>> 15) & 3) !== ITEM_NORMAL || tuple.length < TUPLE_HEADER_BYTES) continue;
    tuples.set(number, {
      xmin: tuple.readUInt32LE(0),
      xmax: tuple.readUInt32LE(TUPLE.xmaxAt),
      infomask: tuple.readUInt16LE(TUPLE.infomaskAt),
      columns: tuple.subarray(tuple.readUInt8(TUPLE.headerBytesAt)),
    });
  }
  return tuples;
}
