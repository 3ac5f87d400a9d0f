import { isAbsolute, join, relative, resolve } from 'node:path';
import { isWithin } from '../io/path-bytes.js';
import { realPathOf } from '../io/real-path.js';
import { isOff } from '../postgres/config-syntax.js';
import { LIMIT_DEFAULTS, type Limits } from '../postgres/limits.js';
import { adoptCommandFor, holdSettings, type SealedSetting } from '../postgres/seal.js';

/** What tied the source to a primary, an archive or an earlier recovery, each with PostgreSQL's default. */
export const RECOVERY_DEFAULTS: Readonly<Record<string, string>> = {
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

interface Context {
  readonly dir: string;
  readonly sourceDir: string;
  readonly held: readonly SealedSetting[];
  readonly walClashes?: boolean | undefined;
  readonly limits?: Limits | undefined;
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
function limitOverrides({ current, limits = {}, warn }: Context): Override[] {
  const raised = Object.entries(limits)
    .filter(([name, needed]) => Number(current.get(name) ?? LIMIT_DEFAULTS[name]) < needed)
    .map(([name, needed]): Override => [name, String(needed)]);
  if (raised.length > 0) {
    warn(
      'the original ran with higher limits than the configuration files in its backup say, so ' +
        `postgresql.auto.conf now sets ${raised.map((setting) => setting.join(' = ')).join(', ')}; ALTER SYSTEM changes that`,
    );
  }
  return raised;
}

function outputOverrides({ current, dir, sourceDir, warn }: Context): Override[] {
  return Object.entries(OUTPUT_DIRECTORIES).flatMap(([name, fallback]): Override[] => {
    const path = current.get(name);
    if (path === undefined || staysInside(path)) return [];
    const original = resolve(sourceDir, path);
    if (isWithin(original, sourceDir)) return [[name, relative(sourceDir, original) || '.']];
    if (name === 'log_directory' && !isOff(current.get('logging_collector') ?? 'off')) {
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
