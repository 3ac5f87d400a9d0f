import { randomBytes } from 'node:crypto';
import { join } from 'node:path';
import { BackupError, hasCode } from '../../../../common/errors.js';
import { listNames } from '../../../../common/live-files.js';
import { exists } from '../../../../common/optional-file.js';
import { diskSpace, inMib } from '../../../../linux/disk-space.js';
import { wrongServer } from '../../../../postgres/client/server-checks.js';
import type { Session } from '../../../../postgres/client/session.js';
import type { DataDirectory } from '../../../../postgres/data-directory.js';
import { ARCHIVE_STATUS_PATH, segmentStatuses } from '../../../../postgres/wal/archive-status.js';
import { parseSegmentName } from '../../../../postgres/wal/segment.js';

const ADMIN_SHUTDOWN = '57P01';
export const LOST_WAL_HINT =
  'raise max_slot_wal_keep_size or back up at a quieter time, and check that nothing else removes files from pg_wal';

const SLOT_PREFIX = 'direct_backup_';
/** The slot is to blame once it holds this share of what is still free. */
const HELD_SHARE_OF_FREE = 0.25;
/** Even the backup of an idle server holds a segment or two, since its start and its stop each begin a new one. */
const HELD_SEGMENTS_MIN = 3;
/** Pacing ends once the slot holds this share of the space that it has above the reserve. */
const HURRY_SHARE_OF_SPACE = 0.25;

/**
 * Holds the WAL that a backup is to carry in pg_wal. The slot is temporary, so that it cannot outlive a crash of this
 * process and fill the server's disk.
 */
export class WalSlot {
  readonly #session: Session;
  readonly #cluster: DataDirectory;
  readonly #slotName = SLOT_PREFIX + randomBytes(8).toString('hex');
  /** The server's max_slot_wal_keep_size; null when it has none. */
  readonly #keepLimit: string | null;
  /** Its idle_replication_slot_timeout; 0 when it has none. */
  readonly #idleSeconds: number;
  #renewal: SlotRenewal | undefined;
  #freeBytesAtStart = 0;
  #hasHurried = false;

  /** Checks that a slot is free, without taking it. Those of REPACK CONCURRENTLY have a limit of their own. */
  static async open(session: Session, cluster: DataDirectory): Promise<WalSlot> {
    const { used, slotsMax, keepLimit, idleSeconds } = await session.queryRow<{
      used: number;
      slotsMax: number;
      keepLimit: string | null;
      idleSeconds: number;
    }>(`
      SELECT count(*)::int AS used, current_setting('max_replication_slots')::int AS "slotsMax",
        nullif(current_setting('max_slot_wal_keep_size'), '-1') AS "keepLimit",
        coalesce((SELECT setting::int FROM pg_settings WHERE name = 'idle_replication_slot_timeout'), 0) AS "idleSeconds"
      FROM pg_replication_slots WHERE plugin IS DISTINCT FROM 'pgrepack'`);
    if (used >= slotsMax) {
      throw new BackupError(
        'POSTGRES_SETTING',
        `the backup needs a replication slot to hold its WAL, and none is free (${used} of ${slotsMax} in use)`,
        {
          hint: 'drop a slot that is no longer used (see pg_replication_slots), or raise max_replication_slots and restart',
        },
      );
    }
    return new WalSlot(session, cluster, keepLimit, idleSeconds);
  }

  private constructor(session: Session, cluster: DataDirectory, keepLimit: string | null, idleSeconds: number) {
    this.#session = session;
    this.#cluster = cluster;
    this.#keepLimit = keepLimit;
    this.#idleSeconds = idleSeconds;
  }

  async take(connectAgain: () => Promise<Session>): Promise<void> {
    let holder = this.#session;
    if (this.#idleSeconds > 0) {
      holder = await connectAgain();
      this.#renewal = new SlotRenewal(holder, this.#slotName, this.#idleSeconds);
    }
    await holder.query('SELECT pg_create_physical_replication_slot($1, true, true)', [this.#slotName]);
    // Even a temporary slot gets a directory, and no copy or standby of the cluster can have one of this name.
    if (!(await exists(join(this.#cluster.dir, 'pg_replslot', this.#slotName)))) {
      throw wrongServer(this.#cluster.dir, 'a replication slot made on it did not appear in the directory');
    }
    this.#freeBytesAtStart = (await diskSpace(join(this.#cluster.dir, 'pg_wal'))).freeBytes;
  }

  /** Calls `hurry` once at most. */
  async watch(hurry?: (why: string) => void): Promise<void> {
    this.#renewal?.throwIfLost();
    const hurryOnce = (why: string): void => {
      this.#hasHurried = true;
      hurry?.(why);
    };
    return guardWalSpace(this.#session, this.#cluster, {
      slotName: this.#slotName,
      freeBytesAtStart: this.#freeBytesAtStart,
      hurry: hurry && !this.#hasHurried ? hurryOnce : undefined,
    });
  }

  async verify(): Promise<void> {
    const held = await this.#session.query(
      `SELECT FROM pg_replication_slots WHERE slot_name = $1 AND restart_lsn IS NOT NULL AND wal_status <> 'lost'`,
      [this.#slotName],
    );
    if (held.length === 0) {
      throw new BackupError('WAL_MISSING', "the server gave up the replication slot that held the backup's WAL", {
        hint: LOST_WAL_HINT,
      });
    }
  }

  /** Gives up a slot that has a session to itself. Any other goes with the backup's. */
  async close(): Promise<void> {
    await this.#renewal?.close();
  }

  // To invalidate a slot the server terminates its holder, with the same message as for pg_terminate_backend.
  explain(error: unknown): unknown {
    if (this.#keepLimit === null || !(error instanceof BackupError) || !hasCode(error.cause, ADMIN_SHUTDOWN))
      return error;
    return new BackupError(error.code, error.message, {
      hint: `the server does this when a backup holds more WAL than max_slot_wal_keep_size (${this.#keepLimit}); if its log says so, raise that setting`,
      cause: error.cause,
    });
  }
}

const RENEWALS_PER_TIMEOUT = 4;
const INTERVAL_MS_MAX = 3_600_000;

// Advancing a slot to where it is counts as a use. The server refuses a position that it has not flushed yet.
const RENEW_SQL = `
  SELECT pg_replication_slot_advance(slot_name, restart_lsn) FROM pg_replication_slots
  WHERE slot_name = $1
    AND restart_lsn <= CASE WHEN pg_is_in_recovery() THEN pg_last_wal_replay_lsn() ELSE pg_current_wal_flush_lsn() END`;

/**
 * Keeps a temporary slot from idle_replication_slot_timeout, which counts from the slot's last use even while its
 * session lives. Only the session that made the slot can use it, and the backup's own waits for a checkpoint of any
 * length, so the slot has a session to itself.
 */
class SlotRenewal {
  readonly #session: Session;
  readonly #failure = new AbortController();
  readonly #timer: NodeJS.Timeout;

  constructor(session: Session, slotName: string, timeoutSeconds: number) {
    this.#session = session;
    const renew = (): void => void session.query(RENEW_SQL, [slotName]).catch((error) => this.#failure.abort(error));
    this.#timer = setInterval(renew, Math.min((timeoutSeconds * 1000) / RENEWALS_PER_TIMEOUT, INTERVAL_MS_MAX)).unref();
  }

  /** The slot goes with its session, and with any statement that fails there. */
  throwIfLost(): void {
    this.#session.lost.throwIfAborted();
    this.#failure.signal.throwIfAborted();
  }

  close(): Promise<void> {
    clearInterval(this.#timer);
    return this.#session.close();
  }
}

interface WalSpaceWatch {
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
async function guardWalSpace(session: Session, cluster: DataDirectory, watch: WalSpaceWatch): Promise<void> {
  const { slotName, freeBytesAtStart, hurry } = watch;
  const walDir = join(cluster.dir, 'pg_wal');
  const { freeBytes, reserveBytes } = await diskSpace(walDir);
  const isShort = freeBytes < reserveBytes;
  const crowds = (bytes: number): boolean => bytes >= (bytes + freeBytes - reserveBytes) * HURRY_SHARE_OF_SPACE;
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
