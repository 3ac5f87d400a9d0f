import { dirname, join } from 'node:path';
import { shellWord } from '../io/shell-word.js';
import { formatSetting } from '../postgres/config-syntax.js';
import type { CommandLines } from './command-lines.js';
import { RESTORE, WAL_FETCH, WAL_PUSH } from './jobs.js';
import { type SetupFile, setupFile } from './setup-file.js';
import type { Site } from './site.js';

export const INCLUDED_NAME = 'direct-backup.conf';
const SUMMARIES_VERSION_MIN = 17;

export interface ServerSetting {
  readonly name: string;
  readonly value: string;
  readonly why: string;
}

export function serverSettings(site: Site, commands: CommandLines, patroni: boolean): ServerSetting[] {
  const { settings: now, version } = site;
  const setting = (name: string, value: string, why: string): ServerSetting[] => [{ name, value, why }];
  const archiveCommand = `${serverCommand(commands.of(WAL_PUSH), site, patroni)} "%p"`;
  return [
    ...(now.get('wal_level')?.toLowerCase() === 'minimal'
      ? setting('wal_level', 'replica', 'Archiving needs more than minimal. A change takes a restart.')
      : []),
    ...setting('archive_mode', 'on', 'A change takes a restart. For the settings below, a reload is enough.'),
    ...(now.get('archive_library') ? setting('archive_library', '', 'It cannot be used beside a command.') : []),
    ...setting('archive_command', archiveCommand, 'While it fails, the server keeps its WAL and pg_wal grows.'),
    ...setting('archive_timeout', '60s', 'The longest that a commit on a quiet server waits to be archived.'),
    ...(version >= SUMMARIES_VERSION_MIN
      ? setting('summarize_wal', 'on', 'Lets a backup read only the pages that changed.')
      : []),
  ];
}

/** A file for postgresql.conf to include. */
export function settingsFile(site: Site, settings: readonly ServerSetting[]): SetupFile {
  const lines = settings.flatMap(({ name, value, why }) => [`# ${why}`, formatSetting(name, value).trimEnd()]);
  return setupFile(`${site.prefix}-postgresql.conf`, join(dirname(site.configFile), INCLUDED_NAME), lines);
}

/** A string in JSON is one in YAML too. */
export function patroniFile(site: Site, settings: readonly ServerSetting[], commands: CommandLines): SetupFile {
  const restoreCommand = `${serverCommand(commands.of(WAL_FETCH), site, true)} %f "%p"`;
  return setupFile(`${site.prefix}-patroni.yml`, null, [
    'postgresql:',
    '  parameters:',
    ...settings.flatMap(({ name, value, why }) => [`    # ${why}`, `    ${name}: ${JSON.stringify(value)}`]),
    '  recovery_conf:',
    '    # A standby that needs the archive and cannot reach it stops, and Patroni starts it again.',
    `    restore_command: ${JSON.stringify(restoreCommand)}`,
    '  create_replica_methods:',
    '    - direct_backup',
    '    - basebackup',
    '  direct_backup:',
    `    command: ${JSON.stringify(shellLine([...commands.of(RESTORE), '--standby', '--keep-archiving']))}`,
    '    # Or Patroni would append --scope, --role, --datadir and --connstring.',
    '    no_params: true',
    '    # Patroni empties the directory first.',
    '    keep_data: false',
    '    # With true, a node that has only what was archived could become the leader.',
    '    no_leader: false',
  ]);
}

export function shellLine(words: readonly string[]): string {
  return words.map((word) => (/^[\w-]+=[\w@%+:,./-]+$/.test(word) ? word : shellWord(word))).join(' ');
}

function serverCommand([, ...words]: readonly string[], { dir }: Site, patroni: boolean): string {
  // The shell sets the variables itself, which saves starting env for every segment.
  const programAt = words.findIndex((word) => word.startsWith('/'));
  const variables = words.slice(0, programAt).map((word) => word.replace(/(?<==).*/, shellWord));
  // Around pg_rewind, Patroni runs these commands from its own directory. A copy of the cluster must stay in its own.
  const enter = patroni ? [`test -f PG_VERSION || cd ${shellWord(dir)};`] : [];
  return [...enter, ...variables, shellLine(words.slice(programAt))].join(' ').replaceAll('%', '%%');
}
