import type { ExtractResult } from '../../../index.js';
import type { Command } from '../../command.js';
import { RECOVERY_OPTIONS, SOURCE_OPTIONS, TUNING_OPTIONS } from '../../options/options.js';
import { targetTime } from '../../options/time/parse-time.js';
import { formatBytes, formatCount, formatDuration, formatTable, formatTime } from '../../output/format.js';

const TABLES_SHOWN = 20;

export const LIVE_SERVER_ARGUMENT = {
  name: 'DIR',
  optional: true,
  help: "the running server's data directory, so that it archives its latest WAL first",
} as const;

export const extractCommand: Command = {
  name: 'extract',
  summary: 'get tables back as they were at any moment, without restoring the cluster',
  description:
    "Give pg_dump's output for tables, schemas or one database at any target of restore. It fetches only the " +
    'catalogs, those tables and the WAL, replays in scratch space, and needs neither root nor FUSE. Arguments after ' +
    '-- go to pg_dump. With --into it loads the rows into new tables in a new schema of a live database instead, and ' +
    'touches nothing else there. --dbname names the database in the backup.',
  arguments: [LIVE_SERVER_ARGUMENT],
  options: [
    ...SOURCE_OPTIONS,
    'dbname',
    'table',
    'schema',
    'output',
    'into',
    'backup',
    ...RECOVERY_OPTIONS,
    'scratch',
    'pgBin',
    ...TUNING_OPTIONS,
    'pace',
    'maxReadRate',
    'maxReadIops',
    'timeout',
  ],
  defaults: { dbname: 'the only database besides postgres', output: 'standard output', table: 'the whole database' },
  streams: (args) => !args.some((arg) => /^--(output|into)(=|$)/.test(arg)),
  passesOn: true,
  examples: [
    'extract /pg/data --dbname shop --table orders --before-xid 90412 --output back.sql',
    "extract --dbname shop --schema sales --to-time '2026-10-18 14:05+00' -- --format=custom > sales.dump",
    'extract --dbname shop --table orders --before-xid 90412 --into shop',
  ],
  async run([dir], { toTime: typedTime, ...settings }, job, note, { flags, passedOn }) {
    const toTime = targetTime(typedTime, note);
    const isToStream = settings.output === '-' || (settings.output ?? settings.into) === undefined;
    const { extract } = await import('../../../index.js');
    const { typedDatabase } = await import('../../options/database.js');
    const result = await extract({
      ...settings,
      ...job,
      dir,
      toTime,
      dbname: typedDatabase(settings, flags),
      output: isToStream ? process.stdout : settings.output,
      dumpArguments: passedOn,
    });
    return { result, lines: describe(result), warnings: result.warnings, isSummary: result.into === null };
  },
};

function describe({ id, database, tables, recovery, output, into, bytesRestored, seconds }: ExtractResult): string[] {
  const what = tables.length > 0 && tables.length <= 3 ? tables.join(', ') : formatCount(tables.length, 'table');
  const where = into
    ? ` into the new schema ${into.schema} of ${into.database}`
    : output === null
      ? ''
      : ` to ${output}`;
  const loaded = (into?.tables ?? []).map(({ name, from, rows }) => [name, formatCount(rows, 'row'), `from ${from}`]);
  return [
    `Extracted ${what} of ${database}${where}`,
    `  as of ${formatTime(recovery.reachesTime)}, from ${formatBytes(bytesRestored)} of backup ${id}, in ${formatDuration(seconds)}`,
    ...formatTable(loaded.slice(0, TABLES_SHOWN)).map((line) => `  ${line}`),
    ...(into ? ['', 'When you are done with it:', `  DROP SCHEMA ${into.schema} CASCADE;`] : []),
  ];
}
