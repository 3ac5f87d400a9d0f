import { dirname, join } from 'node:path';
import { shellWord } from '../../../common/text.js';
import { formatSetting } from '../../../postgres/config/syntax.js';
import { factsOf } from '../../../postgres/versions.js';
import type { InstalledCluster } from '../cluster.js';
import { type CommandLines, checkWritable } from './command-lines.js';
import { RESTORE, WAL_FETCH, WAL_PUSH } from './jobs.js';
import { type SetupFile, setupFile } from './setup-file.js';

export const INCLUDED_NAME = 'direct-backup.conf';

export interface ServerSetting {
  readonly name: string;
  readonly value: string;
  readonly why: string;
}

export function serverSettings(cluster: InstalledCluster, commands: CommandLines): ServerSetting[] {
  const { settings: now, version } = cluster;
  const setting = (name: string, value: string, why: string): ServerSetting[] => [{ name, value, why }];
  const archiveCommand = `${serverCommand(commands.of(WAL_PUSH))} "%p"`;
  return [
    ...(now.get('wal_level')?.toLowerCase() === 'minimal'
      ? setting('wal_level', 'replica', 'Archiving needs more than minimal. A change takes a restart.')
      : []),
    ...setting('archive_mode', 'on', 'A change takes a restart. For the settings below, a reload is enough.'),
    ...(now.get('archive_library') ? setting('archive_library', '', 'It cannot be used beside a command.') : []),
    ...setting('archive_command', archiveCommand, 'While it fails, the server keeps its WAL and pg_wal grows.'),
    ...setting('archive_timeout', '60s', 'The longest that a commit on a quiet server waits to be archived.'),
    // Patroni leaves out a setting that its server does not know.
    ...(version === null || factsOf(version).hasWalSummaries
      ? setting('summarize_wal', 'on', 'Lets a backup read only the pages that changed.')
      : []),
  ];
}

/** A file for postgresql.conf to include. */
export function settingsFile(cluster: InstalledCluster, settings: readonly ServerSetting[]): SetupFile {
  const lines = settings.flatMap(({ name, value, why }) => [`# ${why}`, formatSetting(name, value).trimEnd()]);
  return setupFile(`${cluster.prefix}-postgresql.conf`, join(dirname(cluster.configFile), INCLUDED_NAME), lines);
}

export function shellLine(words: readonly string[]): string {
  return words.map((word) => (/^[\w-]+=[\w@%+:,./-]+$/.test(word) ? word : shellWord(word))).join(' ');
}

function serverCommand([, ...words]: readonly string[]): string {
  // The shell sets the variables itself, which saves starting env for every segment.
  const programAt = words.findIndex((word) => word.startsWith('/'));
  const variables = words.slice(0, programAt).map((word) => word.replace(/(?<==).*/, shellWord));
  return [...variables, shellLine(words.slice(programAt))].join(' ').replaceAll('%', '%%');
}

/** YAML to merge into a node's configuration. A string in JSON is one in YAML too. */
export function patroniFile(
  cluster: InstalledCluster,
  settings: readonly ServerSetting[],
  commands: CommandLines,
): SetupFile {
  // For pg_rewind, Patroni may run it itself: from its own directory, and without a shell.
  const restoreCommand = `${shellLine(commands.of(WAL_FETCH)).replaceAll('%', '%%')} %f "%p"`;
  const layout = cluster.walDir === null ? [] : ['--wal-dir', checkWritable(cluster.walDir)];
  const clone = commands.clone();
  return setupFile(`${cluster.prefix}-patroni.yml`, null, [
    ...(clone
      ? bootstrapLines([...clone, ...layout])
      : ['# For the bootstrap of a point-in-time clone, run setup with --clone-from.']),
    'postgresql:',
    '  parameters:',
    ...settings.flatMap(({ name, value, why }) => [`    # ${why}`, `    ${name}: ${JSON.stringify(value)}`]),
    '  recovery_conf:',
    '    # Lets a standby catch up from the archive, and pg_rewind find old WAL.',
    `    restore_command: ${JSON.stringify(restoreCommand)}`,
    '  create_replica_methods:',
    '    - direct_backup',
    '    - basebackup',
    '  direct_backup:',
    ...methodLines([...commands.of(RESTORE), '--standby', '--keep-archiving', ...layout]),
    '    # Patroni empties the directory first.',
    '    keep_data: false',
    '    # With true, a node that has only what was archived could become the leader.',
    '    no_leader: false',
  ]);
}

function bootstrapLines(words: readonly string[]): string[] {
  return [
    'bootstrap:',
    '  method: direct_backup',
    '  direct_backup:',
    ...methodLines(words),
    '    # Or Patroni would drop any recovery that is left to the server.',
    '    keep_existing_recovery_conf: true',
  ];
}

function methodLines(words: readonly string[]): string[] {
  return [
    `    command: ${JSON.stringify(shellLine(words))}`,
    '    # Or Patroni would append --scope, --datadir and the like.',
    '    no_params: true',
  ];
}
