import { stat } from 'node:fs/promises';
import { basename, dirname, join, resolve } from 'node:path';
import { hash128 } from '../../codec/hash.js';
import { usageError } from '../../common/errors.js';
import { linkStatus, listNames } from '../../common/live-files.js';
import { exists } from '../../common/optional-file.js';
import { encodePath, realPathOf, resolveGiven } from '../../common/paths.js';
import { accountHome, accountId, accountName } from '../../linux/accounts.js';
import { discoverConfig } from '../../postgres/config/discovery.js';
import { readSeal } from '../../postgres/config/seal.js';
import { type ConfigReader, effectiveSettings, readConfigTree } from '../../postgres/config/tree.js';
import { inspectDataDirectory } from '../../postgres/data-directory.js';
import { DATABASE_SERVICE, runningService, SERVICE_NAME } from '../../postgres/server-service.js';
import { PATRONI_FILE } from '../restore/cluster/under-patroni.js';
import type { SetupOptions } from './setup-options.js';

const DEBIAN_CONFIG = /^\/etc\/postgresql\/(\d+)\/([\w.-]+)\/postgresql\.conf$/;
const DEBIAN_DATA = /^\/var\/lib\/postgresql\/(\d+)\/([\w.-]+)$/;
const OTHER_UNIT_TYPE = /\.(socket|target|scope|slice|timer|mount|path)$/;
const NAME_LENGTH_MAX = 24;
const NAME_HASH_BYTES = 4;

/** A cluster as it is installed on this host. */
export interface InstalledCluster {
  /** Real and absolute. */
  readonly dir: string;
  /** Both are null on a Patroni node that has no data directory yet. */
  readonly version: number | null;
  readonly systemId: string | null;
  /** Where pg_wal is, if that is outside the data directory. */
  readonly walDir: string | null;
  /** Begins the name of each of its units and files. No other cluster of this host has the same. */
  readonly prefix: string;
  readonly owner: ClusterOwner;
  readonly unit: ServerUnit;
  readonly configFile: string;
  /** What the server's files set now, and what of that is from ALTER SYSTEM. */
  readonly settings: ReadonlyMap<string, string>;
  readonly alteredSettings: ReadonlyMap<string, string>;
  /** A restore's seal keeps archive_mode off. */
  readonly isSealed: boolean;
}

export interface ClusterOwner {
  readonly uid: number;
  readonly gid: number;
  readonly name: string | null;
  readonly home: string | null;
}

export async function inspectCluster(
  options: SetupOptions,
  warn: (warning: string) => void,
): Promise<InstalledCluster> {
  checkPatroniOptions(options);
  const dir = await (options.patroni && options.dir ? futurePath(resolve(options.dir)) : resolveGiven(options.dir));
  const existing = await inspectDataDirectory(dir);
  if (!existing && !(options.patroni && isVacant(dir))) {
    throw usageError(`${dir} is not a PostgreSQL data directory`, 'name the directory that SHOW data_directory gives');
  }
  const { uid, gid } = existing ? await stat(encodePath(dir)) : futureOwner(dir);
  const found = existing && (await discoverConfig({ dir, query: null, warn: () => {} })).locations.configFile;
  if (found === null && !options.patroni)
    warn(`found no postgresql.conf for ${dir}; correct its place in the steps (SHOW config_file)`);
  const configFile = found ?? join(dir, 'postgresql.conf');
  const debianName = (DEBIAN_CONFIG.exec(configFile) ?? DEBIAN_DATA.exec(dir))?.slice(1).join('-') ?? null;
  if (!options.patroni && (await exists(join(dir, PATRONI_FILE)))) {
    warn('Patroni seems to run this cluster, and it rewrites postgresql.conf; add --patroni');
  }
  const reader: ConfigReader = { locate: async (path) => path, onUnreadable: () => {} };
  const main = await readConfigTree(configFile, 'settings', reader);
  const altered = await readConfigTree(join(dir, 'postgresql.auto.conf'), 'settings', reader);
  return {
    dir,
    version: existing?.version ?? null,
    systemId: existing?.control.systemId ?? null,
    walDir: options.walDir === undefined ? await linkedWalDir(dir) : resolve(options.walDir),
    prefix: `direct-backup-${debianName ?? nameOf(dir)}`,
    owner: { uid, gid, name: accountName('user', uid), home: accountHome(uid) },
    unit: await findServerUnit({ ...options, dir, debianName }, warn),
    configFile,
    settings: effectiveSettings([main, altered]),
    alteredSettings: effectiveSettings([altered]),
    isSealed: (await readSeal(dir))?.hasOwnWal ?? false,
  };
}

function checkPatroniOptions({ patroni, cloneFrom, toTime, walDir }: SetupOptions): void {
  if (toTime !== undefined && cloneFrom === undefined) {
    throw usageError('--to-time is the moment of a clone', 'add --clone-from SOURCE');
  }
  if (!patroni && (cloneFrom ?? walDir) !== undefined) {
    throw usageError(
      "--clone-from and --wal-dir only go into Patroni's configuration",
      'add --patroni; without Patroni, restore makes a copy and takes --wal-dir',
    );
  }
}

/** The real path that a directory has, or will have once it is made. */
async function futurePath(path: string): Promise<string> {
  return (await realPathOf(path)) ?? join(await futurePath(dirname(path)), basename(path));
}

function isVacant(dir: string): boolean {
  const status = linkStatus(dir);
  return status === null || (status.isDirectory() && listNames(dir)?.length === 0);
}

/** Whoever owns the place, else whoever runs setup, else postgres: the first of them that is not root. */
function futureOwner(dir: string): Pick<ClusterOwner, 'uid' | 'gid'> {
  const place = linkStatus(dir) ?? linkStatus(dirname(dir));
  const candidates = [
    { uid: Number(place?.uid ?? 0), gid: Number(place?.gid ?? 0) },
    { uid: process.geteuid?.() ?? 0, gid: process.getegid?.() ?? 0 },
    { uid: accountId('user', 'postgres') ?? 0, gid: accountId('group', 'postgres') ?? 0 },
  ];
  const owner = candidates.find(({ uid }) => uid !== 0);
  if (owner) return owner;
  throw usageError(
    `cannot tell who will own ${dir}`,
    "make it as an empty directory of Patroni's user, or run setup as that user",
  );
}

async function linkedWalDir(dir: string): Promise<string | null> {
  const link = join(dir, 'pg_wal');
  return linkStatus(link)?.isSymbolicLink() ? realPathOf(link) : null;
}

// From the path, because clones share a system identifier.
function nameOf(dir: string): string {
  const words = basename(dir).slice(0, NAME_LENGTH_MAX).match(/\w+/g) ?? [];
  return [...words, hash128(encodePath(dir)).toString('hex', 0, NAME_HASH_BYTES)].join('-');
}

interface ServerUnit {
  readonly name: string;
  /** Debian's unit runs as root, and starts the server with an environment of its own. */
  readonly kind: 'debian' | 'patroni' | 'other';
}

interface UnitHints extends Pick<SetupOptions, 'dir' | 'unit' | 'patroni'> {
  /** `VERSION-NAME`, for a cluster in Debian's layout. */
  readonly debianName: string | null;
}

/** The service that is named, else the running server's, else the usual one. */
export async function findServerUnit(hints: UnitHints, warn: (warning: string) => void): Promise<ServerUnit> {
  const name = hints.unit === undefined ? await detectUnit(hints, warn) : checkedUnit(hints.unit);
  if (hints.patroni || /patroni/i.test(name)) return { name, kind: 'patroni' };
  return { name, kind: name.startsWith('postgresql@') ? 'debian' : 'other' };
}

async function detectUnit({ dir, debianName, patroni }: UnitHints, warn: (warning: string) => void): Promise<string> {
  const running = await runningService(dir);
  if (running !== null && DATABASE_SERVICE.test(running)) return running;
  if (debianName !== null && !patroni) return `postgresql@${debianName}.service`;
  const guess = patroni ? 'patroni.service' : 'postgresql.service';
  const why = running === null ? 'no systemd service was seen to run this cluster' : `its server runs in ${running}`;
  warn(`${why}, and ${guess} is only a guess; name its service with --unit`);
  return guess;
}

function checkedUnit(unit: string): string {
  const name = unit.endsWith('.service') ? unit : `${unit}.service`;
  if (SERVICE_NAME.test(name) && !OTHER_UNIT_TYPE.test(unit)) return name;
  throw usageError(
    `${JSON.stringify(unit)} is not the name of a systemd service`,
    'give one such as postgresql@17-main.service or patroni.service',
  );
}
