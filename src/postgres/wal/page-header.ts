/** XLOG_BLCKSZ, unless the server was built with another. A segment's first page says which. */
export const USUAL_WAL_PAGE_BYTES = 8192;

/** XLogPageHeaderData, in access/xlog_internal.h. */
export const PAGE_HEADER = { bytes: 24, flagsAt: 2, timelineAt: 4, addressAt: 8, remainingAt: 16 } as const;
/** XLogLongPageHeaderData, which a segment's first page has. It begins with the other. */
export const LONG_HEADER = { bytes: 40, systemIdAt: 24, segmentBytesAt: 32, pageBytesAt: 36 } as const;

// The flags of a page that are the same in every version.
export const CONTINUES_RECORD = 0x1;
export const LONG_HEADER_FLAG = 0x2;
