import { readdir, readFile } from 'node:fs/promises';
import { dirname, isAbsolute, join, relative, resolve } from 'node:path';
import { readIfPresent } from '../../common/optional-file.js';
import { decodePath, encodePath, isWithin, realPathOf } from '../../common/paths.js';
import type { ConfigLocations } from '../cluster-info.js';
import { VERSIONS } from '../versions.js';
import { type ConfigReader, filesOf, readConfigTree, readSettings } from './tree.js';

/** In a backup, a configuration file from outside the data directory is at this path followed by its own. */
export const SAVED_CONFIG_DIRECTORY = 'direct-backup.config';

// pg_settings hides the rows that a role may not see, where SHOW, current_setting() and pg_file_settings raise an
// error; and any error drops the session's temporary replication slot.
const LOCATIONS_SQL = `SELECT name, setting FROM pg_catalog.pg_settings
  WHERE name IN ('data_directory', 'config_file', 'hba_file', 'ident_file', 'hosts_file')`;

type Query = (sql: string) => Promise<Record<string, unknown>[]>;

/** Finds a cluster's configuration, and the files of it that copying the data directory would miss. */
export async function discoverConfig(options: {
  /** The real, absolute path of the data directory. */
  readonly dir: string;
  /** Null for a stopped cluster. */
  readonly query: Query | null;
  readonly warn: (warning: string) => void;
}): Promise<{ locations: ConfigLocations; externalFiles: string[] }> {
  const { dir, query, warn } = options;
  const locations = (query && (await askServer(dir, query))) ?? (await searchDisk(dir));
  if (locations.configFile === null) {
    warn(
      `found no postgresql.conf for ${dir}, so the backup holds NO CONFIGURATION and a restore will use defaults; ` +
        'keep a copy of it yourself, or back up while the server runs',
    );
  }
  const reader: ConfigReader = {
    onUnreadable: (path, reason) =>
      warn(`the configuration file ${path} is NOT in the backup: ${reason}; make it readable, or keep a copy yourself`),
  };
  const { configFile, hbaFile, identFile, hostsFile } = locations;
  const trees = [
    configFile && (await readConfigTree(configFile, 'settings', reader)),
    await readConfigTree(join(dir, 'postgresql.auto.conf'), 'settings', reader, { optional: true }),
    hbaFile && (await readConfigTree(hbaFile, 'auth', reader)),
    identFile && (await readConfigTree(identFile, 'auth', reader, { optional: true })),
    hostsFile && (await readConfigTree(hostsFile, 'auth', reader, { optional: true })),
  ];
  const externalFiles = new Set<string>();
  for (const { path } of trees.flatMap((tree) => (tree ? filesOf(tree) : []))) {
    if (!isWithin(path, dir) || (await realPathOf(path)) !== path) externalFiles.add(path);
  }
  return { locations, externalFiles: [...externalFiles].sort() };
}

/** The settings that the server last started with, or would take at a reload. Null unless all its files can be read. */
export async function settingsOnDisk(dir: string): Promise<Map<string, string> | null> {
  const { configFile } = await searchDisk(dir);
  if (configFile === null) return null;
  const { settings, isComplete } = await readSettings(configFile, dir);
  // A server that is stopped may be started otherwise next time, but one that is always given its settings must count.
  for (const [name, value] of await readStartOptions(dir)) settings.set(name, value);
  return isComplete ? settings : null;
}

async function askServer(dir: string, query: Query): Promise<ConfigLocations | null> {
  const settings = new Map((await query(LOCATIONS_SQL)).map((row) => [String(row.name), String(row.setting)]));
  const serverDir = settings.get('data_directory');
  if (serverDir === undefined) return null;
  // The server may know its data directory by another name: through a link, or from inside a container.
  const locate = (name: string): string | null => {
    const path = settings.get(name);
    if (!path) return null;
    return isWithin(path, serverDir) ? join(dir, relative(serverDir, path)) : resolve(dir, path);
  };
  return {
    configFile: locate('config_file'),
    hbaFile: locate('hba_file'),
    identFile: locate('ident_file'),
    ...(settings.has('hosts_file') && { hostsFile: locate('hosts_file') }),
  };
}

async function searchDisk(dir: string): Promise<ConfigLocations> {
  const own = join(dir, 'postgresql.conf');
  const lastStart = await readStartOptions(dir);
  const startDir = lastStart.get('-D');
  const named = lastStart.get('config_file') ?? (startDir && join(startDir, 'postgresql.conf'));
  // postmaster.opts is copied along with a data directory, so what it names may belong to another cluster.
  const isOwnStart = startDir !== undefined && (await realPathOf(startDir)) === dir;
  // Its own comes last: a restored Debian cluster has one that pg_ctlcluster never reads.
  for (const configFile of [...(named ? [resolve(dir, named)] : []), ...(await debianConfigFiles()), own]) {
    if ((await realPathOf(configFile)) === null) continue;
    const { settings } = await readSettings(configFile, dir);
    const dataDirectory = settings.get('data_directory');
    const belongs = dataDirectory ? (await realPathOf(dataDirectory)) === dir : configFile === named && isOwnStart;
    if (configFile !== own && !belongs) continue;
    const locate = (name: string, fallback: string): string => {
      const path = (isOwnStart ? lastStart.get(name) : undefined) ?? settings.get(name) ?? fallback;
      return isAbsolute(path) ? resolve(path) : join(dirname(configFile), path);
    };
    const facts = VERSIONS.get(Number(await readIfPresent(join(dir, 'PG_VERSION'))));
    return {
      configFile,
      hbaFile: locate('hba_file', 'pg_hba.conf'),
      identFile: locate('ident_file', 'pg_ident.conf'),
      ...(facts?.hasHostsFile && { hostsFile: locate('hosts_file', 'pg_hosts.conf') }),
    };
  }
  return { configFile: null, hbaFile: null, identFile: null };
}

/** `-D` and the settings on the server's last command line. It writes each argument in double quotes, unescaped. */
async function readStartOptions(dir: string): Promise<Map<string, string>> {
  const text = await readFile(encodePath(join(dir, 'postmaster.opts'))).then(decodePath, () => '');
  const words = /^[^"]*"(.*)"\s*$/s.exec(text)?.[1]?.split('" "') ?? [];
  const options = new Map<string, string>();
  for (const [index, word] of words.entries()) {
    const [, name, value] = /^(?:--|-c)?([\w-]+)=(.*)$/s.exec(word) ?? [];
    if (word.startsWith('-D')) options.set('-D', word.slice(2) || (words[index + 1] ?? ''));
    else if (name && value) options.set(name.replaceAll('-', '_').toLowerCase(), value);
  }
  return options;
}

/** Where Debian keeps `<major>/<cluster>/postgresql.conf`, as postgresql-common finds it. */
export function debianConfigRoot(): string {
  return process.env.PG_CLUSTER_CONF_ROOT || '/etc/postgresql';
}

async function debianConfigFiles(): Promise<string[]> {
  const children = async (path: string): Promise<string[]> =>
    (await readdir(path).catch(() => [])).sort().map((name) => join(path, name));
  const clusters = await Promise.all((await children(debianConfigRoot())).map(children));
  return clusters.flat().map((cluster) => join(cluster, 'postgresql.conf'));
}
