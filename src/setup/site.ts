import { stat } from 'node:fs/promises';
import { basename, join } from 'node:path';
import { hash128 } from '../codec/hash.js';
import { BackupError } from '../errors.js';
import { accountHome, accountName } from '../io/accounts.js';
import { exists } from '../io/optional-file.js';
import { encodePath } from '../io/path-bytes.js';
import { resolveGiven } from '../io/real-path.js';
import { discoverConfig } from '../postgres/config-discovery.js';
import { type ConfigReader, effectiveSettings, readConfigTree } from '../postgres/config-tree.js';
import { inspectDataDirectory } from '../postgres/data-directory.js';
import { readSeal } from '../postgres/seal.js';
import { findServerUnit, type ServerUnit } from './server-unit.js';
import type { SetupOptions } from './setup-options.js';

const DEBIAN_CONFIG = /^\/etc\/postgresql\/(\d+)\/([\w.-]+)\/postgresql\.conf$/;
const DEBIAN_DATA = /^\/var\/lib\/postgresql\/(\d+)\/([\w.-]+)$/;
const NAME_LENGTH_MAX = 24;
const NAME_HASH_BYTES = 4;

/** A cluster as it is installed on this host. */
export interface Site {
  /** Real and absolute. */
  readonly dir: string;
  readonly version: number;
  readonly systemId: string;
  /** Begins the name of each of its units and files. No other cluster of this host has the same. */
  readonly prefix: string;
  readonly owner: Owner;
  readonly unit: ServerUnit;
  readonly configFile: string;
  /** What the server's files set now, and what of that is from ALTER SYSTEM. */
  readonly settings: ReadonlyMap<string, string>;
  readonly alteredSettings: ReadonlyMap<string, string>;
  /** A restore's seal keeps archive_mode off. */
  readonly isSealed: boolean;
}

export interface Owner {
  readonly uid: number;
  readonly gid: number;
  readonly name: string | null;
  readonly home: string | null;
}

export async function surveySite(options: SetupOptions, warn: (warning: string) => void): Promise<Site> {
  const dir = await resolveGiven(options.dir);
  const cluster = await inspectDataDirectory(dir);
  if (!cluster) {
    throw new BackupError('USAGE', `${dir} is not a PostgreSQL data directory`, {
      hint: 'name the directory that SHOW data_directory gives',
    });
  }
  const { uid, gid } = await stat(encodePath(dir));
  const found = (await discoverConfig({ dir, query: null, warn: () => {} })).locations.configFile;
  if (found === null) warn(`found no postgresql.conf for ${dir}; correct its place in the steps (SHOW config_file)`);
  const configFile = found ?? join(dir, 'postgresql.conf');
  const debianName = (DEBIAN_CONFIG.exec(configFile) ?? DEBIAN_DATA.exec(dir))?.slice(1).join('-') ?? null;
  if (!options.patroni && (await exists(join(dir, 'patroni.dynamic.json')))) {
    warn('Patroni seems to run this cluster, and it rewrites postgresql.conf; add --patroni');
  }
  const reader: ConfigReader = { locate: async (path) => path, onUnreadable: () => {} };
  const main = await readConfigTree(configFile, 'settings', reader);
  const altered = await readConfigTree(join(dir, 'postgresql.auto.conf'), 'settings', reader);
  return {
    dir,
    version: cluster.version,
    systemId: cluster.control.systemId,
    prefix: `direct-backup-${debianName ?? nameOf(dir)}`,
    owner: { uid, gid, name: accountName('user', uid), home: accountHome(uid) },
    unit: await findServerUnit({ ...options, dir, debianName }, warn),
    configFile,
    settings: effectiveSettings([main, altered]),
    alteredSettings: effectiveSettings([altered]),
    isSealed: (await readSeal(dir))?.hasOwnWal ?? false,
  };
}

// From the path, because clones share a system identifier.
function nameOf(dir: string): string {
  const words = basename(dir).slice(0, NAME_LENGTH_MAX).match(/\w+/g) ?? [];
  return [...words, hash128(encodePath(dir)).toString('hex', 0, NAME_HASH_BYTES)].join('-');
}
