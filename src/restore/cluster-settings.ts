import { join } from 'node:path';
import { encodePath } from '../io/path-bytes.js';
import type { ClusterInfo } from '../postgres/cluster-info.js';
import { formatSetting, parseSetting } from '../postgres/config-syntax.js';
import { effectiveSettings } from '../postgres/config-tree.js';
import { RECOVERY_PLAN_FILE } from '../postgres/file-classes.js';
import type { Limits } from '../postgres/limits.js';
import { RestoredConfig } from './cluster-settings-files.js';
import { chooseOverrides, RECOVERY_DEFAULTS } from './cluster-settings-overrides.js';
import { AUTO_FILE } from './replay-lock.js';

const BLOCK_START = '# Begin settings added by direct-backup restore\n';
const BLOCK_END = '# End settings added by direct-backup restore\n';
const LOCAL_ACCESS_ONLY =
  '# Written by direct-backup restore: the backup lacks the original rules.\nlocal all all peer\n';

export interface ClusterSettings {
  readonly files: { path: string; content: Buffer }[];
  /** All of postgresql.auto.conf, whether it is among them or not. */
  readonly autoText: string;
  /** What those files set, once recovery is over. */
  readonly settings: ReadonlyMap<string, string>;
  readonly warnings: string[];
}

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
  readonly limits?: Limits | undefined;
  /** Settings that last until the server ends its recovery, from those that the restored files set. They win over all others. */
  readonly recovery?: ((current: ReadonlyMap<string, string>) => Readonly<Record<string, string>>) | undefined;
  /** For a caller that fetches each file of `dir` only when it is wanted. */
  readonly beforeRead?: (location: string) => Promise<void>;
}): Promise<ClusterSettings> {
  const { dir, sourceDir, cluster } = options;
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

  const current = effectiveSettings([main, auto]);
  const overrides = await chooseOverrides({ ...options, current, warn });
  const kept = overrides.size > 0 ? withBlock(config.text(AUTO_FILE), overrides) : config.text(AUTO_FILE);
  const autoText = options.recovery ? withRecovery(kept, current, options.recovery(current)) : kept;
  if (autoText !== config.text(AUTO_FILE)) config.replace(AUTO_FILE, autoText);
  const files = config.changes().map(([path, text]) => ({ path, content: encodePath(text) }));
  return { files, autoText, settings: new Map([...current, ...overrides]), warnings };
}

/** Appends lines that the end of recovery removes. They also cancel the original's, whose files a server may be given. */
function withRecovery(
  text: string,
  current: ReadonlyMap<string, string>,
  settings: Readonly<Record<string, string>>,
): string {
  const cancelled = Object.entries(RECOVERY_DEFAULTS).filter(
    ([name, neutral]) => (current.get(name) ?? neutral) !== neutral && !(name in settings),
  );
  // PostgreSQL rejects even an empty recovery target that follows another, so ours go last.
  const lines = [...cancelled, ...Object.entries(settings)].map(
    ([name, value]) => `${formatSetting(name, value).trimEnd()} # ${RECOVERY_PLAN_FILE}\n`,
  );
  return text + (text === '' || text.endsWith('\n') ? '' : '\n') + lines.join('');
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
