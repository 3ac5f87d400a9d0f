import { join } from 'node:path';
import { BackupError } from '../../errors.js';
import { diskSpace, inMib } from '../../host/disk-space.js';
import { listNames } from '../../io/live-files.js';
import { ARCHIVE_STATUS_PATH, segmentStatuses } from '../../postgres/archive-status.js';
import type { DataDirectory } from '../../postgres/data-directory.js';
import type { Session } from '../../postgres/session.js';
import { parseSegmentName } from '../../postgres/wal-segment.js';

export const SLOT_PREFIX = 'direct_backup_';
/** The slot is to blame once it holds this share of what is still free. */
const HELD_SHARE_OF_FREE = 0.25;
/** Even the backup of an idle server holds a segment or two, since its start and its stop each begin a new one. */
const HELD_SEGMENTS_MIN = 3;
/** Pacing ends once the slot holds this share of the room that it has above the reserve. */
const HURRY_SHARE_OF_ROOM = 0.25;

export interface WalSpaceWatch {
  readonly slotName: string;
  readonly freeBytesAtStart: number;
  /** Left out when the backup cannot be made to go any faster. */
  readonly hurry: ((why: string) => void) | undefined;
}

/**
 * Fails when pg_wal's disk is short of space and giving up the slot would help. PostgreSQL panics when it cannot write
 * WAL; but a disk that is nearly full for other reasons needs its backup more than ever. Well before that, it
 * calls `hurry`.
 */
export async function guardWalSpace(session: Session, cluster: DataDirectory, watch: WalSpaceWatch): Promise<void> {
  const { slotName, freeBytesAtStart, hurry } = watch;
  const walDir = join(cluster.dir, 'pg_wal');
  const { freeBytes, reserveBytes } = await diskSpace(walDir);
  const isShort = freeBytes < reserveBytes;
  const crowds = (bytes: number): boolean => bytes >= (bytes + freeBytes - reserveBytes) * HURRY_SHARE_OF_ROOM;
  // The server is asked only once the disk has lost that much, because a query that fails would release the slot.
  if (!isShort && !(hurry && crowds(freeBytesAtStart - freeBytes))) return;
  const heldBytes = await bytesHeldOnlyBy(session, cluster, slotName);
  if (heldBytes < HELD_SEGMENTS_MIN * cluster.control.walSegmentSize) return;
  if (!isShort || heldBytes < freeBytes * HELD_SHARE_OF_FREE) {
    if (crowds(heldBytes))
      hurry?.(`the backup holds back ${inMib(heldBytes)} of WAL in ${walDir}, where ${inMib(freeBytes)} is free`);
    return;
  }
  throw new BackupError(
    'DISK_FULL',
    `the backup was stopped before it could fill the disk of ${walDir}: it held back ${inMib(heldBytes)} of WAL, and ${inMib(freeBytes)} is free`,
    {
      hint: 'free some space there, back up at a quieter time, use a faster repository, or let it go faster: --pace off, and no --finish-within or rate caps',
    },
  );
}

/** The WAL that neither crash recovery, wal_keep_size, another slot nor the archiver would keep anyway. */
async function bytesHeldOnlyBy(session: Session, { dir, control }: DataDirectory, slotName: string): Promise<number> {
  const { heldFrom, keptFrom } = await session.queryRow<{ heldFrom: string | null; keptFrom: string }>(
    `SELECT (SELECT restart_lsn - '0/0' FROM pg_replication_slots WHERE slot_name = $1)::text AS "heldFrom",
      least(
        redo_lsn - '0/0',
        (SELECT min(restart_lsn - '0/0') FROM pg_replication_slots WHERE slot_name <> $1 AND NOT starts_with(slot_name, $2)),
        CASE WHEN pg_is_in_recovery() THEN pg_last_wal_replay_lsn() ELSE pg_current_wal_lsn() END - '0/0'
          - pg_size_bytes(current_setting('wal_keep_size'))
      )::text AS "keptFrom"
    FROM pg_control_checkpoint()`,
    // Two backups must not excuse each other.
    [slotName, SLOT_PREFIX],
  );
  if (heldFrom === null) return 0;
  let until = BigInt(keptFrom);
  for (const { name, isReady } of segmentStatuses(listNames(join(dir, ARCHIVE_STATUS_PATH)) ?? [])) {
    const unarchived = isReady && parseSegmentName(name, control.walSegmentSize);
    if (unarchived && unarchived.startLsn < until) until = unarchived.startLsn;
  }
  return Number(until - BigInt(heldFrom));
}
