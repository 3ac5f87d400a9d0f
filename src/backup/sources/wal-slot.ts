import { randomBytes } from 'node:crypto';
import { join } from 'node:path';
import { BackupError, hasCode } from '../../errors.js';
import { diskSpace } from '../../host/disk-space.js';
import { exists } from '../../io/optional-file.js';
import type { DataDirectory } from '../../postgres/data-directory.js';
import { wrongServer } from '../../postgres/server-checks.js';
import type { Session } from '../../postgres/session.js';
import { SlotRenewal } from './slot-renewal.js';
import { guardWalSpace, SLOT_PREFIX } from './wal-space.js';

const ADMIN_SHUTDOWN = '57P01';
export const LOST_WAL_HINT =
  'raise max_slot_wal_keep_size or back up at a quieter time, and check that nothing else removes files from pg_wal';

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

  /** Checks that a slot is free, without taking it. */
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
      FROM pg_replication_slots`);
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
