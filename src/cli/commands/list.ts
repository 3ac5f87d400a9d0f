import type { ListResult } from '../../index.js';
import type { Command } from '../command.js';
import { formatBytes, formatStretch, formatTime } from '../format.js';
import { KEY_OPTIONS } from '../options.js';
import { onlyRepository } from '../settings.js';
import { describeOutlook } from '../status-text.js';
import { formatTable } from '../table.js';

const CAUSES: Readonly<Record<ListResult['gaps'][number]['cause'], string>> = {
  missing: 'missing',
  damaged: 'its object is damaged',
  offline: 'in an archive storage class',
  torn: 'torn',
  diverged: 'does not join the segment before it',
  minimal: 'wal_level was minimal',
  resized: 'the size of segments changed',
};

const FAULTS: Readonly<Record<ListResult['backups'][number]['faults'][number]['kind'], string>> = {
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
  options: ['repo', ...KEY_OPTIONS, 'source'],
  inEachRepository: 'beside the first',
  examples: ['list --repo s3://backups/main', 'list --source billing --json'],
  async run(_, settings, { signal }) {
    const repo = onlyRepository(settings.repo);
    const { list } = await import('../../index.js');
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
  const placeOf = ({ host, dir }: ListResult['backups'][number]): string => `${host}:${dir}`;
  const showsPlaces = new Set(backups.map(placeOf)).size > 1;
  const rows = backups.map((backup) => [
    backup.id,
    backup.source,
    [backup.kind, ...(backup.pinned ? ['pinned'] : []), ...backup.faults.map(({ kind }) => FAULTS[kind])].join(', '),
    backup.finishedAt.slice(0, 19).replace('T', ' '),
    formatBytes(backup.bytesTotal),
    formatBytes(backup.bytesStored),
    backup.postgres ? `PostgreSQL ${backup.postgres.version}, timeline ${backup.postgres.timeline}` : 'directory',
    ...(showsPlaces ? [placeOf(backup)] : []),
  ]);
  const titles = ['ID', 'SOURCE', 'KIND', 'FINISHED (UTC)', 'SIZE', 'STORED', 'CONTENT'];
  return formatTable([showsPlaces ? [...titles, 'FROM'] : titles, ...rows], [4, 5]);
}

function describeSpans({ recoverable }: ListResult): string[] {
  if (recoverable.length === 0) return [];
  const rows = recoverable.map(({ source, timeline, from, to }) => [
    source,
    `${timeline}`,
    formatTime(from),
    from === to ? '(that moment only)' : formatTime(to),
  ]);
  return ['', ...formatTable([['SOURCE', 'TIMELINE', 'RECOVERABLE FROM', 'TO'], ...rows], [1])];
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
