import { usageError } from '../../../common/errors.js';
import type { CopyResult } from '../../../index.js';
import type { Command } from '../../command.js';
import { KEY_OPTIONS, THROTTLE_OPTIONS } from '../../options/options.js';
import { onlyRepository } from '../../options/settings.js';
import { formatBytes, formatCount, formatDuration, formatSome, formatTable } from '../../output/format.js';

const OUTCOMES = { copied: 'copied', present: 'already there', failed: 'FAILED' } as const;

export const copyCommand: Command = {
  name: 'copy',
  summary: 'copy backups and WAL to another repository',
  description:
    'Send another repository the backups and WAL that it lacks, without touching the database. Everything is ' +
    "checked on the way and put under the destination's key. A backup that is damaged at the source is left out " +
    'and named. The first copy creates the destination, and an interrupted one goes on where it stopped.',
  arguments: [
    {
      name: 'ID',
      optional: true,
      help: 'an id, a unique prefix of one, or latest: that backup and the WAL from it on; everything without it',
    },
  ],
  options: [
    'repo',
    'to',
    ...KEY_OPTIONS,
    'toKeyFile',
    'toPassphrase',
    'source',
    'io',
    'readers',
    'maxMemory',
    ...THROTTLE_OPTIONS,
  ],
  defaults: { source: 'every source' },
  examples: [
    'copy --repo /mnt/backups --to s3://off-site/main',
    'copy latest --repo /mnt/backups --to s3://off-site/main --to-key-file /etc/off-site.key',
  ],
  async run([id], { to, ...settings }, job) {
    if (to === undefined) throw usageError('no destination was given', 'name one with --to URL');
    const repo = onlyRepository(settings.repo);
    const { copy } = await import('../../../index.js');
    const result = await copy({ ...settings, ...job, repo, to, backup: id });
    return { result, lines: describeCopy(result), warnings: result.warnings, isSummary: true, damaged: !result.ok };
  },
};

function describeCopy({ to, backups, problems, walFiles, pieces, bytesStored, seconds }: CopyResult): string[] {
  const copied = backups.filter(({ outcome }) => outcome === 'copied').length;
  const wal = formatCount(walFiles, 'WAL file');
  const rest = pieces > 0 ? `, ${wal} and ${formatCount(pieces, 'streamed piece')}` : ` and ${wal}`;
  const what = `${formatCount(copied, 'backup')}${rest} (${formatBytes(bytesStored)})`;
  const lines = [
    ...formatTable(backups.map(({ id, source, outcome }) => [id, source, OUTCOMES[outcome]])),
    `Copied ${what} to ${to} in ${formatDuration(seconds)}`,
  ];
  if (problems.length === 0) return lines;
  const advice = [
    problems.some(({ repo }) => repo !== to) && 'Run direct-backup verify on the source, and take a new backup.',
    problems.some(({ repo }) => repo === to) &&
      "Move what is damaged at the destination out of it, and copy again. Leave WAL with other content: it is another cluster's.",
  ];
  return [
    ...lines,
    '',
    ...problems.flatMap((problem) => [
      problem.message,
      `  repository: ${problem.repo}`,
      ...(problem.backups.length > 0 ? [`  backups: ${formatSome(problem.backups)}`] : []),
    ]),
    '',
    ...advice.filter((line) => line !== false),
  ];
}
