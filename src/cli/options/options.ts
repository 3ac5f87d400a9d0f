import { parseDuration, parseShortDuration, parseWait } from '../../common/duration.js';
import { parseRate, parseReadSize, parseSize } from './sizes.js';
import { parseBaseline, parseFloor, parseTiers } from './tiers.js';
import { parseTime } from './time/parse-time.js';
import {
  parseChoice,
  parseCount,
  parseCountOrZero,
  parseInteger,
  parseMapping,
  parseSwitch,
  parseText,
  parseTimeline,
} from './values.js';

export interface OptionSpec<Value = unknown> {
  /** What stands for the value in help. A switch has none. In a file, a `PATH` is relative to that file. */
  readonly value?: string;
  readonly parse: (text: string) => Value;
  readonly help: string;
  /** What happens without the option, in words: the library owns the defaults. */
  readonly default?: string;
  /** Every use counts, and the setting is a list. Otherwise the last use wins. */
  readonly repeats?: true;
  /** Belongs to one run, so neither the environment nor a file can set it. */
  readonly flagOnly?: true;
  /** Only the environment can set it, since every user sees a process's arguments. It is never shown. */
  readonly secret?: true;
}

/** Every option, once. Parsing, the environment, the file, --help and docs/reference.md all come from here. */
export const OPTIONS = {
  repo: {
    value: 'URL',
    parse: parseText,
    repeats: true,
    help: 'the repository: s3://bucket/prefix, gs://bucket/prefix, azure://container/prefix, a path, or a name from the configuration file',
    default: 'the configured ones, else $XDG_DATA_HOME/direct-backup/repository',
  },
  keyFile: {
    value: 'PATH',
    parse: parseText,
    help: 'the key that encrypts a new repository, or opens an encrypted one; none for no key',
    default: 'DIRECT_BACKUP_PASSPHRASE, or else no encryption',
  },
  passphrase: { parse: String, secret: true, help: 'a passphrase, in place of a key file' },
  to: {
    value: 'URL',
    parse: parseText,
    help: 'the repository to copy to, written as for --repo',
  },
  toKeyFile: {
    value: 'PATH',
    parse: parseText,
    help: "the destination's key; none for a plain one",
    default: "DIRECT_BACKUP_TO_PASSPHRASE, or else the source's key",
  },
  toPassphrase: { parse: String, secret: true, help: "the destination's passphrase" },
  newKeyFile: {
    value: 'PATH',
    parse: parseText,
    flagOnly: true,
    help: 'the key to add',
    default: 'DIRECT_BACKUP_NEW_PASSPHRASE',
  },
  newPassphrase: { parse: String, secret: true, help: 'the passphrase to add' },
  label: runText('TEXT', 'says whose the new key is; stored encrypted'),
  source: {
    value: 'NAME',
    parse: parseText,
    help: 'push, wal-push and wal-stream name the source with it; other commands pick a source by name or identifier',
  },
  dbname: {
    value: 'CONNINFO',
    parse: parseText,
    help: "a database's name, a connection string or a URL; PGHOST, PGPORT, PGUSER, PGPASSWORD and .pgpass work as in psql",
    default: 'the socket and port in DIR/postmaster.pid',
  },
  checkpoint: {
    ...choice('fast', 'spread'),
    help: "take the backup's checkpoint at once, or spread its writes out",
    default: 'fast',
  },
  compressLevel: {
    value: 'N',
    parse: parseInteger,
    help: 'zstd level, from -50 (fastest) to 19 (smallest)',
    default: 'a little faster than 1',
  },
  full: runSwitch('take a full backup, which needs no older object'),
  changes: {
    ...choice('auto', 'content', 'metadata', 'wal'),
    help: 'find what changed by reading everything, by skipping untouched files, or from WAL summaries',
    default: 'auto, the cheapest that is safe',
  },
  maxPackAge: {
    value: 'DURATION',
    parse: parseDuration,
    help: 'store again what lies in packs older than this, so that Object Lock covers all that a backup needs',
    default: 'no limit',
  },
  ifRole: {
    ...choice('primary', 'standby', 'prefer-standby'),
    help: 'back up only a server that runs in this role, and otherwise say so and exit 0; prefer-standby picks one node of a cluster',
  },
  standbyWait: {
    value: 'DURATION',
    parse: parseWait,
    help: 'with prefer-standby, how long a primary waits for a standby to begin before it backs up itself',
    default: 'no wait; it steps in at its next run',
  },
  backup: {
    value: 'ID',
    parse: parseText,
    flagOnly: true,
    help: 'the backup to restore: an id, a unique prefix of one, or latest',
    default: 'the newest from which the target can be reached',
  },
  toTime: {
    value: 'TIME',
    parse: parseTime,
    flagOnly: true,
    help: "recover what was committed up to this time, such as 2026-10-18 02:30:00+08 or 10 minutes ago; it needs a zone if this host's is not the database's",
  },
  toLsn: runText('LSN', 'recover up to this WAL position, such as 16/B374D848'),
  toName: runText('NAME', 'recover up to this point, made with pg_create_restore_point'),
  toXid: runText('XID', 'recover up to and including this transaction'),
  beforeXid: runText('XID', 'recover to just before this transaction takes effect'),
  toEnd: runSwitch('recover all stored WAL, as happens without a target'),
  toBackupEnd: runSwitch('recover only until the backup is consistent'),
  timeline: {
    value: 'N',
    parse: parseTimeline,
    flagOnly: true,
    help: 'the timeline to follow, or to forget, in decimal',
    default: 'the one that is live, or was at --to-time, unless two were written to',
  },
  allowGap: runSwitch('recover up to a gap in the archived WAL, and lose what follows it'),
  standby: runSwitch('stay in recovery as a standby, and keep the archiving settings'),
  noRecover: runSwitch('only restore the files, and leave replay to the server when it is started'),
  delta: runSwitch(
    'restore over what DIR holds: write only what differs, and delete what the backup lacks; resumes a restore too',
  ),
  discardWal: runSwitch('let --delta destroy WAL in DIR that was never archived'),
  dryRun: runSwitch('make the checks and say what would be done, but change nothing'),
  prefetch: {
    value: 'N',
    parse: parseCountOrZero,
    help: 'segments to fetch ahead of recovery; 0 for none',
    default: '128 MiB of them, and at most 16',
  },
  plan: runText('PATH', 'the file in which restore has noted the WAL that this recovery needs'),
  tablespaceMap: {
    value: 'OLD=NEW',
    parse: parseMapping,
    repeats: true,
    flagOnly: true,
    help: 'restore the tablespace that was at OLD (or has that OID) into NEW; once for each tablespace; \\= is a literal =',
  },
  walDir: {
    value: 'PATH',
    parse: parseText,
    help: "keep the cluster's WAL in this directory, and make pg_wal a link to it",
    default: 'DIR/pg_wal',
  },
  database: runTexts(
    'NAME',
    'restore only this database, beside postgres and the templates, and drop the others; once for each',
  ),
  table: runTexts('NAME', 'a table, written as in SQL, with its partitions; * and ? are wildcards; once for each'),
  schema: runTexts('NAME', 'a schema, with all that is in it; once for each'),
  into: runText('CONNINFO', 'load the rows into new tables in a new schema of this live database'),
  since: {
    value: 'TIME',
    parse: parseTime,
    flagOnly: true,
    help: 'list what was committed from this time on, written as for --to-time',
    default: '24 hours before --until',
  },
  until: { value: 'TIME', parse: parseTime, flagOnly: true, help: 'and up to this time', default: 'now' },
  minRows: {
    value: 'N',
    parse: parseCountOrZero,
    flagOnly: true,
    help: 'list a transaction that deleted, or updated, at least this many rows of a table',
    default: '1000',
  },
  keepArchiving: runSwitch('the cluster replaces the original, so leave its archiving and its subscriptions on'),
  fill: runSwitch("keep the directory: run with the original's configuration, and download the rest meanwhile"),
  port: {
    value: 'N',
    parse: parseCount,
    flagOnly: true,
    help: "listen on this port of localhost, under the original's pg_hba.conf; with --fill, in place of the original's port",
    default: "only a private socket; with --fill, the original's",
  },
  keepLast: { value: 'N', parse: parseCount, help: 'keep the N newest backups' },
  keepDaily: {
    value: 'N',
    parse: parseCount,
    help: 'keep the newest backup of each of the last N days (UTC) that have one',
  },
  keepWeekly: { value: 'N', parse: parseCount, help: 'the same for weeks, which begin on Monday' },
  keepMonthly: { value: 'N', parse: parseCount, help: 'the same for months' },
  keepWithin: {
    value: 'DURATION',
    parse: parseDuration,
    help: 'keep every backup of this long ago or less, such as 14d or 6h, and the newest one before them',
  },
  keepWal: {
    value: 'DURATION',
    parse: parseDuration,
    help: 'keep recovery to any moment this far back; older backups keep only their own WAL',
    default: 'as far back as the oldest backup that a rule keeps',
  },
  keepUnused: {
    value: 'DURATION',
    parse: parseWait,
    help: 'leave data and WAL for this long once nothing needs them, for a restore that has only the right to read',
    default: 'in a bucket, as long as the largest backup takes at 5 MB/s, and at most 24h',
  },
  quick: runSwitch('check only that every pack is there and has its size, and that the WAL joins up'),
  io: {
    ...choice('auto', 'direct', 'buffered'),
    help: 'auto falls back, with a warning, where O_DIRECT does not work; direct fails there, except in a repository',
    default: 'auto',
  },
  readSize: {
    value: 'SIZE',
    parse: parseReadSize,
    help: 'bytes in one read, such as 4MiB',
    default: 'from the RAID stripe',
  },
  readers: { value: 'N', parse: parseCount, help: 'threads that work at once', default: 'from the usable vCPUs' },
  maxMemory: {
    value: 'SIZE',
    parse: parseSize,
    help: 'memory to plan for, such as 512MiB',
    default: '5% of RAM, and at least what one reader needs',
  },
  maxCache: {
    value: 'SIZE',
    parse: parseSize,
    help: 'disk space for fetched pages that nobody has changed, such as 10GiB',
    default: 'a quarter of what is free',
  },
  pace: {
    ...choice('auto', 'off'),
    help: "yield the CPU and the disk while PostgreSQL's clients work, or always run at full speed",
    default: 'auto',
  },
  finishWithin: {
    value: 'DURATION',
    parse: parseShortDuration,
    help: 'spread the work over this long, such as 2h, and yield less if it would be late',
  },
  maxReadRate: {
    value: 'RATE',
    parse: parseRate,
    help: 'the most to read from DIR or, for other commands than push, from repositories, such as 100MB/s',
    default: 'no limit',
  },
  maxReadIops: { value: 'N', parse: parseCount, help: 'the most such reads in a second', default: 'no limit' },
  maxUploadRate: {
    value: 'RATE',
    parse: parseRate,
    help: 'the most to write to all repositories together, such as 20MB/s',
    default: 'no limit',
  },
  confine: { parse: parseSwitch, help: 'have the kernel enforce the limits too, in a transient systemd unit' },
  timeout: {
    value: 'DURATION',
    parse: parseShortDuration,
    help: 'stop cleanly after this long, such as 6h; the next push or copy goes on from there',
    default: 'no limit',
  },
  lockWait: {
    value: 'DURATION',
    parse: parseWait,
    help: 'how long to wait for another job on the same DIR; 0 to fail at once',
    default: '6h',
  },
  baseline: {
    value: 'RATE',
    parse: parseBaseline,
    help: 'the write bandwidth of which the tiers are shares, such as 500MB/s',
    default: 'the most that the server has been seen to write',
  },
  tiers: {
    value: 'LIST',
    parse: parseTiers,
    help: 'at how many waiting segments to cap writes at what share of the baseline',
    default: '100:80%,500:50%,1000:20%',
  },
  interval: {
    value: 'DURATION',
    parse: parseShortDuration,
    help: 'the time between two rounds of its work',
    default: '15s',
  },
  synchronous: {
    parse: parseSwitch,
    help: 'be a synchronous standby: store at once, and confirm only what is durable',
  },
  retire: runSwitch('stream nothing, but tell status that this source has stopped streaming on purpose'),
  floor: {
    value: 'RATE',
    parse: parseFloor,
    help: 'clients are never slowed below this rate of WAL, such as 1MB/s, or this share of their own pace',
    default: '2%',
  },
  exemptUser: {
    value: 'NAME',
    parse: parseText,
    repeats: true,
    help: "never slow this database user's connections; once for each",
  },
  once: runSwitch('decide once, leave any cap in force and exit, as from a timer'),
  release: runSwitch('lift every cap and exit'),
  trace: { value: 'PATH', parse: parseText, help: 'append what each pass saw and decided to this file, as JSON lines' },
  output: {
    value: 'PATH',
    parse: parseText,
    flagOnly: true,
    help: "where to write: setup's directory, or extract's dump",
    default: 'print them',
  },
  install: runSwitch('as root: show what would change, ask, and then install it all'),
  yes: runSwitch('with --install: do not ask'),
  restart: runSwitch('with --install: restart PostgreSQL if the settings need that, or start it'),
  backpressure: {
    parse: parseSwitch,
    help: 'with --install: install the backpressure service too; --no-backpressure removes it',
    default: 'as it is now',
  },
  stream: {
    parse: parseSwitch,
    help: 'include the wal-stream service; --no-stream leaves it out, and with --install removes it',
    default: 'on, unless the last --install had --no-stream',
  },
  force: runSwitch("with --install: replace edited files and another tool's archive_command, and drop earlier options"),
  cloneFrom: runText(
    'SOURCE',
    'the source, by name or identifier, that a new Patroni cluster is cloned from; --source names the clone',
  ),
  patroni: { parse: parseSwitch, help: "give the server's settings, and replica creation, as Patroni's YAML" },
  unit: {
    value: 'NAME',
    parse: parseText,
    help: 'the systemd service that runs PostgreSQL or Patroni',
    default: "the running server's, or else Debian's",
  },
  query: {
    value: 'SQL',
    parse: parseText,
    repeats: true,
    help: 'run this on the restored server, and fail if it fails or gives false; once for each',
  },
  scratch: {
    value: 'PATH',
    parse: parseText,
    help: 'the directory under which to restore',
    default: '$TMPDIR, or else /var/tmp',
  },
  pgBin: {
    value: 'PATH',
    parse: parseText,
    help: "the directory of PostgreSQL's programs",
    default: "the backup's major version, from the usual places",
  },
  maxAge: {
    value: 'DURATION',
    parse: parseShortDuration,
    help: 'the oldest that the last backup may be',
    default: '26h',
  },
  maxWalAge: {
    value: 'DURATION',
    parse: parseShortDuration,
    help: 'the oldest that the last archived WAL may be',
    default: 'no limit, since an idle server archives nothing',
  },
  maxDrillAge: {
    value: 'DURATION',
    parse: parseDuration,
    help: 'the oldest that the last drill may be',
    default: 'no limit',
  },
  maxBacklog: {
    value: 'N',
    parse: parseCount,
    help: 'the most segments that may wait to be archived',
    default: '100',
  },
  prometheus: runSwitch("print metrics for node_exporter's textfile collector"),
  maxBytes: {
    value: 'SIZE',
    parse: parseSize,
    flagOnly: true,
    help: 'the most that one row of the comparison reads',
    default: '256MiB, or less when memory is short',
  },
  json: { parse: parseSwitch, help: 'print the result, or the error, as one JSON document' },
  quiet: { parse: parseSwitch, help: 'print no progress and no summary of a job that went well' },
  verbose: { parse: parseSwitch, help: 'print the chain of causes behind an error' },
  config: {
    value: 'PATH',
    parse: parseText,
    help: 'read only this configuration file; /dev/null for none',
    default: '/etc/direct-backup/config.toml, then $XDG_CONFIG_HOME/direct-backup/config.toml',
  },
} as const satisfies Record<string, OptionSpec>;

export type OptionName = keyof typeof OPTIONS;

/** The parsed options, under the names that the library takes. */
export type Settings = {
  readonly [Name in OptionName]?: (typeof OPTIONS)[Name] extends { repeats: true }
    ? ReturnType<(typeof OPTIONS)[Name]['parse']>[]
    : ReturnType<(typeof OPTIONS)[Name]['parse']>;
};

export const OUTPUT_OPTIONS = ['json', 'quiet', 'verbose'] as const;
/** Taken by every command. */
export const COMMON_OPTIONS = [...OUTPUT_OPTIONS, 'config'] as const;
export const KEY_OPTIONS = ['keyFile', 'passphrase'] as const;
export const SOURCE_OPTIONS = ['repo', ...KEY_OPTIONS, 'source'] as const;
export const TUNING_OPTIONS = ['io', 'readSize', 'readers', 'maxMemory'] as const;
export const THROTTLE_OPTIONS = [
  'pace',
  'finishWithin',
  'maxReadRate',
  'maxReadIops',
  'maxUploadRate',
  'confine',
  'timeout',
] as const;

export const ON_DEMAND_OPTIONS = ['readers', 'maxMemory', 'maxCache', 'maxReadRate'] as const;

export const RECOVERY_OPTIONS = [
  'toTime',
  'toLsn',
  'toName',
  'toXid',
  'beforeXid',
  'toEnd',
  'toBackupEnd',
  'timeline',
  'allowGap',
] as const;
export { BACKPRESSURE_OPTIONS, flagName, RETENTION_OPTIONS } from '../../operations/setup/option-names.js';

export const OPTION_NAMES = Object.keys(OPTIONS) as OptionName[];

export function specOf(name: OptionName): OptionSpec {
  return OPTIONS[name];
}

export function environmentName(name: OptionName): string {
  return `DIRECT_BACKUP_${name.replace(/[A-Z]/g, '_$&').toUpperCase()}`;
}

function choice<const Choice extends string>(...choices: Choice[]): { value: string; parse: (text: string) => Choice } {
  return { value: choices.join('|'), parse: (text) => parseChoice(text, choices) };
}

/** A switch that belongs to one run. */
function runSwitch(help: string): OptionSpec<boolean> {
  return { parse: parseSwitch, flagOnly: true, help };
}

/** Text that belongs to one run. */
function runText(value: string, help: string): OptionSpec<string> {
  return { value, parse: parseText, flagOnly: true, help };
}

/** The same, as often as it is given. */
function runTexts(value: string, help: string): OptionSpec<string> & { repeats: true } {
  return { ...runText(value, help), repeats: true };
}
