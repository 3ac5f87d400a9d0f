import { readdir, readFile } from 'node:fs/promises';
import { dirname, isAbsolute, join, relative, resolve } from 'node:path';
import { decodePath, encodePath, isWithin } from '../io/path-bytes.js';
import { realPathOf } from '../io/real-path.js';
import type { ConfigLocations } from './cluster-info.js';
import { type ConfigReader, effectiveSettings, filesOf, readConfigTree } from './config-tree.js';

/** In a backup, a configuration file from outside the data directory is at this path followed by its own. */
export const SAVED_CONFIG_DIRECTORY = 'direct-backup.config';

const DEBIAN_CONFIG_ROOT = '/etc/postgresql';

// pg_settings hides the rows that a role may not see, where SHOW, current_setting() and pg_file_settings raise an
// error; and any error drops the session's temporary replication slot.
const LOCATIONS_SQL = `SELECT name, setting FROM pg_catalog.pg_settings
  WHERE name IN ('data_directory', 'config_file', 'hba_file', 'ident_file')`;

type Query = (sql: string) => Promise<Record<string, unknown>[]>;

/** Finds a cluster's configuration, and the files of it that copying the data directory would miss. */
export async function discoverConfig(options: {
  /** The real, absolute path of the data directory. */
  readonly dir: string;
  /** Null for a stopped cluster. */
  readonly query: Query | null;
  readonly warn: (warning: string) => void;
  /** Where Debian keeps `<major>/<cluster>/postgresql.conf`. */
  readonly debianRoot?: string;
}): Promise<{ locations: ConfigLocations; externalFiles: string[] }> {
  const { dir, query, warn, debianRoot = DEBIAN_CONFIG_ROOT } = options;
  const locations = (query && (await askServer(dir, query))) ?? (await searchDisk(dir, debianRoot));
  if (locations.configFile === null) {
    warn(
      `found no postgresql.conf for ${dir}, so the backup holds NO CONFIGURATION and a restore will use defaults; ` +
        'keep a copy of it yourself, or back up while the server runs',
    );
  }
  const reader = readInPlace((path, reason) =>
    warn(`the configuration file ${path} is NOT in the backup: ${reason}; make it readable, or keep a copy yourself`),
  );
  const { configFile, hbaFile, identFile } = locations;
  const trees = [
    configFile && (await readConfigTree(configFile, 'settings', reader)),
    await readConfigTree(join(dir, 'postgresql.auto.conf'), 'settings', reader, { optional: true }),
    hbaFile && (await readConfigTree(hbaFile, 'auth', reader)),
    identFile && (await readConfigTree(identFile, 'auth', reader, { optional: true })),
  ];
  const externalFiles = new Set<string>();
  for (const { path } of trees.flatMap((tree) => (tree ? filesOf(tree) : []))) {
    if (!isWithin(path, dir) || (await realPathOf(path)) !== path) externalFiles.add(path);
  }
  return { locations, externalFiles: [...externalFiles].sort() };
}

/** The settings that the server last started with, or would take at a reload. Null unless all its files can be read. */
export async function settingsOnDisk(dir: string): Promise<Map<string, string> | null> {
  const { configFile } = await searchDisk(dir, DEBIAN_CONFIG_ROOT);
  if (configFile === null) return null;
  let isComplete = true;
  const reader = readInPlace(() => {
    isComplete = false;
  });
  const settings = effectiveSettings([
    await readConfigTree(configFile, 'settings', reader),
    await readConfigTree(join(dir, 'postgresql.auto.conf'), 'settings', reader, { optional: true }),
  ]);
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
  return { configFile: locate('config_file'), hbaFile: locate('hba_file'), identFile: locate('ident_file') };
}

async function searchDisk(dir: string, debianRoot: string): Promise<ConfigLocations> {
  const own = join(dir, 'postgresql.conf');
  const lastStart = await readStartOptions(dir);
  const startDir = lastStart.get('-D');
  const named = lastStart.get('config_file') ?? (startDir && join(startDir, 'postgresql.conf'));
  // postmaster.opts is copied along with a data directory, so what it names may belong to another cluster.
  const isOwnStart = startDir !== undefined && (await realPathOf(startDir)) === dir;
  const quietly = readInPlace(() => {});
  for (const configFile of [own, ...(named ? [resolve(dir, named)] : []), ...(await debianConfigFiles(debianRoot))]) {
    if ((await realPathOf(configFile)) === null) continue;
    const settings = effectiveSettings([
      await readConfigTree(configFile, 'settings', quietly),
      await readConfigTree(join(dir, 'postgresql.auto.conf'), 'settings', quietly),
    ]);
    const dataDirectory = settings.get('data_directory');
    const belongs = dataDirectory ? (await realPathOf(dataDirectory)) === dir : configFile === named && isOwnStart;
    if (configFile !== own && !belongs) continue;
    const locate = (name: string, fallback: string): string => {
      const path = (isOwnStart ? lastStart.get(name) : undefined) ?? settings.get(name) ?? fallback;
      return isAbsolute(path) ? resolve(path) : join(dirname(configFile), path);
    };
    return { configFile, hbaFile: locate('hba_file', 'pg_hba.conf'), identFile: locate('ident_file', 'pg_ident.conf') };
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

async function debianConfigFiles(root: string): Promise<string[]> {
  const children = async (path: string): Promise<string[]> =>
    (await readdir(path).catch(() => [])).sort().map((name) => join(path, name));
  const clusters = await Promise.all((await children(root)).map(children));
  return clusters.flat().map((cluster) => join(cluster, 'postgresql.conf'));
}

function readInPlace(onUnreadable: ConfigReader['onUnreadable']): ConfigReader {
  return { locate: async (path) => path, onUnreadable };
}
