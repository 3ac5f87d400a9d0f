import type { Command } from '../../command.js';
import { SOURCE_OPTIONS } from '../../options/options.js';
import { onlyRepository } from '../../options/settings.js';
import { describeDeleted } from './prune.js';

export const forgetCommand: Command = {
  name: 'forget',
  summary: 'delete one backup, a stray timeline or a whole source',
  description:
    'Delete the backup ID; or the backups and WAL of --timeline, from where the last timeline that descends from it ' +
    'left it; or, given only --source on the command line, all of that source. Pinned backups are refused, and so is ' +
    "a source's last sound backup unless the whole source goes. It is safe to kill, and beside other jobs.",
  arguments: [{ name: 'ID', optional: true, help: 'a backup: an id, or a unique prefix of one' }],
  options: [...SOURCE_OPTIONS, 'timeline', 'dryRun'],
  defaults: { timeline: 'none' },
  examples: [
    'forget 20261018T0230 --repo s3://backups/main',
    'forget --timeline 2 --dry-run',
    'forget --source 7561034218893401172.billing',
  ],
  async run([backup], settings, { signal, onWarning }, _note, { flags }) {
    const { forget } = await import('../../../index.js');
    // A variable or a file says where to look, but never what to delete.
    const isWhole = backup === undefined && settings.timeline === undefined;
    const source = isWhole && flags.source === undefined ? undefined : settings.source;
    const repo = onlyRepository(settings.repo);
    const result = await forget({ ...settings, repo, source, backup, signal, onWarning });
    const lines = [
      ...result.removed.map(
        ({ id }) => `${result.dryRun ? 'Would forget' : 'Forgot'} backup ${id} of ${result.source}`,
      ),
      describeDeleted(result),
    ];
    if (result.dryRun) lines.push('Nothing was changed. Run it again without --dry-run to delete.');
    return { result, lines, warnings: result.warnings, isSummary: !result.dryRun };
  },
};
