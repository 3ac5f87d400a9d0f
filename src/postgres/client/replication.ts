// Whether standbys keep up, as far as the server shows that. Positions of other processes need pg_read_all_stats.
import { setTimeout as sleep } from 'node:timers/promises';
import type { Session } from './session.js';

/** A standby is caught up if it replays within this long what there was when it was first looked at. */
const CATCH_UP_MS = 10_000;
const LOOK_INTERVAL_MS = 200;

/**
 * A logical walsender has a database, and a program that only copies WAL reports no replay. Where that is hidden, its
 * name has to do, and a standby is taken to have replayed.
 */
const STANDBYS_SQL = `SELECT coalesce(r.replay_lsn >= $1::pg_lsn, true) AS "hasReplayed"
  FROM pg_stat_replication r JOIN pg_stat_activity a USING (pid)
  WHERE a.datid IS NULL AND CASE WHEN r.state IS NULL
    THEN r.application_name !~ '^(pg_receivewal|pg_basebackup|barman_|direct-backup)' ELSE r.replay_lsn IS NOT NULL END`;

const RECEIVER_SQL = `SELECT pid, greatest(pg_last_wal_receive_lsn(), latest_end_lsn, '0/0')::text AS lsn
  FROM pg_stat_wal_receiver WHERE coalesce(status, 'streaming') = 'streaming'`;

/** How the best of a primary's own standbys stands. */
export async function judgeStandbys(session: Session, signal: AbortSignal): Promise<'none' | 'behind' | 'caught up'> {
  const { lsn } = await session.queryRow<{ lsn: string }>('SELECT pg_current_wal_flush_lsn()::text AS lsn');
  for (let waitedMs = 0; waitedMs < CATCH_UP_MS; waitedMs += LOOK_INTERVAL_MS) {
    const standbys = await session.query<{ hasReplayed: boolean }>(STANDBYS_SQL, [lsn]);
    if (standbys.length === 0) return 'none';
    if (standbys.some(({ hasReplayed }) => hasReplayed)) return 'caught up';
    await sleep(LOOK_INTERVAL_MS, undefined, { signal });
  }
  return 'behind';
}

/** Whether a standby streams, and replays what it is sent. */
export async function isCaughtUp(session: Session, signal: AbortSignal): Promise<boolean> {
  const [first] = await session.query<{ pid: number; lsn: string }>(RECEIVER_SQL);
  for (let waitedMs = 0; first && waitedMs < CATCH_UP_MS; waitedMs += LOOK_INTERVAL_MS) {
    // A receiver ends at once if its primary cannot send the WAL that it asks for.
    await sleep(LOOK_INTERVAL_MS, undefined, { signal });
    const [now] = await session.query<{ hasReplayed: boolean }>(
      `SELECT pg_last_wal_replay_lsn() >= $2::pg_lsn AS "hasReplayed" FROM pg_stat_wal_receiver WHERE pid = $1`,
      [first.pid, first.lsn],
    );
    if (!now || now.hasReplayed) return now !== undefined;
  }
  return false;
}
