import { basename } from 'node:path';
import type { AdoptResult } from '../../../index.js';
import type { Command } from '../../command.js';
import { shellWord } from '../../output/escape.js';
import { formatCount, formatTable } from '../../output/format.js';

export const adoptCommand: Command = {
  name: 'adopt',
  summary: 'make a restored copy the original',
  description:
    'Turn a sealed copy into the original: give it back the archiving and the subscriptions that the restore turned ' +
    "off, the original's source name, and its configuration from outside the data directory, unless this host " +
    'has its own; any file that it replaces is kept. Do it only once the original is gone for good: it refuses while that runs and archives on this host. Settings that were changed since the restore stay as they ' +
    'are. The server may be running or stopped; it is never restarted, and the result says whether it needs that. ' +
    'It exits 3 if the server still lacks something to archive with, and names all of it. Running it again does no harm.',
  arguments: [{ name: 'DIR', help: 'the data directory of the restored cluster' }],
  defaults: { keyFile: 'none; it is copied to where the original had its key' },
  options: ['dbname', 'keyFile', 'dryRun'],
  examples: ['adopt /pg/data', 'adopt /pg/data --dry-run'],
  async run([dir = ''], settings, { signal, onWarning }, _note, { given }) {
    const { adopt } = await import('../../../index.js');
    // The cluster's owner gets the key, and may have written the files that an earlier adopt put back.
    const { keyFile } = process.geteuid?.() === 0 && given.config === undefined ? given : settings;
    const result = await adopt({ ...settings, keyFile, dir, signal, onWarning });
    const damaged = result.problems.length > 0;
    return { result, lines: describe(result), warnings: result.warnings, isSummary: !result.dryRun, damaged };
  },
};

function describe(result: AdoptResult): string[] {
  const { dir, dryRun, wasSealed, settings, walQueued, restartNeeded, files, sourceName } = result;
  const changes = wasSealed || files.length > 0;
  const queued =
    walQueued.length > 0 ? [['to be archived', `${formatCount(walQueued.length, 'file')} from pg_wal`]] : [];
  const done = dryRun ? `Would adopt ${dir} as the original` : `Adopted ${dir} as the original`;
  return [
    changes
      ? `${done}${result.problems.length > 0 ? ', but it CANNOT ARCHIVE yet' : ''}`
      : `${dir} is not a sealed copy, so there is nothing to change`,
    ...formatTable([...Object.entries(settings), ...queued, ...(sourceName ? [['source', sourceName]] : [])]).map(
      (fact) => `  ${fact}`,
    ),
    ...describeFiles(result),
    ...describeProblems(result),
    '',
    ...describeRestart(result),
    ...(changes || restartNeeded
      ? [
          'Then take a backup, since the archive may lack WAL from the time under the seal:',
          `  direct-backup push ${shellWord(dir)}`,
        ]
      : []),
    ...(dryRun && changes ? ['', 'Nothing was changed. Run it again without --dry-run to adopt it.'] : []),
  ];
}

function describeFiles({ files, dryRun }: AdoptResult): string[] {
  if (files.length === 0) return [];
  const lines = files.flatMap(({ path, keptAs }) => [
    `  ${path}`,
    ...(keptAs ? [`    keeping the present one as ${basename(keptAs)}`] : []),
  ]);
  return ['', dryRun ? 'It would put back:' : 'Put back:', ...lines];
}

function describeProblems({ problems }: AdoptResult): string[] {
  if (problems.length === 0) return [];
  return [
    '',
    'The server CANNOT ARCHIVE until you mend this; adopt checks it again:',
    ...problems.map((one) => `  - ${one}`),
  ];
}

function describeRestart({ running, restartCommand, dryRun, wasSealed, debianCluster }: AdoptResult): string[] {
  if (!running && debianCluster) return ['Start the server with:', `  pg_ctlcluster ${shellWord(debianCluster)} start`];
  if (restartCommand !== null)
    return [`The server ${dryRun && wasSealed ? 'would need' : 'needs'} a restart for that:`, `  ${restartCommand}`];
  return [
    running
      ? 'No restart is needed.'
      : 'No restart is needed: the server is stopped, and has these settings once you start it.',
  ];
}
