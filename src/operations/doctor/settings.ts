import { shellWord } from '../../common/text.js';
import type { Session } from '../../postgres/client/session.js';
import type { DataDirectory } from '../../postgres/data-directory.js';
import { type Finding, ok, problem, skipped, warning } from './finding.js';

const ARCHIVE_TIMEOUT_SECONDS_MAX = 15 * 60;

export type ServerSettings = {
  readonly role: string;
  readonly isStandby: boolean;
  readonly walLevel: string;
  readonly archiveMode: string;
  readonly archiveTimeoutSeconds: number;
  /** Null before PostgreSQL 17. */
  readonly summarizeWal: string | null;
};

export function readSettings(session: Session): Promise<ServerSettings> {
  return session.queryRow<ServerSettings>(`
    SELECT quote_ident(current_user) AS role, pg_is_in_recovery() AS "isStandby",
      current_setting('wal_level') AS "walLevel", current_setting('archive_mode') AS "archiveMode",
      setting::int AS "archiveTimeoutSeconds", current_setting('summarize_wal', true) AS "summarizeWal"
    FROM pg_settings WHERE name = 'archive_timeout'`);
}

export function checkSettings(settings: ServerSettings): Finding[] {
  return [checkWalLevel(settings), checkSummaries(settings), checkArchiveTimeout(settings)];
}

export function checkChecksums({ dir, control }: DataDirectory): Finding {
  if (control.checksums) return ok('checksums', 'data checksums are on, so a backup checks each page that it reads');
  return warning(
    'checksums',
    'data checksums are off, so a damaged page would be backed up unnoticed',
    `stop the server, and run (it rewrites every page): pg_checksums --enable -D ${shellWord(dir)}`,
  );
}

function checkWalLevel({ walLevel }: ServerSettings): Finding {
  if (walLevel !== 'minimal') return ok('wal_level', `wal_level is ${walLevel}`);
  return problem(
    'wal_level',
    'wal_level is minimal, so the server cannot be backed up while it runs',
    'run this, and restart the server: ALTER SYSTEM SET wal_level = replica;',
  );
}

function checkSummaries({ summarizeWal }: ServerSettings): Finding {
  if (summarizeWal === null) return ok('summarize_wal', 'there is no such setting before PostgreSQL 17');
  if (summarizeWal === 'on') return ok('summarize_wal', 'summarize_wal is on, so the server says which pages changed');
  return warning(
    'summarize_wal',
    'summarize_wal is off, so an incremental backup reads more to find what changed',
    reloading('summarize_wal = on'),
  );
}

function checkArchiveTimeout({ archiveMode, archiveTimeoutSeconds: seconds }: ServerSettings): Finding {
  const fix = reloading("archive_timeout = '60s'");
  if (archiveMode === 'off') return skipped('archive_timeout', 'archive_mode is off', 'turn archiving on first');
  if (seconds === 0) {
    return warning(
      'archive_timeout',
      'archive_timeout is off, so a quiet server may not archive a commit for days',
      fix,
    );
  }
  const message = `a commit waits up to ${seconds} seconds to be archived`;
  return seconds > ARCHIVE_TIMEOUT_SECONDS_MAX
    ? warning('archive_timeout', message, fix)
    : ok('archive_timeout', message);
}

function reloading(assignment: string): string {
  return `run, one at a time: ALTER SYSTEM SET ${assignment}; SELECT pg_reload_conf();`;
}
