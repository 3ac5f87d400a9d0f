import type { AdoptResult } from '../../index.js';
import type { Command } from '../command.js';
import { shellWord } from '../escape.js';
import { formatCount } from '../format.js';
import { formatTable } from '../table.js';

export const adoptCommand: Command = {
  name: 'adopt',
  summary: 'make a restored copy the original',
  description:
    'Turn a sealed copy into the original: give it back the archiving and the subscriptions that the restore turned ' +
    'off. Do it only once the original is gone for good. Settings that were changed since the restore stay as they ' +
    'are. The server may be running or stopped; it is never restarted, and the result says whether it needs that. ' +
    'Running it again does no harm.',
  arguments: [{ name: 'DIR', help: 'the data directory of the restored cluster' }],
  options: ['dbname', 'dryRun'],
  examples: ['adopt /pg/data', 'adopt /pg/data --dry-run'],
  async run([dir = ''], settings, { signal, onWarning }) {
    const { adopt } = await import('../../index.js');
    const result = await adopt({ ...settings, dir, signal, onWarning });
    return { result, lines: describe(result), warnings: result.warnings, isSummary: !result.dryRun };
  },
};

function describe(result: AdoptResult): string[] {
  const { dir, dryRun, wasSealed, settings, walQueued, restartNeeded } = result;
  const queued =
    walQueued.length > 0 ? [['to be archived', `${formatCount(walQueued.length, 'file')} from pg_wal`]] : [];
  const done = dryRun ? `Would adopt ${dir} as the original` : `Adopted ${dir} as the original`;
  return [
    wasSealed ? done : `${dir} is not a sealed copy, so there is nothing to change`,
    ...formatTable([...Object.entries(settings), ...queued]).map((fact) => `  ${fact}`),
    '',
    ...describeRestart(result),
    ...(wasSealed || restartNeeded
      ? [
          'Then take a backup, since the archive may lack WAL from the time under the seal:',
          `  direct-backup push ${shellWord(dir)}`,
        ]
      : []),
    ...(dryRun && wasSealed ? ['', 'Nothing was changed. Run it again without --dry-run to adopt it.'] : []),
  ];
}

function describeRestart({ running, restartCommand, dryRun, wasSealed }: AdoptResult): string[] {
  if (restartCommand !== null)
    return [`The server ${dryRun && wasSealed ? 'would need' : 'needs'} a restart for that:`, `  ${restartCommand}`];
  return [
    running
      ? 'No restart is needed.'
      : 'No restart is needed: the server is stopped, and has these settings once you start it.',
  ];
}
