// Nearly all of a transaction takes effect with its commit. DROP DATABASE and DROP TABLESPACE remove their files before
// that, and the first marks its database as invalid earlier still, perhaps before it has a transaction id.
import { factsOf, type VersionFacts } from '../../postgres/versions.js';
import { HEAP_MANAGER } from '../../postgres/wal/heap-record.js';
import { mainDataAt, RECORD_HEADER, TRANSACTION_HAS_INFO } from '../../postgres/wal/record.js';
import type { WalRecord } from '../../postgres/wal/record-list.js';
import type { PathRecord, WalPath } from '../wal-path.js';

const HEAP_IN_PLACE = 0x0a70;
const DROP_TABLESPACE = 0x0510;
/** In a commit's flags. Only those few commands, and the ones that create what they drop, set it. */
const FORCES_SYNC = 2 ** 31;
const SHARED_TABLESPACE_OID = 1664;

// XLogRecordBlockHeader and what follows it, in access/xlogrecord.h.
const BLOCK = { flagsAt: 1, bytes: 4, hasImage: 0x10 };
const IMAGE = { infoAt: 4, bytes: 5, hasHole: 0x01, holeBytes: 2 };

/** The last record before the transaction that ends at `end` takes effect. With none on the path, the path's first. */
export async function lastHarmlessRecord(walPath: WalPath, end: PathRecord): Promise<PathRecord> {
  const first = forcesSync(end.record) ? await firstEffect(walPath, end) : end;
  for await (const found of walPath.before(first)) return found;
  return first;
}

async function firstEffect(walPath: WalPath, commit: PathRecord): Promise<PathRecord> {
  const facts = factsOf(walPath.backup.version);
  const { xid } = commit.record;
  let first = commit;
  let isPastRowChange = false;
  for await (const found of walPath.before(commit)) {
    const { type, xid: its } = found.record;
    if (isPastRowChange && type === HEAP_IN_PLACE && [0, xid].includes(its) && isInSharedCatalog(found.record, facts))
      return found;
    if (its !== xid) continue;
    if (type === facts.dropDatabaseType || type === DROP_TABLESPACE) first = found;
    isPastRowChange ||= type >> 8 === HEAP_MANAGER;
    if (isPastRowChange && first.record.type !== facts.dropDatabaseType) break;
  }
  return first;
}

function forcesSync({ read }: WalRecord): boolean {
  return (read(RECORD_HEADER.infoAt, 1) & TRANSACTION_HAS_INFO) !== 0 && read(mainDataAt(read) + 8, 4) >= FORCES_SYNC;
}

function isInSharedCatalog({ read }: WalRecord, facts: VersionFacts): boolean {
  let at = RECORD_HEADER.bytes + BLOCK.bytes;
  if (read(RECORD_HEADER.bytes + BLOCK.flagsAt, 1) & BLOCK.hasImage) {
    const info = read(at + IMAGE.infoAt, 1);
    at += IMAGE.bytes + (info & IMAGE.hasHole && info & facts.compressedImageBits ? IMAGE.holeBytes : 0);
  }
  return read(at, 4) === SHARED_TABLESPACE_OID;
}
