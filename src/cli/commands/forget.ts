import type { Command } from '../command.js';
import { KEY_OPTIONS } from '../options.js';
import { onlyRepository } from '../settings.js';

export const forgetCommand: Command = {
  name: 'forget',
  summary: 'delete one backup, a stray timeline or a whole source',
  description: 'Delete one backup, a stray timeline or a whole source.',
  arguments: [{ name: 'ID', optional: true, help: 'a backup: an id, or a unique prefix of one' }],
  options: ['repo', ...KEY_OPTIONS, 'source', 'timeline', 'dryRun'],
  examples: ['forget 20261018T0230 --repo s3://backups/main'],
  async run([backup], settings, { signal, onWarning }) {
    const { forget } = await import('../../index.js');
    const result = await forget({ ...settings, repo: onlyRepository(settings.repo), backup, signal, onWarning });
    return { result, lines: [], warnings: result.warnings, isSummary: true };
  },
};
