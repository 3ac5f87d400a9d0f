// Whether, and where, the configuration that a cluster kept outside its data directory goes back.
import { dirname, join, relative, resolve } from 'node:path';
import { linkStatus } from '../../common/live-files.js';
import { encodePath, isWithin, realPathOf } from '../../common/paths.js';
import {
  DEBIAN_FILES,
  debianClusterOf,
  ENVIRONMENT_FILE,
  LOG_LINK,
  leftOutOf,
  variablesIn,
  withSecrets,
} from '../../postgres/config/debian-cluster.js';
import { SAVED_CONFIG_DIRECTORY } from '../../postgres/config/discovery.js';
import { formatSetting } from '../../postgres/config/syntax.js';
import {
  archiveCommandOf,
  type ConfigFile,
  type ConfigReader,
  effectiveSettings,
  filesOf,
  readConfigTree,
} from '../../postgres/config/tree.js';
import { lastingSecretNames } from '../../storage/variables.js';
import type { OriginalNotes } from '../restore/cluster/original.js';
import { PATRONI_FILE } from '../restore/cluster/under-patroni.js';
import {
  type HostFile,
  type HostFiles,
  hasSameTime,
  isEditedSince,
  keptNameOf,
  presentText,
  statusOf,
} from './host-files.js';

/** What pg_createcluster makes different for each cluster of a host. */
const OF_PLACE = ['port', 'cluster_name', 'external_pid_file', 'stats_temp_directory'];

export interface AdoptContext {
  /** The real path of the restored data directory. */
  readonly dir: string;
  readonly notes: OriginalNotes;
  readonly host: HostFiles;
  readonly warn: (warning: string) => void;
}

export interface ServerConfigPlan {
  readonly configFile: string;
  /** What that sets once the files are written. */
  readonly main: ConfigFile;
  readonly files: readonly HostFile[];
  /** Each include_dir, which has to exist even if it is empty. */
  readonly directories: readonly string[];
  readonly links: readonly { readonly path: string; readonly target: string }[];
  /** The original's path for one of this host's. */
  formerPath(path: string): string;
}

/**
 * `inUse` is the postgresql.conf that the server runs with, or would. `settled` says that nothing is to be put back,
 * and `waiting` that it cannot be now.
 */
export async function planServerConfig(
  context: AdoptContext,
  { inUse, isRunning }: { readonly inUse: string; readonly isRunning: boolean },
): Promise<ServerConfigPlan | 'settled' | 'waiting'> {
  const { dir, notes, warn } = context;
  const former = notes.configFile;
  if (former === null || notes.serverConfig === 'settled' || statusOf(join(dir, PATRONI_FILE))) return 'settled';
  const configFile = isWithin(inUse, dir) ? former : inUse;
  const present = await readConfigTree(configFile, 'settings');
  const settings = effectiveSettings([present]);
  const dataDirectory = settings.get('data_directory');
  const why = await whyNotHere(context, { configFile, inUse, isRunning, dataDirectory });
  if (why !== null) {
    warn(`the original's configuration is not put back into ${dirname(configFile)}: ${why}`);
    return 'waiting';
  }
  const saved = await readSaved(context, former);
  const savedPlace = join(dir, SAVED_CONFIG_DIRECTORY, dirname(former));
  if (!saved) {
    warn(`the backup lacks part of the original's configuration, so none is put back; the rest is in ${savedPlace}`);
    return 'settled';
  }

  const [from, to] = [dirname(former), dirname(configFile)];
  const moved = (path: string, old: string, now: string): string =>
    isWithin(path, old) ? join(now, relative(old, path)) : path;
  const pinned = new Map(from === to ? [] : [...settings].filter(([name]) => OF_PLACE.includes(name)));
  const original = effectiveSettings([saved.main]);
  const named = original.get('data_directory');
  if (named !== undefined && (await realPathOf(named)) !== dir) pinned.set('data_directory', dir);
  const differing: { path: string; source: string; text: string }[] = [];
  for (const [source, savedText] of saved.texts) {
    const path = source === former ? configFile : moved(source, from, to);
    let text = savedText.replaceAll(`'${from}/`, () => `'${to}/`).replaceAll(`'${notes.dir}/`, () => `'${dir}/`);
    if (source === former && pinned.size > 0)
      text += `\n# Added by direct-backup adopt\n${[...pinned].map((setting) => formatSetting(...setting)).join('')}`;
    const isSame =
      source.endsWith(`/${ENVIRONMENT_FILE}`) && hasSameTime(path, join(dir, SAVED_CONFIG_DIRECTORY, source));
    if (!isSame && presentText(path) !== text) differing.push({ path, source, text });
  }

  const isSetUp =
    archiveCommandOf(settings) !== '' ||
    (archiveCommandOf(original) === '' &&
      (statusOf(join(dir, 'standby.signal')) !== null ||
        differing.every(({ path }) => isEditedSince(path, notes.startedAt))));
  if (present && notes.serverConfig === 'saved' && isSetUp) {
    const names = differing.map(({ path }) => relative(to, path)).join(', ');
    if (names)
      warn(`the configuration in ${to} stays as it is; it differs in ${names} from the backup's, in ${savedPlace}`);
    return 'settled';
  }

  const files: HostFile[] = [];
  for (const { path, source, text } of differing) {
    const mode = notes.modes[join(SAVED_CONFIG_DIRECTORY, source)] ?? 0o600;
    const keptAs = keptNameOf(path);
    if (keptAs !== null && !isWithin(path, to))
      warn(`${path} differs from the backup's, and stays as it is, since other clusters may use it`);
    else if (source === join(from, ENVIRONMENT_FILE))
      files.push({ ...(await environmentFile(context, path, text, mode)), keptAs });
    else files.push({ path, content: encodePath(text), mode, keptAs });
  }
  const log = join(to, LOG_LINK.name);
  const target = await context.host.readOwned(join(savedPlace, LOG_LINK.savedAs)).catch(() => null);
  const lacksLink = target && from === to && !linkStatus(log) && statusOf(dirname(resolve(to, target)));
  return {
    configFile,
    links: lacksLink ? [{ path: log, target }] : [],
    main: saved.main,
    files,
    directories: saved.directories.map((path) => moved(path, from, to)),
    formerPath: (path) => moved(path, to, from),
  };
}

async function whyNotHere(
  { dir, notes }: AdoptContext,
  facts: { configFile: string; inUse: string; isRunning: boolean; dataDirectory: string | undefined },
): Promise<string | null> {
  const { configFile, inUse, isRunning, dataDirectory } = facts;
  const merged = `pg_ctl starts ${dir} with a merged copy`;
  if (dataDirectory !== undefined && (await realPathOf(dataDirectory)) !== dir)
    return `that is for the cluster in ${dataDirectory}. ${merged}; or set data_directory there, and adopt it again`;
  if (configFile === inUse) return null;
  if (isRunning) return 'the server runs with a merged copy; to change that, stop it and adopt it again';
  const isFree = debianClusterOf(configFile) !== null && !statusOf(configFile);
  return dataDirectory !== undefined || isFree || dir === notes.dir
    ? null
    : `the original was in ${notes.dir}. ${merged}`;
}

/** The text of each file by the original's path, postgresql.conf last. Null if the server would miss one. */
async function readSaved(
  { dir, notes, host }: AdoptContext,
  configFile: string,
): Promise<{ main: ConfigFile; texts: Map<string, string>; directories: string[] } | null> {
  let isComplete = true;
  const isOutside = (path: string): boolean => !isWithin(path, notes.dir);
  const locate = (path: string): string =>
    isOutside(path) ? join(dir, SAVED_CONFIG_DIRECTORY, resolve(path)) : join(dir, relative(notes.dir, path));
  const reader: ConfigReader = {
    locate: async (path) => locate(path),
    onUnreadable: () => {
      isComplete = false;
    },
  };
  const main = await readConfigTree(configFile, 'settings', reader);
  const trees = [main];
  // Only pg_hba.conf is a must.
  for (const [index, path] of notes.authFiles.entries())
    trees.push(await readConfigTree(path, 'auth', reader, { optional: index > 0 }));
  if (!main || !isComplete) return null;
  const files = trees.flatMap((tree) => (tree ? filesOf(tree) : []));
  const extras = DEBIAN_FILES.map((name) => join(dirname(configFile), name)).filter((path) => statusOf(locate(path)));
  const texts = new Map<string, string>();
  for (const path of [...files.map((file) => file.path), ...extras].filter(isOutside).reverse())
    texts.set(path, await host.readOwned(locate(path)));
  const directories = files.flatMap(({ path, lines }) =>
    lines
      .flatMap(({ includes }) => includes.filter(({ keyword }) => keyword === 'include_dir'))
      .map(({ target }) => resolve(dirname(path), target)),
  );
  return { main, texts, directories: directories.filter(isOutside) };
}

/** What the backup left out comes from the file that is there, or, if it opens a repository, from our own environment. */
async function environmentFile(
  { host, warn }: AdoptContext,
  path: string,
  saved: string,
  mode: number,
): Promise<Omit<HostFile, 'keptAs'>> {
  const present = variablesIn(await host.readOwned(path).catch(() => ''));
  // Keys that expire would stop the archiver within hours.
  const ours = ['DIRECT_BACKUP_PASSPHRASE', ...lastingSecretNames()];
  const own = (name: string): string | undefined => {
    const value = ours.includes(name) ? process.env[name] : undefined;
    return value && !/[\r\n]/.test(value) ? `'${value.replace(/['\\]/g, '\\$&')}'` : undefined;
  };
  const filled = withSecrets(saved, (name) => present.get(name) ?? own(name));
  const known = variablesIn(filled);
  const added = [...present].filter(([name]) => !known.has(name)).map(([name, value]) => `${name} = ${value}\n`);
  const missing = leftOutOf(filled);
  if (missing.length > 0)
    warn(`the original's server had ${missing.join(', ')} set, which no backup keeps; set that in ${path}`);
  const text = filled + added.join('');
  return { path, content: encodePath(text), mode: text === saved ? mode : 0o600 };
}
