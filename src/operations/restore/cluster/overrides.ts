import { isAbsolute, join, relative, resolve } from 'node:path';
import { linkStatus } from '../../../common/live-files.js';
import { isWithin, realPathOf } from '../../../common/paths.js';
import type { ClusterInfo } from '../../../postgres/cluster-info.js';
import { parseAuthFields, unquoteAuthToken } from '../../../postgres/config/auth-syntax.js';
import type { Limits } from '../../../postgres/config/limits.js';
import { adoptCommandFor, holdSettings, type SealedSetting } from '../../../postgres/config/seal.js';
import { isOff } from '../../../postgres/config/syntax.js';
import { type ConfigFile, filesOf } from '../../../postgres/config/tree.js';
import { factsOf } from '../../../postgres/versions.js';

/** What tied the source to a primary, an archive or an earlier recovery, each with PostgreSQL's default. */
const RECOVERY_DEFAULTS: Readonly<Record<string, string>> = {
  primary_conninfo: '',
  primary_slot_name: '',
  promote_trigger_file: '',
  restore_command: '',
  archive_cleanup_command: '',
  recovery_end_command: '',
  recovery_min_apply_delay: '0',
  recovery_target: '',
  recovery_target_lsn: '',
  recovery_target_name: '',
  recovery_target_time: '',
  recovery_target_xid: '',
  recovery_target_inclusive: 'on',
  recovery_target_timeline: 'latest',
  recovery_target_action: 'pause',
};

/** Those of them that a restore takes out. A standby keeps its delay, which may be what it is there for. */
export function cancelledRecoverySettings(standby = false): [name: string, neutral: string][] {
  return Object.entries(RECOVERY_DEFAULTS).filter(([name]) => !standby || name !== 'recovery_min_apply_delay');
}

/** Directories that the server writes to, each with its default inside the data directory. */
const OUTPUT_DIRECTORIES: Readonly<Record<string, string>> = {
  log_directory: 'log',
  stats_temp_directory: 'pg_stat_tmp',
};

/** With `ssl` on, the server does not start unless each of these is empty or can be read. */
const TLS_FILES: Readonly<Record<string, string>> = {
  ssl_cert_file: 'server.crt',
  ssl_key_file: 'server.key',
  ssl_ca_file: '',
  ssl_crl_file: '',
  ssl_crl_dir: '',
  ssl_dh_params_file: '',
};

/** In pg_hosts.conf, host names come before the certificate, the key and the CA, and a passphrase command after them. */
const SNI_FILE_FIELDS = { from: 1, until: 4 };

/** Where a cluster is restored, and what it is to be. */
export interface SettingsOptions {
  readonly dir: string;
  /** The data directory that was backed up. */
  readonly sourceDir: string;
  readonly cluster: ClusterInfo;
  /** It replaces the original, so it gets no seal, and loses any that the backup has. */
  readonly keepArchiving: boolean;
  /** A standby must archive after a failover, so only its subscriptions are held. It keeps its logs and its delay. */
  readonly standby?: boolean | undefined;
  /** The archive has other WAL where this cluster's would go. */
  readonly walClashes?: boolean | undefined;
  /** What the server needs at least, if it is to recover from an archive or as a standby. */
  readonly limits?: Limits | undefined;
  /** Settings that last until the server ends its recovery, from those that the restored files set. They win over all others. */
  readonly recovery?: ((current: ReadonlyMap<string, string>) => Readonly<Record<string, string>>) | undefined;
  /** For a caller that fetches each file of `dir` only when it is wanted. */
  readonly beforeRead?: (location: string) => Promise<void>;
}

interface Context extends SettingsOptions {
  readonly held: readonly SealedSetting[];
  /** What the restored files set. */
  readonly current: ReadonlyMap<string, string>;
  readonly warn: (warning: string) => void;
}

/**
 * The settings that cut a restored cluster loose from its source. Apart from the seal and the limits, only those
 * that the source set are named, so none is unknown to its version of PostgreSQL.
 */
export async function chooseOverrides(context: Context): Promise<Map<string, string>> {
  const { current, warn } = context;
  const overrides = new Map([
    ...outputOverrides(context),
    ...(await tlsOverrides(context)),
    ...sealOverrides(context),
    ...limitOverrides(context),
  ]);
  if (current.get('synchronous_standby_names')) {
    warn(
      'synchronous_standby_names is set, so commits will wait until such a standby connects; to run alone: ' +
        "ALTER SYSTEM SET synchronous_standby_names = ''; SELECT pg_reload_conf();",
    );
  }
  return overrides;
}

type Override = [name: string, value: string];

function sealOverrides({ held, walClashes = false, current, dir, warn }: Context): Override[] {
  if (held.includes('archive_mode') && !isOff(current.get('archive_mode') ?? 'off')) {
    const advice = walClashes
      ? 'its WAL would clash with that, so it can only ever archive under a --source of its own'
      : `if it replaces the original, run ${adoptCommandFor(dir)}`;
    warn(
      `WAL ARCHIVING IS OFF in the restored cluster, so that it cannot write into the original's archive; ${advice}`,
    );
  }
  return held.flatMap((name) => holdSettings(name, current, walClashes));
}

// The files say less than the server ran with if it got a limit on its command line, or one awaited a restart.
function limitOverrides({ current, limits = {}, cluster, warn }: Context): Override[] {
  const { limitDefaults } = factsOf(cluster.version);
  const raised = Object.entries(limits)
    .filter(([name, needed]) => Number(current.get(name) ?? limitDefaults[name]) < needed)
    .map(([name, needed]): Override => [name, String(needed)]);
  if (raised.length > 0) {
    warn(
      'the original ran with higher limits than the configuration files in its backup say, so ' +
        `postgresql.auto.conf now sets ${raised.map((setting) => setting.join(' = ')).join(', ')}; ALTER SYSTEM changes that`,
    );
  }
  return raised;
}

function outputOverrides({ current, dir, sourceDir, standby, warn }: Context): Override[] {
  return Object.entries(OUTPUT_DIRECTORIES).flatMap(([name, fallback]): Override[] => {
    const path = current.get(name);
    if (path === undefined || staysInside(path)) return [];
    const original = resolve(sourceDir, path);
    const isLog = name === 'log_directory';
    const collects = isLog && !isOff(current.get('logging_collector') ?? 'off');
    const isInside = isWithin(original, sourceDir);
    // A standby logs as the cluster's other members do, and an override would beat what Patroni sets for its node.
    if (standby && isLog && (!isInside || dir === sourceDir)) {
      const own = resolve(dir, path);
      if (collects && !isInside && !linkStatus(own))
        warn(`the server will not start unless it can make ${own} (log_directory); make that for its user`);
      return [];
    }
    if (isInside) return [[name, relative(sourceDir, original) || '.']];
    if (collects) {
      warn(`the server will log to ${join(dir, fallback)}, not to the original's ${path}; log_directory changes that`);
    }
    return [[name, fallback]];
  });
}

async function tlsOverrides({ current, dir, sourceDir, warn }: Context): Promise<Override[]> {
  const overrides: Override[] = [];
  for (const [name, fallback] of Object.entries(TLS_FILES)) {
    let path = current.get(name) ?? fallback;
    if (path === '') continue;
    if (!staysInside(path) && isWithin(resolve(sourceDir, path), sourceDir)) {
      path = relative(sourceDir, resolve(sourceDir, path)) || '.';
      overrides.push([name, path]);
    }
    // Turning TLS off instead would let passwords and data cross the network in the clear.
    if (!isOff(current.get('ssl') ?? 'off') && (await realPathOf(resolve(dir, path))) === null) {
      warn(
        `the server will not start until ${resolve(dir, path)} (${name}) exists on this host; ` +
          `put it there, or add ssl = off to ${join(dir, 'postgresql.auto.conf')}`,
      );
    }
  }
  return overrides;
}

function staysInside(path: string): boolean {
  return !isAbsolute(path) && join(path).split('/')[0] !== '..';
}

/** The certificates and keys that pg_hosts.conf names. Like ssl_key_file, one outside the data directory is not backed up. */
export async function warnOfMissingSniFiles(
  hosts: ConfigFile | null,
  { dir, current, warn }: Pick<Context, 'dir' | 'current' | 'warn'>,
): Promise<void> {
  if (!hosts || ['ssl', 'ssl_sni'].some((name) => isOff(current.get(name) ?? 'off'))) return;
  const named = filesOf(hosts)
    .flatMap(({ lines }) => lines.map(({ text }) => parseAuthFields(text)))
    // An include has two fields, and an entry at least three.
    .flatMap((fields) => (fields.length > 2 ? fields.slice(SNI_FILE_FIELDS.from, SNI_FILE_FIELDS.until) : []))
    .map(([token = '']) => resolve(dir, unquoteAuthToken(token)));
  for (const path of new Set(named)) {
    if ((await realPathOf(path)) !== null) continue;
    warn(
      `the server will not start until ${path} exists on this host; ` +
        `put it there, or correct its line in ${join(dir, 'pg_hosts.conf')}`,
    );
  }
}
