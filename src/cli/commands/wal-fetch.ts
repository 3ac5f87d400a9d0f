import type { Command } from '../command.js';
import { RESTORE_COMMAND_EXIT } from '../exit-codes.js';
import { KEY_OPTIONS } from '../options.js';
import { namedRepositories } from '../settings.js';

export const walFetchCommand: Command = {
  name: 'wal-fetch',
  summary: 'fetch an archived WAL file, as restore_command',
  description:
    'Fetch a WAL file from the archive and check it. It runs in the data directory, as restore_command does; ' +
    'restore writes that setting for you. It prints nothing and exits 0 with the file, or 1 when the file is ' +
    'certainly in none of the repositories, which are asked in turn. Every failure, wrong usage included, exits above 125, which makes PostgreSQL ' +
    'stop rather than end its recovery with data missing.',
  arguments: [
    { name: 'NAME', help: 'the file to fetch: %f' },
    { name: 'PATH', help: 'where to write it: %p' },
  ],
  options: ['repo', ...KEY_OPTIONS, 'source', 'prefetch', 'plan'],
  defaults: { repo: 'the configured ones; there must be one' },
  serverExitCodes: RESTORE_COMMAND_EXIT,
  examples: ['wal-fetch --repo s3://backups/main %f %p'],
  async run([name = '', path = ''], settings, { signal, onWarning }) {
    const repo = namedRepositories(settings.repo);
    // Not through index.js: recovery waits for everything that this loads.
    const { walFetch } = await import('../../wal/wal-fetch.js');
    const result = await walFetch({ ...settings, signal, onWarning, name, path, repo });
    return { result, lines: [], warnings: result.warnings, notInArchive: !result.found };
  },
};
