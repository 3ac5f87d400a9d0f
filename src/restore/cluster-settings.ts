import { join } from 'node:path';
import { encodePath } from '../io/path-bytes.js';
import type { ClusterInfo } from '../postgres/cluster-info.js';
import { formatSetting, parseSetting } from '../postgres/config-syntax.js';
import { effectiveSettings } from '../postgres/config-tree.js';
import { RECOVERY_PLAN_FILE } from '../postgres/file-classes.js';
import type { Limits } from '../postgres/limits.js';
import {
  AUTO_FILE,
  BLOCK_END,
  BLOCK_START,
  findHolds,
  type Hold,
  linesOf,
  SEALED_NAMES,
  type SealedSetting,
  withoutHolds,
} from '../postgres/seal.js';
import { RestoredConfig } from './cluster-settings-files.js';
import { chooseOverrides, RECOVERY_DEFAULTS } from './cluster-settings-overrides.js';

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
  /** It replaces the original, so it gets no seal, and loses any that the backup has. */
  readonly keepArchiving: boolean;
  /** A standby must archive after a failover, so only its subscriptions are held. */
  readonly standby?: boolean | undefined;
  /** The archive has other WAL where this cluster's would go. */
  readonly walClashes?: boolean | undefined;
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

  // The backup may be of a sealed copy. The new seal is to stand on the original's values too.
  const earlier = findHolds(auto?.lines.map(({ text }) => text).join('') ?? '');
  const current = effectiveSettings([main, auto && { ...auto, lines: withoutHolds(auto.lines, earlier) }]);
  const overrides = await chooseOverrides({ ...options, held: settingsToHold(options, earlier), current, warn });
  const unsealed = withoutSeal(config.text(AUTO_FILE));
  const kept = overrides.size > 0 ? withBlock(unsealed, overrides) : unsealed;
  const autoText = options.recovery ? withRecovery(kept, current, options.recovery(current)) : kept;
  if (autoText !== config.text(AUTO_FILE)) config.replace(AUTO_FILE, autoText);
  const files = config.changes().map(([path, text]) => ({ path, content: encodePath(text) }));
  return { files, autoText, settings: new Map([...current, ...overrides]), warnings };
}

/** postgresql.auto.conf without the seal, or without its hold on one setting. */
export function withoutSeal(autoText: string, only?: SealedSetting): string {
  const holds = findHolds(autoText).filter(({ name }) => name === (only ?? name));
  return withoutHolds(linesOf(autoText), holds).join('');
}

function settingsToHold(
  { keepArchiving, standby }: { readonly keepArchiving: boolean; readonly standby?: boolean | undefined },
  earlier: readonly Hold[],
): SealedSetting[] {
  if (keepArchiving) return [];
  const mayArchive = standby && !earlier.some(({ name, isIntact }) => name === 'archive_mode' && isIntact);
  return mayArchive ? ['max_logical_replication_workers'] : ['archive_mode', 'max_logical_replication_workers'];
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
  // What is left of a sealed setting is the original's own, and comes back when the seal goes.
  const isSetAnew = (name: string): boolean => overrides.has(name) && !SEALED_NAMES.some((sealed) => sealed === name);
  let kept = '';
  let isInBlock = false;
  for (const line of linesOf(text)) {
    if (line === BLOCK_START || line === BLOCK_END) isInBlock = line === BLOCK_START;
    else if (!isInBlock || !isSetAnew(parseSetting(line)?.name ?? '')) kept += line;
  }
  if (kept !== '' && !kept.endsWith('\n')) kept += '\n';
  return kept + BLOCK_START + [...overrides].map(([name, value]) => formatSetting(name, value)).join('') + BLOCK_END;
}
