import type { Command } from '../../command.js';
import { SOURCE_OPTIONS } from '../../options/options.js';
import { onlyRepository } from '../../options/settings.js';

export const pinCommand = pinning('pin', {
  summary: 'exempt a backup from prune',
  description:
    'Keep a backup, and the WAL that makes it consistent, whatever the rules of prune say. The WAL after it is not ' +
    'kept for its sake. Pinning needs no right to delete.',
});

export const unpinCommand = pinning('unpin', {
  summary: 'let prune delete a pinned backup again',
  description: 'Take the pin off a backup. The next prune deletes it unless a rule keeps it.',
});

function pinning(name: 'pin' | 'unpin', words: Pick<Command, 'summary' | 'description'>): Command {
  return {
    name,
    ...words,
    arguments: [{ name: 'ID', help: 'an id, a unique prefix of one, or latest' }],
    options: SOURCE_OPTIONS,
    inEachRepository: 'alone',
    examples: [`${name} 20261018T0230 --repo s3://backups/main`],
    async run([backup = ''], settings, { signal, onWarning }) {
      const repo = onlyRepository(settings.repo);
      const library = await import('../../../index.js');
      const result = await library[name]({ ...settings, repo, backup, signal, onWarning });
      const { id, pinned, changed, warnings } = result;
      const state = pinned ? `is ${changed ? 'now' : 'already'} pinned` : `is ${changed ? 'no longer' : 'not'} pinned`;
      return { result, lines: [`Backup ${id} ${state}`], warnings, isSummary: true };
    },
  };
}
