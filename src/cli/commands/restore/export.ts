import type { Command } from '../../command.js';
import { SOURCE_OPTIONS, THROTTLE_OPTIONS } from '../../options/options.js';
import { onlyRepository } from '../../options/settings.js';
import { formatBytes, formatDuration } from '../../output/format.js';

export const exportCommand: Command = {
  name: 'export',
  summary: 'write a backup to standard output as a plain tar stream',
  description:
    'Write a backup as a POSIX tar stream, checking every page. Unpacked into an empty directory, it is a cluster ' +
    "that PostgreSQL starts without direct-backup, and that recovers to the backup's end. The result, with --json " +
    'too, goes to standard error.',
  arguments: [{ name: 'ID', optional: true, help: 'an id, a unique prefix of one, or latest, which is the default' }],
  options: [...SOURCE_OPTIONS, 'io', 'readers', 'maxMemory', ...THROTTLE_OPTIONS],
  streams: () => true,
  examples: ['export --repo s3://backups/main | tar x -C /pg/copy', 'export 20261018T0230 > backup.tar'],
  async run([id], settings, job) {
    const repo = onlyRepository(settings.repo);
    const { exportBackup } = await import('../../../index.js');
    const result = await exportBackup({ ...settings, ...job, repo, backup: id, output: process.stdout });
    const { bytesWritten, seconds, warnings } = result;
    const lines = [`Exported backup ${result.id} (${formatBytes(bytesWritten)}) in ${formatDuration(seconds)}`];
    if (result.sealed)
      lines.push(
        'Unpacked, it is a sealed copy, with no archiving and no subscriptions; see direct-backup adopt --help',
      );
    return { result, lines, warnings, isSummary: true };
  },
};
