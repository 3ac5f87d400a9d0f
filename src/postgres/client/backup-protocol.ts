import { BackupError } from '../../common/errors.js';
import { factsOf } from '../versions.js';
import { parseLsn } from '../wal/lsn.js';
import type { Session } from './session.js';
import { STANDBY_STATE_SQL, type StandbyState } from './standby-state.js';

const LABEL = 'direct-backup';

export interface BackupStart {
  readonly lsn: bigint;
  readonly timeline: number;
}

export interface BackupStop {
  readonly lsn: bigint;
  /** By this server's clock, which says nothing of a standby's data. */
  readonly time: Date;
  /** Null on a primary. */
  readonly standby: StandbyState | null;
  readonly label: Buffer;
  /** Empty without linked tablespaces. */
  readonly tablespaceMap: Buffer;
}

/** Returns once the server has finished a checkpoint. The backup lasts until `stopBackup` or the end of the session. */
export async function startBackup(
  session: Session,
  version: number,
  checkpoint: 'fast' | 'spread',
): Promise<BackupStart> {
  const sql = `SELECT ${factsOf(version).backupFunctions.start}::text AS lsn`;
  const { lsn } = await session.queryRow<{ lsn: string }>(sql, [LABEL, checkpoint === 'fast']);
  const { timeline } = await session.queryRow<{ timeline: number }>(
    'SELECT timeline_id AS timeline FROM pg_control_checkpoint()',
  );
  return { lsn: parseLsn(lsn), timeline };
}

export async function stopBackup(session: Session, version: number, start: BackupStart): Promise<BackupStop> {
  // The files travel as hex because a tablespace's path need not be valid text. A standby's state comes in the same
  // statement, since each one more could be cancelled by a recovery conflict, which would release the temporary slot.
  const row = await session.queryRow<{
    lsn: string;
    label: string;
    map: string;
    timeMs: string;
    standby: StandbyState | null;
  }>(`
    SELECT lsn::text, encode(textsend(labelfile), 'hex') AS label, encode(textsend(coalesce(spcmapfile, '')), 'hex') AS map,
      ceil(extract(epoch FROM clock_timestamp()) * 1000)::bigint AS "timeMs", ${STANDBY_STATE_SQL} AS standby
    FROM ${factsOf(version).backupFunctions.stop}`);
  const label = Buffer.from(row.label, 'hex');
  const labelTimeline = Number(/^START TIMELINE: (\d+)$/m.exec(label.toString())?.[1]);
  if (labelTimeline !== start.timeline) throw timelineChanged(labelTimeline, start.timeline);
  return {
    lsn: parseLsn(row.lsn),
    time: new Date(Number(row.timeMs)),
    standby: row.standby,
    label,
    tablespaceMap: Buffer.from(row.map, 'hex'),
  };
}

export function timelineChanged(from: number, to: number): BackupError {
  const message = `the server has moved from timeline ${from} to ${to} since the backup's checkpoint`;
  return new BackupError('CLUSTER_CHANGED', message, {
    hint: 'run CHECKPOINT on the new primary, let this standby replay it, then run the backup again',
  });
}

/**
 * Asks without taking a snapshot: a recovery conflict can cancel any statement that holds one, and an error would
 * release the session's temporary slot. This session's transactions are read-only exactly while the server recovers.
 */
export async function isInRecovery(session: Session): Promise<boolean> {
  const row = await session.queryRow<{ transaction_read_only: string }>('SHOW transaction_read_only');
  return row.transaction_read_only === 'on';
}

/** No page that the server has written can carry a later LSN than this. */
export async function newestLsn(session: Session): Promise<bigint> {
  const { lsn } = await session.queryRow<{ lsn: string }>(`
    SELECT CASE WHEN pg_is_in_recovery() THEN greatest(pg_last_wal_receive_lsn(), pg_last_wal_replay_lsn())
      ELSE pg_current_wal_insert_lsn() END::text AS lsn`);
  return parseLsn(lsn);
}
