import { existsSync, statSync } from 'node:fs';
import { dirname, join, resolve } from 'node:path';
import { adoptCommandFor } from '../../postgres/config/seal.js';
import { resolveRepository } from '../../repository/input.js';
import { launcherPath } from '../restore/recovery/restore-command.js';
import type { ClusterOwner, InstalledCluster } from './cluster.js';
import type { CommandLines } from './files/command-lines.js';
import { flagsOf } from './files/flags.js';
import { DEFAULT_RULES, hasRule, INIT, PRUNE } from './files/jobs.js';
import type { ServerSetting } from './files/server-settings.js';
import { backpressureUser } from './files/units.js';
import { RETENTION_OPTIONS } from './option-names.js';
import type { SetupOptions } from './setup-options.js';

const READ = 0o4;
const SEARCH = 0o1;

/** What the administrator should know before installing. */
export function cautions(
  cluster: InstalledCluster,
  commands: CommandLines,
  settings: readonly ServerSetting[],
  options: SetupOptions,
  backpressure = true,
): string[] {
  const { fallbackRepository } = commands;
  return [
    ...(fallbackRepository === null
      ? []
      : [`no repository was named, so backups and WAL go to ${fallbackRepository}, on this same host; add --repo URL`]),
    ...(commands.canRun(PRUNE)
      ? aboutRetention(commands, options)
      : [
          `without a data directory or --source, nothing says which cluster this is, so this node gets no prune, verify or drill; run setup again once Patroni has made ${cluster.dir}`,
        ]),
    ...aboutSettings(cluster, settings),
    ...aboutAccess(cluster, commands, options, backpressure),
  ];
}

function aboutRetention(commands: CommandLines, options: SetupOptions): string[] {
  const configured = options.configuration?.settingsOf?.(PRUNE.command) ?? {};
  if (hasRule(options) || hasRule(configured)) return [];
  const { reposWithRules = [] } = configured;
  if (reposWithRules.length === 0) {
    const rules = flagsOf(DEFAULT_RULES, RETENTION_OPTIONS).join(' ');
    return [`no --keep rule was given, so the prune timer deletes whatever of this cluster ${rules} does not keep`];
  }
  const unruled = commands.settingsOf(PRUNE).repos?.filter((repo) => !reposWithRules.includes(repo)) ?? [];
  return unruled.map((repo) => `the repository ${repo} has no keep rule, so prune deletes no backup there`);
}

// The old commands are not quoted: they can hold secrets.
function aboutSettings(
  { dir, isSealed, settings: now, alteredSettings }: InstalledCluster,
  settings: readonly ServerSetting[],
): string[] {
  const command = now.get('archive_command');
  const hasOtherTool = now.get('archive_library') || (command && !/direct-backup'? wal-push/.test(command));
  return [
    ...(hasOtherTool
      ? [
          'these settings REPLACE the present way of archiving, whose archive then gets no more WAL; to feed both, join the commands with &&',
        ]
      : []),
    ...(now.get('archive_mode') === 'always'
      ? ['archive_mode changes from always to on: a standby will not archive']
      : []),
    ...settings
      .filter(({ name, value }) => (alteredSettings.get(name) ?? value) !== value)
      .map(({ name }) =>
        isSealed && name === 'archive_mode'
          ? `this is a sealed copy, which archives nothing; if it replaces the original, run ${adoptCommandFor(dir)}`
          : `postgresql.auto.conf overrides the new ${name}; run ALTER SYSTEM RESET ${name}`,
      ),
  ];
}

function aboutAccess(
  cluster: InstalledCluster,
  commands: CommandLines,
  options: SetupOptions,
  backpressure: boolean,
): string[] {
  const { owner } = cluster;
  const configs = (options.configuration?.paths ?? []).map((path) => resolve(path));
  const run = [process.execPath, launcherPath(), ...configs];
  const { keyFile } = commands.settingsOf(INIT);
  const keyFiles = commands.urlsOf().flatMap((url) => {
    const { secret } = resolveRepository(url, { keyFile });
    return secret && 'keyFile' in secret ? [secret.keyFile] : [];
  });
  const ownConfig = owner.home && join(owner.home, '.config/direct-backup/config.toml');
  const notRoots = backpressure && backpressureUser(cluster) === 'root' ? run.filter((path) => statOf(path)?.uid) : [];
  return [
    ...[...new Set([...run, ...keyFiles])]
      .filter((path) => !mayUse(path, owner, READ))
      .map((path) => `the cluster's owner (${owner.name ?? owner.uid}) needs ${path}, and seems unable to read it`),
    ...notRoots.map((path) => `backpressure runs as root and trusts ${path}, which another user owns; give it to root`),
    ...(ownConfig && configs.length === 0 && existsSync(ownConfig)
      ? [`the jobs will read ${ownConfig}, which setup did not; run it again with --config ${ownConfig}`]
      : []),
  ];
}

/** By the permission bits alone: access lists and further groups can allow more. */
function mayUse(path: string, owner: ClusterOwner, bit: number): boolean {
  const stats = statOf(path);
  if (!stats) return false;
  const shift = stats.uid === owner.uid ? 6 : stats.gid === owner.gid ? 3 : 0;
  const allowed = owner.uid === 0 || ((stats.mode >> shift) & bit) !== 0;
  return allowed && (path === '/' || mayUse(dirname(path), owner, SEARCH));
}

function statOf(path: string): { uid: number; gid: number; mode: number } | null {
  try {
    return statSync(path);
  } catch {
    return null;
  }
}
