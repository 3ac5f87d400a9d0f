import type { Command } from '../../command.js';
import { KEY_OPTIONS } from '../../options/options.js';
import { onlyRepository } from '../../options/settings.js';

export const initCommand: Command = {
  name: 'init',
  summary: 'create a repository',
  description:
    'Create a repository inside a bucket or parent directory that exists, so that WAL can be archived before the ' +
    'first push. With a key it is encrypted. In a repository that is already there it changes nothing, unless ' +
    'the marker, direct-backup.json, is missing: it writes that again.',
  arguments: [],
  options: ['repo', ...KEY_OPTIONS],
  inEachRepository: 'alone',
  examples: ['init --repo s3://backups/main'],
  async run(_, settings, { signal }) {
    const repo = onlyRepository(settings.repo);
    const { init } = await import('../../../index.js');
    const result = await init({ ...settings, repo, signal });
    const line = result.created
      ? `Created the ${result.encrypted ? 'encrypted ' : ''}repository ${result.url}`
      : `The repository ${result.url} already exists`;
    return { result, lines: [line], warnings: result.warnings, isSummary: true };
  },
};
