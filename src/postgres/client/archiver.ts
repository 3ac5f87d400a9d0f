import type { Session } from './session.js';

/** What a primary says about its archiver. */
export type ArchiverState = {
  /** archive_library, else archive_command. It may hold a secret, so it is never shown. */
  readonly command: string;
  readonly timeline: number;
  readonly canSwitch: boolean;
  readonly lastArchived: string | null;
  /** Null also when the settings have been loaded since, because the command may have been another one. */
  readonly lastArchivedAgeSeconds: number | null;
  readonly archivedCount: number;
  readonly failedCount: number;
  /** The file on which the latest attempt failed; null when that attempt succeeded. */
  readonly failingOn: string | null;
};

export function readArchiver(session: Session): Promise<ArchiverState> {
  // The timeline comes from the insert position, since pg_control lags behind a promotion.
  return session.queryRow<ArchiverState>(`
    SELECT coalesce(nullif(current_setting('archive_library', true), ''), current_setting('archive_command')) AS command,
      ('x' || left(pg_walfile_name(pg_current_wal_insert_lsn()), 8))::bit(32)::int AS timeline,
      has_function_privilege('pg_switch_wal()', 'EXECUTE') AS "canSwitch",
      last_archived_wal AS "lastArchived",
      CASE WHEN last_archived_time > pg_conf_load_time()
        THEN extract(epoch FROM clock_timestamp() - last_archived_time)::float8 END AS "lastArchivedAgeSeconds",
      archived_count::float8 AS "archivedCount", failed_count::float8 AS "failedCount",
      CASE WHEN last_failed_time > coalesce(last_archived_time, '-infinity') THEN last_failed_wal END AS "failingOn"
    FROM pg_stat_archiver`);
}

/** Gives the archiver a segment, and returns its name. A switch does nothing in an empty one, so a commit is written first. */
export async function switchSegment(session: Session): Promise<string> {
  await session.query('SELECT pg_current_xact_id()');
  return (await session.queryRow<{ name: string }>('SELECT pg_walfile_name(pg_switch_wal()) AS name')).name;
}
