import type { Session } from '../../postgres/session.js';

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
export class SlotRenewal {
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
