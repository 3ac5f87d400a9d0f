import type { Command } from '../../command.js';
import { RESTORE_COMMAND_EXIT } from '../../exit-codes.js';
import { SOURCE_OPTIONS } from '../../options/options.js';
import { namedRepositories } from '../../options/settings.js';

export const walFetchCommand: Command = {
  name: 'wal-fetch',
  summary: 'fetch an archived WAL file, as restore_command',
  description:
    'Fetch a WAL file from the archive and check it, as restore_command for the server or for pg_rewind; ' +
    'restore writes that setting for you. It prints nothing and exits 0 with the file, or 1 when the file is ' +
    'certainly in none of the repositories, which are asked in turn. Every failure, wrong usage included, exits above 125, which makes PostgreSQL ' +
    'stop rather than end its recovery with data missing. Only on a standby without a recovery target does it give ' +
    'up within seconds, say why and exit 1, so that the server keeps running and can be promoted.',
  arguments: [
    { name: 'NAME', help: 'the file to fetch: %f' },
    { name: 'PATH', help: 'where to write it: %p' },
  ],
  options: [...SOURCE_OPTIONS, 'prefetch', 'plan'],
  defaults: { repo: 'the configured ones; there must be one' },
  serverExitCodes: RESTORE_COMMAND_EXIT,
  examples: ['wal-fetch --repo s3://backups/main %f %p'],
  async run([name = '', path = ''], settings, { signal, onWarning }) {
    const repo = namedRepositories(settings.repo);
    // Not through index.js: recovery waits for everything that this loads.
    const { walFetch } = await import('../../../operations/wal-fetch/wal-fetch.js');
    if (process.env.DIRECT_BACKUP_FOR_STANDBY) {
      const { hasStuckCalls } = await import('../../../operations/wal-fetch/standby.js');
      // The launcher then goes by whether the file is there.
      process.once('exit', () => hasStuckCalls() && process.kill(process.pid, 'SIGKILL'));
    }
    const result = await walFetch({ ...settings, signal, onWarning, name, path, repo });
    return { result, lines: [], warnings: result.warnings, notInArchive: !result.found };
  },
};
