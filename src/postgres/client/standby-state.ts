import { setTimeout as sleep } from 'node:timers/promises';
import { parseLsn } from '../wal/lsn.js';
import type { Session } from './session.js';

const LOOKS_MAX = 10;
const LOOK_INTERVAL_MS = 100;

/**
 * An expression that gives a `StandbyState`, or null on a primary. Any role may ask. The position is read before the
 * time, so that the time covers it.
 */
export const STANDBY_STATE_SQL = `CASE WHEN pg_is_in_recovery() THEN json_build_object(
  'receiver', (SELECT json_build_object('pid', pid, 'status', status) FROM pg_stat_wal_receiver),
  'receivedLsn', coalesce(pg_last_wal_receive_lsn(), '0/0'),
  'replayedLsn', pg_last_wal_replay_lsn(),
  'lastCommitMs', ceil(extract(epoch FROM pg_last_xact_replay_timestamp()) * 1000),
  'hasRestoreCommand', current_setting('restore_command') <> '') END`;

export interface StandbyState {
  /** Only a role with pg_read_all_stats is told the status. */
  readonly receiver: { readonly pid: number; readonly status: string | null } | null;
  readonly receivedLsn: string;
  readonly replayedLsn: string;
  /** Of the last commit or abort that was replayed, by the primary's clock. Null if none was since the server started. */
  readonly lastCommitMs: number | null;
  readonly hasRestoreCommand: boolean;
}

/** `current`: it streams, and has every commit that it was sent. `following`: it gets WAL, and may be behind. */
export type StandbyHealth = 'current' | 'following' | 'cut off';

/**
 * How a standby stood at the time of `then`. That alone may not tell, so it may look again. A recovery conflict can
 * cancel those statements, so call it only once the session's temporary slot is no longer needed.
 */
export async function judgeStandby(session: Session, then: StandbyState, signal: AbortSignal): Promise<StandbyHealth> {
  if (then.receiver?.status === 'streaming' && then.receivedLsn === then.replayedLsn) return 'current';
  for (let look = 0; look < LOOKS_MAX; look++) {
    await sleep(LOOK_INTERVAL_MS, undefined, { signal });
    const now = await lookAgain(session);
    // With a later commit the time of the last one says enough, whether the primary is busy or replay is catching up.
    if (!now || now.lastCommitMs !== then.lastCommitMs) return 'following';
    const hasNewReceiver = now.receiver !== null && now.receiver.pid !== then.receiver?.pid;
    if (!isStreaming(then, now)) return now.hasRestoreCommand || hasNewReceiver ? 'following' : 'cut off';
    // Even an idle primary sends a record now and then. And until it does, a standby that has restarted names the start
    // of its segment as what it has received.
    if (parseLsn(now.replayedLsn) >= parseLsn(then.receivedLsn)) return 'current';
  }
  return 'following';
}

function lookAgain(session: Session): Promise<StandbyState | null> {
  return session.queryRow<{ state: StandbyState | null }>(`SELECT ${STANDBY_STATE_SQL} AS state`).then(
    ({ state }) => state,
    // The backup is complete, whatever has become of the server.
    () => null,
  );
}

/** A receiver shows once it has connected, and ends at once if its primary cannot send the WAL that it asks for. */
function isStreaming(then: StandbyState, { receiver }: StandbyState): boolean {
  return receiver !== null && receiver.pid === then.receiver?.pid && (receiver.status ?? 'streaming') === 'streaming';
}
