import { highestLimits, type Limits } from './limits.js';
import { formatLsn } from './lsn.js';
import { decodeRecord, type ReadRecord, type WalEvent } from './wal-record.js';
import { headOf, joinRecord, type RecordHead, type RecordTail, tailOf } from './wal-record-straddle.js';
import { SegmentRecords } from './wal-record-walk.js';
import { type Seam, seamOf } from './wal-seam.js';

const RESTORE_POINTS_MAX = 100;
const NEW_TABLESPACES_MAX = 16;
const XID_MAX = 2 ** 32 - 1;

/**
 * What planning a recovery needs to know about one segment, as plain JSON. It covers the records that begin and end in
 * the segment; `joinSummaries` adds the one that only ends there. An LSN is where a record begins, and a time is in
 * microseconds since 1970, by the server's clock.
 */
export interface WalSummary {
  /** The last record of any kind that begins and ends here. Joining leaves it as it is. */
  lastRecordLsn: string | null;
  /**
   * The greatest time of a commit or an abort, of prepared transactions too. These are the only records at which a
   * time target stops, and their times need not be in order.
   */
  lastCommitUs: number | null;
  /** The least time of those. Absent if there are none, and from a summary that has no `seam`. */
  firstCommitUs?: number;
  /** The greatest time of those, and of prepares, restore points, promotions and checkpoints (in whole seconds). */
  lastActivityUs: number | null;
  /**
   * Every 32-bit xid at which an xid target stops here is in this range, compared as plain numbers; not every xid in
   * the range is such a one. A subtransaction counts only if it aborts by itself.
   */
  xids: { min: number; max: number } | null;
  /** In the order of the WAL. Recovery stops at the first with its target's name. */
  restorePoints: { name: string; lsn: string; timeUs: number }[];
  /** Each CREATE TABLESPACE that replay would link to a directory outside the cluster, in the order of the WAL. */
  newTablespaces: { oid: number; location: string; lsn: string }[];
  /** Only the first 100 restore points or the first 16 tablespaces are listed. Summarize with `listsAll` for the rest. */
  isTruncated: boolean;
  /** The first restart with wal_level = minimal, beyond which archive recovery cannot be trusted to go. */
  minimalLsn: string | null;
  /** The highest that a restart here set. Absent if there was none, and from a summary that has no `seam`. */
  limits?: Limits;
  /** A stored summary may lack it. */
  seam?: Seam;
  /** For `joinSummaries`; absent unless a record straddles the segment's start. */
  head?: RecordHead;
  /** For `joinSummaries`; absent unless a record that may matter straddles the segment's end. */
  tail?: RecordTail;
}

interface SegmentOptions {
  /** The major version of PostgreSQL. */
  version: number;
  /** The position of the segment's first byte. */
  startLsn: bigint;
}

/**
 * Reads as far as the WAL is valid, and never fails. `listsAll` lifts the bounds on the lists, for a summary that is
 * not to be stored.
 */
export function summarizeSegment(segment: Buffer, options: SegmentOptions & { listsAll?: boolean }): WalSummary {
  const { version, startLsn, listsAll = false } = options;
  const records = new SegmentRecords(segment, startLsn);
  const summary = emptySummary();
  const lsnOf = (at: number): string => formatLsn(startLsn + BigInt(at));
  const walk = records.walk();
  let recordAt = 0;
  const read: ReadRecord = (offset, bytes) =>
    offset + bytes <= records.read(recordAt, 0, 4) ? records.read(recordAt, offset, bytes) : Number.NaN;
  for (recordAt of walk.decoded) {
    const event = decodeRecord(read, version);
    if (event) addEvent(summary, event, recordAt, lsnOf, listsAll);
  }

  const span = { version, startLsn, endLsn: startLsn + BigInt(segment.length) };
  const tail = walk.tail && tailOf(records, walk.tail, span);
  const lastAt = walk.starts.at(-1);
  if (lastAt !== undefined) summary.lastRecordLsn = lsnOf(lastAt);
  summary.seam = seamOf(segment, startLsn, records, walk);
  if (walk.head) summary.head = headOf(records, walk.head, span);
  if (tail) summary.tail = tail;
  return summary;
}

/**
 * `summary`, with the record that ends in its segment and began in that of `previous`. Join each segment once, in order,
 * passing the last result as `previous`: a record can run through whole segments. Segments that do not adjoin add nothing.
 */
export function joinSummaries(previous: WalSummary | null, summary: WalSummary): WalSummary {
  if (!previous?.tail || !summary.head) return summary;
  const { lsn } = previous.tail;
  const { event, tail } = joinRecord(previous.tail, summary.head);
  if (tail) return { ...summary, tail };
  if (!event) return summary;
  const joined: WalSummary = { ...structuredClone(summary), restorePoints: [], newTablespaces: [], minimalLsn: null };
  addEvent(joined, event, 0, () => lsn, true);
  return {
    ...joined,
    restorePoints: [...joined.restorePoints, ...summary.restorePoints],
    newTablespaces: [...joined.newTablespaces, ...summary.newTablespaces],
    minimalLsn: joined.minimalLsn ?? summary.minimalLsn,
  };
}

function emptySummary(): WalSummary {
  return {
    lastRecordLsn: null,
    lastCommitUs: null,
    lastActivityUs: null,
    xids: null,
    restorePoints: [],
    newTablespaces: [],
    isTruncated: false,
    minimalLsn: null,
  };
}

/** Nearly every event is a commit, whose LSN is not needed and would cost more to format than all the rest. */
function addEvent(
  summary: WalSummary,
  event: WalEvent,
  at: number,
  lsnOf: (at: number) => string,
  listsAll: boolean,
): void {
  if ('timeUs' in event) summary.lastActivityUs = Math.max(summary.lastActivityUs ?? event.timeUs, event.timeUs);
  if (event.kind === 'transaction-end') {
    summary.lastCommitUs = Math.max(summary.lastCommitUs ?? event.timeUs, event.timeUs);
    summary.firstCommitUs = Math.min(summary.firstCommitUs ?? event.timeUs, event.timeUs);
    // An xid that lies beyond what the summaries keep of a straddling record could be any.
    const isKnown = !Number.isNaN(event.xid);
    summary.xids ??= { min: XID_MAX, max: 0 };
    summary.xids.min = Math.min(summary.xids.min, isKnown ? event.xid : 0);
    summary.xids.max = Math.max(summary.xids.max, isKnown ? event.xid : XID_MAX);
  } else if (event.kind === 'restore-point') {
    if (!listsAll && summary.restorePoints.length === RESTORE_POINTS_MAX) summary.isTruncated = true;
    else summary.restorePoints.push({ name: event.name, lsn: lsnOf(at), timeUs: event.timeUs });
  } else if (event.kind === 'tablespace') {
    if (!listsAll && summary.newTablespaces.length === NEW_TABLESPACES_MAX) summary.isTruncated = true;
    else summary.newTablespaces.push({ oid: event.oid, location: event.location, lsn: lsnOf(at) });
  } else if (event.kind === 'parameters') {
    summary.limits = highestLimits(summary.limits, event.limits);
    if (event.isMinimal) summary.minimalLsn ??= lsnOf(at);
  }
}
