import type { Command } from '../../command.js';
import { SOURCE_OPTIONS } from '../../options/options.js';
import { namedRepositories } from '../../options/settings.js';
import { formatBytes, formatCount } from '../../output/format.js';

export const walStreamCommand: Command = {
  name: 'wal-stream',
  summary: 'store new WAL every second, or before each commit',
  description:
    'Receive WAL as a standby does, and store what is new in the unfinished segment, so that a lost host takes ' +
    'only the last second with it. It holds no slot, follows restarts and promotions, and runs until it is stopped. ' +
    'Give it the repositories and the source of archive_command, which stays in place.',
  arguments: [{ name: 'DIR', help: 'the data directory' }],
  options: [...SOURCE_OPTIONS, 'dbname', 'compressLevel', 'interval', 'synchronous', 'retire'],
  defaults: { repo: 'the configured ones; there must be one', interval: '1s' },
  isService: true,
  examples: [
    'wal-stream /pg/data --repo s3://backups/main',
    'wal-stream /pg/data --repo s3://backups/main --synchronous',
    'wal-stream /pg/data --repo s3://backups/main --retire',
  ],
  async run([dir = ''], { repo, ...settings }, { signal, onWarning, ownsProcess }, note) {
    const repos = namedRepositories(repo);
    // Not through index.js, all of which would stay in memory.
    const { walStream } = await import('../../../operations/wal-stream/wal-stream.js');
    const result = await walStream({ ...settings, signal, onWarning, ownsProcess, dir, repos, onChange: note });
    const retired = result.pieces > 0 ? 'Noted that streaming has stopped on purpose' : 'This source has not streamed';
    const stopped = `Stopped. It had stored ${formatCount(result.pieces, 'piece')} (${formatBytes(result.bytesStored)})`;
    return { result, lines: [settings.retire ? retired : stopped], warnings: result.warnings, isSummary: true };
  },
};
