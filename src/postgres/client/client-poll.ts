import { messageOf } from '../../common/errors.js';
import { ownBackends } from '../client-activity.js';
import type { Session } from './session.js';

const INTERVAL_MS = 250;

/** Without pg_read_all_stats a role is not shown what others do, so whoever is connected counts as being at work. */
const ACTIVITY_SQL = `
  SELECT pg_last_wal_receive_lsn()::text AS "receivedLsn", EXISTS (
    SELECT FROM pg_stat_get_activity(NULL)
    WHERE pid <> ALL ($1) AND datid IS NOT NULL AND usesysid IS NOT NULL
      AND coalesce(backend_type, 'client backend') = 'client backend'
      AND (state IS NULL OR state IN ('active', 'disabled') OR state_change > now() - ${2 * INTERVAL_MS} * interval '1 ms')
  ) AS "isAtWork"`;

/**
 * Asks a server whether it has clients at work, for a job that cannot see its processes. It has a session of its own,
 * since a statement that a standby cancels would cost the backup's session its slot.
 */
export class ClientPoll {
  readonly #connect: () => Promise<Session>;
  readonly #warn: (warning: string) => void;
  #session: Promise<Session> | undefined;
  #isClosed = false;
  #isAtWork = false;
  #receivedLsn: string | null | undefined;
  #dueAtMs = 0;

  constructor(connect: () => Promise<Session>, warn: (warning: string) => void) {
    this.#connect = connect;
    this.#warn = warn;
  }

  /** By the last answer, and true once the server has failed to give one. Asks again if it is time. */
  isAtWork(): boolean {
    if (performance.now() >= this.#dueAtMs && !this.#isClosed) {
      this.#dueAtMs = Number.POSITIVE_INFINITY;
      this.#ask().catch((error: unknown) => {
        this.#isAtWork = true;
        if (!this.#isClosed)
          this.#warn(`it can neither see nor ask whether the server has clients, so it yields: ${messageOf(error)}`);
      });
    }
    return this.#isAtWork;
  }

  async close(): Promise<void> {
    this.#isClosed = true;
    await (await this.#session?.catch(() => null))?.close();
  }

  /** One that fails is the last. */
  async #ask(): Promise<void> {
    this.#session ??= this.#connect();
    const session = await this.#session;
    const row = await session.queryRow<{ isAtWork: boolean; receivedLsn: string | null }>(ACTIVITY_SQL, [
      [...ownBackends],
    ]);
    this.#isAtWork = row.isAtWork || (this.#receivedLsn !== undefined && row.receivedLsn !== this.#receivedLsn);
    this.#receivedLsn = row.receivedLsn;
    this.#dueAtMs = performance.now() + INTERVAL_MS;
  }
}
