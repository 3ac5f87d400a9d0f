import { type BackupError, hasCode } from '../common/errors.js';
import type { ExitCodes, Outcome } from './command.js';

export const EXIT = { done: 0, failed: 1, usage: 2, damaged: 3, partial: 4 } as const;
/** PostgreSQL restarts its archiver after a code above 125, and leaves the failure out of pg_stat_archiver. */
export const ARCHIVE_COMMAND_EXIT: ExitCodes = { failed: EXIT.failed, usage: EXIT.usage, interrupted: EXIT.failed };
/** PostgreSQL takes any code up to 125 for the end of the archive, and promotes. */
export const RESTORE_COMMAND_EXIT: ExitCodes = { failed: 126, usage: 126 };
/** The launcher keeps a standby running after any other failure, but this replay would write into another's files. */
const STOP_REPLAY = 200;
/** Node itself exits 1 when it cannot start, so the launcher listens for a code that Node never uses. */
const NOT_IN_ARCHIVE = { alone: 1, underLauncher: 100 } as const;

/** For --help and the reference. */
export const EXIT_MEANINGS: readonly (readonly [codes: string, meaning: string])[] = [
  [`${EXIT.done}`, 'done'],
  [
    `${EXIT.failed}`,
    'failed; nothing was lost, and the hint tells of any part that was done. For wal-fetch: not in the archive, or any failure on a standby',
  ],
  [`${EXIT.usage}`, 'wrong usage, configuration or key, or more than one source, backup or timeline to choose from'],
  [`${EXIT.damaged}`, 'ran to the end and found damage or ill health (push keeps its backup)'],
  [`${EXIT.partial}`, 'done in some repositories and not in others'],
  [`${RESTORE_COMMAND_EXIT.failed}`, 'wal-fetch failed, and recovery must not go on'],
  ['129, 130, 143', 'interrupted by SIGHUP, SIGINT or SIGTERM, after cleaning up (wal-push exits 1)'],
];

export function exitCodeOfError(error: BackupError, codes: ExitCodes): number {
  if (codes === RESTORE_COMMAND_EXIT && error.code === 'TARGET_IN_USE') return STOP_REPLAY;
  const isUsage = hasCode(error, 'USAGE', 'SOURCE_AMBIGUOUS', 'BACKUP_AMBIGUOUS', 'TIMELINE_AMBIGUOUS');
  return isUsage || error.code.startsWith('KEY_') ? codes.usage : codes.failed;
}

export function exitCodeOfOutcome({ damaged, failures = [], notInArchive }: Outcome, env: NodeJS.ProcessEnv): number {
  if (notInArchive) return env.DIRECT_BACKUP_LAUNCHER === '1' ? NOT_IN_ARCHIVE.underLauncher : NOT_IN_ARCHIVE.alone;
  if (failures.length > 0) return EXIT.partial;
  return damaged ? EXIT.damaged : EXIT.done;
}
