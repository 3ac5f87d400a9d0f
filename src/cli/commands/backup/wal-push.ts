import { hasCode } from '../../../common/errors.js';
import type { WalPartlyArchivedError } from '../../../index.js';
import type { Command } from '../../command.js';
import { ARCHIVE_COMMAND_EXIT } from '../../exit-codes.js';
import { SOURCE_OPTIONS, TUNING_OPTIONS } from '../../options/options.js';
import { namedRepositories } from '../../options/settings.js';

export const walPushCommand: Command = {
  name: 'wal-push',
  summary: 'archive a WAL file, as archive_command',
  description:
    'Archive a WAL file, and the others that are ready with it. It runs in the data directory, as archive_command ' +
    'does, and the repositories must exist. It prints nothing and exits 0 once the file is durable in all that are ' +
    'not optional; it never replaces a file that has other content. Every failure exits between 1 and 125, and ' +
    'PostgreSQL tries again.',
  arguments: [{ name: 'PATH', help: 'the file to archive: %p' }],
  options: [...SOURCE_OPTIONS, 'compressLevel', ...TUNING_OPTIONS],
  defaults: {
    repo: 'the configured ones; there must be one',
    readers: 'from the usable vCPUs, and at most 4',
    maxMemory: '5% of RAM, and at least 384MiB',
  },
  serverExitCodes: ARCHIVE_COMMAND_EXIT,
  examples: [
    'wal-push --repo s3://backups/main %p',
    "wal-push --repo /mnt/backups --repo 's3://off-site/main?optional=true' %p",
  ],
  async run([path = ''], { repo, ...settings }, { signal, onWarning, ownsProcess }) {
    const repos = namedRepositories(repo);
    // Not through index.js: PostgreSQL waits for everything that this loads, segment after segment.
    const { walPush } = await import('../../../operations/wal-push/wal-push.js');
    try {
      const result = await walPush({ ...settings, signal, onWarning, ownsProcess, path, repos });
      if (process.env.DIRECT_BACKUP_SPOOL_KEY && result.repos.every(({ ok }) => ok)) {
        const { startHelperIfBusy } = await import('../../../operations/wal-push/helper-spool.js');
        // Without one, the next segment only takes longer.
        await startHelperIfBusy({ ...settings, ownsProcess, repos }).catch(() => {});
      }
      return { result, lines: [], warnings: result.warnings };
    } catch (error) {
      if (!hasCode(error, 'WAL_PARTLY_ARCHIVED')) throw error;
      const { result } = error as WalPartlyArchivedError;
      const failures = result.repos.flatMap((one) =>
        one.ok || one.optional
          ? []
          : [{ ...one.error, message: `${one.url} did not get ${result.name}: ${one.error.message}` }],
      );
      return { result, lines: [], warnings: result.warnings, failures };
    }
  },
};
