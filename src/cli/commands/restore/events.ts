import type { ArchivedEvent } from '../../../index.js';
import type { Command } from '../../command.js';
import { flagName, SOURCE_OPTIONS } from '../../options/options.js';
import type { Flags } from '../../options/settings.js';
import { targetTime } from '../../options/time/parse-time.js';
import { shellWord } from '../../output/escape.js';
import { formatTable, formatTime } from '../../output/format.js';
import { LIVE_SERVER_ARGUMENT } from './extract.js';

/** With more, the command to paste takes the whole database. */
const TABLES_NAMED_MAX = 20;
/** They say where the backups are. A passphrase is never a flag. */
const CARRIED_FLAGS = ['config', 'repo', 'keyFile', 'source', 'timeline'] as const;
/** A name that was not found is a bare number, which no name is as SQL spells it. Bytes without a decoder cannot be typed. */
const UNNAMED = /^\d+(\.|$)|\p{Cs}/u;

export const eventsCommand: Command = {
  name: 'events',
  summary: 'find the transaction that dropped, truncated, deleted or updated too much',
  description:
    'List the committed transactions that dropped a table or a database, truncated a table, or deleted or updated ' +
    'many rows, and the restore points. It reads the stored WAL, and gives tables the names that they had then. ' +
    "It shows no row's content. --dbname keeps to one database. The last line is the extract command that gets " +
    'back what the last of them took.',
  arguments: [LIVE_SERVER_ARGUMENT],
  options: [...SOURCE_OPTIONS, 'since', 'until', 'dbname', 'table', 'minRows', 'timeline', 'maxReadRate', 'timeout'],
  defaults: { dbname: 'every database', table: 'every table', timeline: 'the one that is live' },
  needsOptimiser: true,
  examples: ["events /pg/data --since '3 hours ago'", 'events --dbname shop --table orders --min-rows 1 --json'],
  async run([dir], settings, job, note, { flags }) {
    const since = targetTime(settings.since, note, '--since');
    const until = targetTime(settings.until, note, '--until');
    const { events } = await import('../../../index.js');
    const { dbnameFor, typedDatabase } = await import('../../options/database.js');
    const result = await events({ ...settings, ...job, dir, since, until, dbname: typedDatabase(settings, flags) });
    const lines =
      result.events.length === 0
        ? [
            `No events in the WAL that could be read, from ${formatTime(result.since)} on.`,
            'Check any names that you gave, or try a lower --min-rows, another --since or an earlier --timeline.',
          ]
        : [
            ...formatTable([['TIME (UTC)', 'XID', 'DATABASE', 'WHAT'], ...result.events.map(cellsOf)]),
            ...describeWayBack(result.events, dir, flags, dbnameFor),
          ];
    return { result, lines, verbatim: true, warnings: result.warnings };
  },
};

function cellsOf(event: ArchivedEvent): string[] {
  return [event.time.slice(0, 19).replace('T', ' '), String(event.xid ?? ''), event.database ?? '', describe(event)];
}

function describe({ kind, database, table, rows, name }: ArchivedEvent): string {
  const what = table && /^\d+$/.test(table) ? `the table in file ${table}` : table;
  const count = `${rows?.toLocaleString('en-US')} row${rows === 1 ? '' : 's'}`;
  const words: Record<ArchivedEvent['kind'], string> = {
    delete: `DELETE ${count} of ${what}`,
    update: `UPDATE ${count} of ${what}`,
    truncate: `TRUNCATE ${what}`,
    'drop-table': `DROP TABLE ${what}`,
    'drop-database': `DROP DATABASE ${database}`,
    'restore-point': `RESTORE POINT ${name}`,
  };
  return words[kind];
}

function describeWayBack(
  events: readonly ArchivedEvent[],
  dir: string | undefined,
  flags: Flags,
  dbnameFor: (database: string) => string,
): string[] {
  const last = events.findLast(({ xid }) => xid !== null);
  if (!last?.database) return [];
  const tables = [...new Set(events.flatMap(({ lsn, table }) => (lsn === last.lsn ? (table ?? []) : [])))];
  const isWhole = tables.length > TABLES_NAMED_MAX || tables.some((table) => UNNAMED.test(table));
  const words = [
    ...(dir === undefined ? [] : [dir]),
    ...CARRIED_FLAGS.flatMap((name) => [flags[name] ?? []].flat().flatMap((value) => [flagName(name), String(value)])),
    ...['--dbname', dbnameFor(last.database)],
    ...(isWhole ? [] : tables.flatMap((table) => ['--table', table])),
    ...['--before-xid', String(last.xid), '--output', `back-${last.xid}.sql`],
  ];
  return [
    '',
    `To get back what transaction ${last.xid} took:`,
    `direct-backup extract ${words.map(shellWord).join(' ')}`,
  ];
}
