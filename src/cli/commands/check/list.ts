import type { ListResult } from '../../../index.js';
import type { Command } from '../../command.js';
import { SOURCE_OPTIONS } from '../../options/options.js';
import { onlyRepository } from '../../options/settings.js';
import { formatBytes, formatStretch, formatTable, formatTime } from '../../output/format.js';
import { describeOutlook } from '../../output/status-text.js';

type Backup = ListResult['backups'][number];

const CAUSES: Readonly<Record<ListResult['gaps'][number]['cause'], string>> = {
  missing: 'missing',
  damaged: 'its object is damaged',
  offline: 'in an archive storage class',
  torn: 'torn',
  diverged: 'does not join the segment before it',
  minimal: 'wal_level was minimal',
  resized: 'the size of segments changed',
};

const FAULTS: Readonly<Record<Backup['faults'][number]['kind'], string>> = {
  damage: 'DAMAGED',
  offline: 'OFFLINE',
  'bad-pages': 'BAD PAGES',
  'stale-standby': 'STALE',
  'future-date': 'DATED AHEAD',
};

export const listCommand: Command = {
  name: 'list',
  summary: 'show the backups, and the times that can be recovered',
  description:
    'Show the complete backups in a repository, oldest first; then, for each timeline, the spans of time that ' +
    'restore --to-time can reach, and those that a gap in the archived WAL puts out of reach; then what a plain ' +
    'restore would give.',
  arguments: [],
  options: SOURCE_OPTIONS,
  inEachRepository: 'beside the first',
  examples: ['list --repo s3://backups/main', 'list --source billing --json'],
  async run(_, settings, { signal }) {
    const repo = onlyRepository(settings.repo);
    const { list } = await import('../../../index.js');
    const result = await list({ ...settings, repo, signal });
    const lines = [
      ...describeBackups(result),
      ...describeSpans(result),
      ...describeGaps(result),
      ...describeSources(result),
    ];
    return { result, lines, warnings: result.warnings };
  },
};

function describeBackups({ backups }: ListResult): string[] {
  if (backups.length === 0) return ['No backups. Take one with: direct-backup push DIR'];
  const [titles = '', ...rows] = formatTable(
    [['ID', 'KIND', 'FINISHED (UTC)', 'SIZE', 'STORED'], ...backups.map(cellsOf)],
    [3, 4],
  );
  const origins = backups.map(describeOrigin);
  return backups.flatMap(({ pinned, faults }, index) => {
    const marks = [...(pinned ? ['pinned'] : []), ...faults.map(({ kind }) => FAULTS[kind])];
    return [
      ...(origins[index] === origins[index - 1] ? [] : [`${origins[index]}`]),
      ...(index === 0 ? [`  ${titles}`] : []),
      `  ${rows[index]}`,
      ...(marks.length > 0 ? [`    ${marks.join(', ')}`] : []),
    ];
  });
}

function cellsOf({ id, kind, finishedAt, bytesTotal, bytesStored }: Backup): string[] {
  return [id, kind, finishedAt.slice(0, 16).replace('T', ' '), formatBytes(bytesTotal), formatBytes(bytesStored)];
}

/** It heads the backups that follow it. */
function describeOrigin({ source, postgres, host, dir }: Backup): string {
  const content = postgres ? `PostgreSQL ${postgres.version}, timeline ${postgres.timeline}` : 'directory';
  return `${source}: ${content}, from ${host}:${dir}`;
}

function describeSpans({ recoverable }: ListResult): string[] {
  return [...new Set(recoverable.map(({ source }) => source))].flatMap((source) => {
    const rows = recoverable
      .filter((span) => span.source === source)
      .map(({ timeline, from, to }) => [
        `${timeline}`,
        formatTime(from),
        from === to ? '(that moment only)' : formatTime(to),
      ]);
    const table = formatTable([['TIMELINE', 'FROM', 'TO'], ...rows], [0]);
    return ['', `Recoverable times of ${source}`, ...table.map((line) => `  ${line}`)];
  });
}

function describeGaps({ gaps }: ListResult): string[] {
  if (gaps.length === 0) return [];
  const lines = gaps.flatMap((gap) => {
    const { source, timeline, firstMissing, lastMissing, cause } = gap;
    return [
      `GAP IN THE WAL of ${source}, timeline ${timeline}`,
      `  not recoverable ${formatStretch(gap)}`,
      `  ${[...new Set([firstMissing, lastMissing])].join(' to ')}: ${CAUSES[cause]}`,
    ];
  });
  return ['', ...lines, 'Recovery cannot cross a gap. Take a backup after it.'];
}

function describeSources({ sources }: ListResult): string[] {
  return sources.flatMap(({ source, retiredBy, restore, faults }) => [
    '',
    ...(retiredBy ? [`The source ${source} is retired: ${retiredBy} has its name now.`] : describeOutlook(restore)),
    ...faults.flatMap(({ message, hint }) => [`  but ${message}`, `    ${hint}`]),
  ]);
}
