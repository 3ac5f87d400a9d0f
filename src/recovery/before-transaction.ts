// Nearly all of a transaction takes effect with its commit. DROP DATABASE and DROP TABLESPACE remove their files before
// that, and the first marks its database as invalid earlier still, perhaps before it has a transaction id.
import { mainDataAt, RECORD_HEADER, TRANSACTION_HAS_INFO } from '../postgres/wal-record.js';
import type { WalRecord } from '../postgres/wal-record-list.js';
import type { Place, Way } from './way.js';

const HEAP_MANAGER = 0x0a;
const HEAP_IN_PLACE = 0x0a70;
const DROP_TABLESPACE = 0x0510;
const DROP_DATABASE = { before15: 0x0410, since15: 0x0420 };
/** In a commit's flags. Only those few commands, and the ones that create what they drop, set it. */
const FORCES_SYNC = 2 ** 31;
const SHARED_TABLESPACE_OID = 1664;

// XLogRecordBlockHeader and what follows it, in access/xlogrecord.h.
const BLOCK = { flagsAt: 1, bytes: 4, hasImage: 0x10 };
const IMAGE = { infoAt: 4, bytes: 5, hasHole: 0x01, compressed: { before15: 0x02, since15: 0x1c }, holeBytes: 2 };

/** The last record before the transaction that ends at `end` takes effect. With none on the way, the way's first. */
export async function lastHarmlessRecord(way: Way, end: Place): Promise<Place> {
  const first = forcesSync(end.record) ? await firstEffect(way, end) : end;
  for await (const place of way.before(first)) return place;
  return first;
}

async function firstEffect(way: Way, commit: Place): Promise<Place> {
  const since = way.backup.version >= 15 ? 'since15' : 'before15';
  const { xid } = commit.record;
  let first = commit;
  let isPastRowChange = false;
  for await (const place of way.before(commit)) {
    const { type, xid: its } = place.record;
    if (isPastRowChange && type === HEAP_IN_PLACE && [0, xid].includes(its) && isInSharedCatalog(place.record, since))
      return place;
    if (its !== xid) continue;
    if (type === DROP_DATABASE[since] || type === DROP_TABLESPACE) first = place;
    isPastRowChange ||= type >> 8 === HEAP_MANAGER;
    if (isPastRowChange && first.record.type !== DROP_DATABASE[since]) break;
  }
  return first;
}

function forcesSync({ read }: WalRecord): boolean {
  return (read(RECORD_HEADER.infoAt, 1) & TRANSACTION_HAS_INFO) !== 0 && read(mainDataAt(read) + 8, 4) >= FORCES_SYNC;
}

function isInSharedCatalog({ read }: WalRecord, since: 'since15' | 'before15'): boolean {
  let at = RECORD_HEADER.bytes + BLOCK.bytes;
  if (read(RECORD_HEADER.bytes + BLOCK.flagsAt, 1) & BLOCK.hasImage) {
    const info = read(at + IMAGE.infoAt, 1);
    at += IMAGE.bytes + (info & IMAGE.hasHole && info & IMAGE.compressed[since] ? IMAGE.holeBytes : 0);
  }
  return read(at, 4) === SHARED_TABLESPACE_OID;
}
