import { join } from 'node:path';
import { encodePath } from '../../../common/paths.js';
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
} from '../../../postgres/config/seal.js';
import { formatSetting, parseSetting } from '../../../postgres/config/syntax.js';
import { effectiveSettings } from '../../../postgres/config/tree.js';
import { RECOVERY_PLAN_FILE } from '../../../postgres/file-classes.js';
import { factsOf } from '../../../postgres/versions.js';
import { RestoredConfig, terminated } from './config-files.js';
import {
  cancelledRecoverySettings,
  chooseOverrides,
  type SettingsOptions,
  warnOfMissingSniFiles,
} from './overrides.js';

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
export async function planClusterSettings(options: SettingsOptions): Promise<ClusterSettings> {
  const { dir, cluster, standby } = options;
  const warnings: string[] = [];
  const warn = (warning: string): void => void warnings.push(warning);
  const config = await RestoredConfig.open({ ...options, warn });

  const main = await config.takeOver('postgresql.conf', cluster.config.configFile, 'settings');
  const auto = await config.takeOver(AUTO_FILE, null, 'settings', { optional: true });
  const hba = await config.takeOver('pg_hba.conf', cluster.config.hbaFile, 'auth');
  const ident = await config.takeOver('pg_ident.conf', cluster.config.identFile, 'auth', { optional: true });
  const hosts = factsOf(cluster.version).hasHostsFile
    ? await config.takeOver('pg_hosts.conf', cluster.config.hostsFile ?? null, 'auth', { optional: true })
    : null;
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
  await warnOfMissingSniFiles(hosts, { dir, current, warn });
  const overrides = await chooseOverrides({ ...options, held: settingsToHold(options, earlier), current, warn });
  const unsealed = withoutSeal(config.text(AUTO_FILE));
  const kept = overrides.size > 0 ? withBlock(unsealed, overrides) : unsealed;
  const autoText = options.recovery ? withRecovery(kept, current, options.recovery(current), standby) : kept;
  if (autoText !== config.text(AUTO_FILE)) config.replace(AUTO_FILE, autoText);
  const files = config.changes().map(([path, text]) => ({ path, content: encodePath(text) }));
  return { files, autoText, settings: new Map([...current, ...overrides]), warnings };
}

/** postgresql.auto.conf without the seal, or without its hold on one setting. */
export function withoutSeal(autoText: string, only?: SealedSetting): string {
  const holds = findHolds(autoText).filter(({ name }) => name === (only ?? name));
  return withoutHolds(linesOf(autoText), holds).join('');
}

function settingsToHold({ keepArchiving, standby }: SettingsOptions, earlier: readonly Hold[]): SealedSetting[] {
  if (keepArchiving) return [];
  const mayArchive = standby && !earlier.some(({ name, isIntact }) => name === 'archive_mode' && isIntact);
  return mayArchive ? ['max_logical_replication_workers'] : ['archive_mode', 'max_logical_replication_workers'];
}

/** Appends lines that the end of recovery removes. They also cancel the original's, whose files a server may be given. */
function withRecovery(
  text: string,
  current: ReadonlyMap<string, string>,
  settings: Readonly<Record<string, string>>,
  standby: boolean | undefined,
): string {
  const cancelled = cancelledRecoverySettings(standby).filter(
    ([name, neutral]) => (current.get(name) ?? neutral) !== neutral && !(name in settings),
  );
  // PostgreSQL rejects even an empty recovery target that follows another, so ours go last.
  const lines = [...cancelled, ...Object.entries(settings)].map(
    ([name, value]) => `${formatSetting(name, value).trimEnd()} # ${RECOVERY_PLAN_FILE}\n`,
  );
  return terminated(text) + lines.join('');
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
  const block = [...overrides].map(([name, value]) => formatSetting(name, value)).join('');
  return terminated(kept) + BLOCK_START + block + BLOCK_END;
}
