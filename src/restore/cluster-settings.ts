import { join } from 'node:path';
import { BackupError } from '../errors.js';
import { encodePath } from '../io/path-bytes.js';
import type { ClusterInfo } from '../postgres/cluster-info.js';
import { formatSetting, parseSetting } from '../postgres/config-syntax.js';
import { effectiveSettings } from '../postgres/config-tree.js';
import type { ControlFile } from '../postgres/control-file.js';
import { RestoredConfig } from './cluster-settings-files.js';
import { chooseOverrides } from './cluster-settings-overrides.js';

const AUTO_FILE = 'postgresql.auto.conf';
const BLOCK_START = '# Begin settings added by direct-backup restore\n';
const BLOCK_END = '# End settings added by direct-backup restore\n';
const LOCAL_ACCESS_ONLY =
  '# Written by direct-backup restore: the backup lacks the original rules.\nlocal all all peer\n';

/**
 * Works out the configuration with which `pg_ctl -D dir start` brings up the restored cluster without reaching for
 * the files, archive or primary of the one that was backed up. Writes nothing. A returned file may replace a symbolic
 * link, and must not be written through it.
 */
export async function planClusterSettings(options: {
  readonly dir: string;
  /** The data directory that was backed up. */
  readonly sourceDir: string;
  readonly cluster: ClusterInfo;
  readonly keepArchiving: boolean;
  /** What the server needs at least, if it is to recover from an archive or as a standby. */
  readonly limits?: ControlFile['limits'] | undefined;
  /** Further settings for postgresql.auto.conf. They win over all others. */
  readonly settings?: Readonly<Record<string, string>>;
  /** For a caller that fetches each file of `dir` only when it is wanted. */
  readonly beforeRead?: (location: string) => Promise<void>;
}): Promise<{ files: { path: string; content: Buffer }[]; warnings: string[] }> {
  const { dir, sourceDir, cluster, settings = {} } = options;
  for (const [name, value] of Object.entries(settings)) checkSetting(name, value);
  const warnings: string[] = [];
  const warn = (warning: string): void => void warnings.push(warning);
  const config = await RestoredConfig.open(dir, sourceDir, warn, options.beforeRead);

  const main = await config.adopt('postgresql.conf', cluster.config.configFile, 'settings');
  const auto = await config.adopt(AUTO_FILE, null, 'settings', { optional: true });
  const hba = await config.adopt('pg_hba.conf', cluster.config.hbaFile, 'auth');
  const ident = await config.adopt('pg_ident.conf', cluster.config.identFile, 'auth', { optional: true });
  if (!main) {
    config.replace('postgresql.conf', '# Written by direct-backup restore: the backup lacks the original settings.\n');
    warn(`the server will start with DEFAULT SETTINGS; put your own in ${join(dir, 'postgresql.conf')}`);
  }
  if (!hba) {
    config.replace('pg_hba.conf', LOCAL_ACCESS_ONLY);
    warn(`the server will accept ONLY LOCAL peer connections; put your own rules in ${join(dir, 'pg_hba.conf')}`);
  }
  if (!ident) config.replace('pg_ident.conf', '');

  const overrides = await chooseOverrides({ ...options, current: effectiveSettings([main, auto]), warn });
  for (const [name, value] of Object.entries(settings)) {
    // PostgreSQL rejects even an empty recovery target that follows another, so these go last.
    overrides.delete(name.toLowerCase());
    overrides.set(name.toLowerCase(), value);
  }
  if (overrides.size > 0) config.replace(AUTO_FILE, withBlock(config.text(AUTO_FILE), overrides));
  return { files: config.changes().map(([path, text]) => ({ path, content: encodePath(text) })), warnings };
}

/**
 * Appends the overrides. The block of an earlier restore loses its markers and what is set anew; the rest of it stays,
 * because the cluster that was backed up ran with it.
 */
function withBlock(text: string, overrides: ReadonlyMap<string, string>): string {
  let kept = '';
  let isInBlock = false;
  for (const line of text.split(/(?<=\n)/)) {
    if (line === BLOCK_START || line === BLOCK_END) isInBlock = line === BLOCK_START;
    else if (!isInBlock || !overrides.has(parseSetting(line)?.name ?? '')) kept += line;
  }
  if (kept !== '' && !kept.endsWith('\n')) kept += '\n';
  return kept + BLOCK_START + [...overrides].map(([name, value]) => formatSetting(name, value)).join('') + BLOCK_END;
}

function checkSetting(name: string, value: string): void {
  if (parseSetting(formatSetting(name, ''))?.name === name.toLowerCase() && !value.includes('\0')) return;
  throw new BackupError('USAGE', `cannot write the setting ${JSON.stringify(name)} to ${AUTO_FILE}`, {
    hint: 'use the name of a PostgreSQL setting, and a value without NUL characters',
  });
}
