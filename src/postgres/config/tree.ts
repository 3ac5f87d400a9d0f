import { readdir, readFile, stat } from 'node:fs/promises';
import { dirname, join, resolve } from 'node:path';
import { hasCode, messageOf } from '../../common/errors.js';
import { decodePath, encodePath } from '../../common/paths.js';
import { parseAuthFields, splitAuthEntries, unquoteAuthToken } from './auth-syntax.js';
import { parseSetting, type Setting } from './syntax.js';

/** PostgreSQL's own CONF_FILE_MAX_DEPTH. */
const INCLUDE_DEPTH_MAX = 10;
const FILES_MAX = 10_000;
export const FILE_BYTES_MAX = 16 * 1024 * 1024;
/** Of a file and all that it includes, since one file can be included many times. */
const TREE_MAX = { characters: 4 * FILE_BYTES_MAX, lines: 500_000 };
/** Paths in a data directory with many files, and no configuration among them. */
export const BULK = /^(base|global|pg_(tblspc|wal|xact|multixact|commit_ts))\//;
const DIRECTIVES: readonly string[] = ['include', 'include_if_exists', 'include_dir'];

/** `settings` is postgresql.conf; `auth` is pg_hba.conf, pg_ident.conf and pg_hosts.conf. */
export type ConfigSyntax = 'settings' | 'auth';

export interface ConfigFile {
  /** Absolute, as the server knew it. */
  readonly path: string;
  /** Their texts, joined, are the whole file in the encoding of `decodePath`. */
  readonly lines: readonly ConfigLine[];
}

export interface ConfigLine {
  readonly text: string;
  readonly setting: Setting | null;
  readonly includes: readonly Include[];
}

export interface Include {
  /** The directive, or for an `@file` the whole token. */
  readonly keyword: string;
  /** As written. */
  readonly target: string;
  readonly files: readonly ConfigFile[];
  /** False when something that the server needs could not be read. */
  readonly complete: boolean;
}

export interface ConfigReader {
  /** Where the file or directory that the server knew as `path` can be read now. By default it is in its place. */
  locate?(path: string): Promise<string>;
  /** Told of each file that is needed and cannot be read. */
  onUnreadable?(path: string, reason: string): void;
  /** For what is not on this host's disks. */
  readonly store?: ConfigStore;
}

/** Reads what `locate` has found. Both reject with the code ENOENT for what is absent. */
export interface ConfigStore {
  text(location: string): Promise<string>;
  /** Those of a directory's files that are `includedByDirectory`. */
  names(location: string): Promise<string[]>;
}

const DISK: ConfigStore = { text: readText, names: listFiles };

/** Reads a configuration file and all that it includes. Null if the file itself cannot be read. */
export async function readConfigTree(
  path: string,
  syntax: ConfigSyntax,
  reader: ConfigReader = {},
  options: { readonly optional?: boolean } = {},
): Promise<ConfigFile | null> {
  const file = await new TreeReader(syntax, reader).file(path, [], options.optional ?? false);
  return typeof file === 'string' ? null : file;
}

/** What `configFile` and the postgresql.auto.conf in `dir` set together. Incomplete if a needed file cannot be read. */
export async function readSettings(
  configFile: string,
  dir: string,
  store: ConfigStore = DISK,
): Promise<{ settings: Map<string, string>; isComplete: boolean }> {
  const unreadable: string[] = [];
  const reader: ConfigReader = { store, onUnreadable: (path) => unreadable.push(path) };
  const settings = effectiveSettings([
    await readConfigTree(configFile, 'settings', reader),
    await readConfigTree(join(dir, 'postgresql.auto.conf'), 'settings', reader, { optional: true }),
  ]);
  return { settings, isComplete: unreadable.length === 0 };
}

/** The file and everything it includes, each before what it includes. */
export function filesOf(file: ConfigFile): ConfigFile[] {
  return [file, ...file.lines.flatMap((line) => line.includes.flatMap((include) => include.files.flatMap(filesOf)))];
}

/** The value that each setting ends up with: the last one read. */
export function effectiveSettings(files: readonly (ConfigFile | null)[]): Map<string, string> {
  const values = new Map<string, string>();
  const visit = (file: ConfigFile | null): void => {
    for (const { setting, includes } of file?.lines ?? []) {
      if (setting) values.set(setting.name, setting.value);
      for (const include of includes) include.files.forEach(visit);
    }
  };
  files.forEach(visit);
  return values;
}

class TreeReader {
  readonly #syntax: ConfigSyntax;
  readonly #reader: ConfigReader;
  readonly #store: ConfigStore;
  #fileCount = 0;
  #characters = 0;
  #lines = 0;

  constructor(syntax: ConfigSyntax, reader: ConfigReader) {
    this.#syntax = syntax;
    this.#reader = reader;
    this.#store = reader.store ?? DISK;
  }

  async file(path: string, parents: readonly string[], optional: boolean): Promise<ConfigFile | 'absent' | 'failed'> {
    let text: string;
    try {
      if (parents.includes(path)) throw new Error('it includes itself');
      if (parents.length > INCLUDE_DEPTH_MAX) throw new Error(`includes nest more than ${INCLUDE_DEPTH_MAX} deep`);
      if (++this.#fileCount > FILES_MAX) throw new Error(`more than ${FILES_MAX} files are included`);
      this.#checkSize();
      text = await this.#store.text(await this.#locate(path));
      this.#characters += text.length;
      for (let at = text.indexOf('\n'); at >= 0; at = text.indexOf('\n', at + 1)) this.#lines++;
      this.#checkSize();
    } catch (error) {
      return this.#failure(path, error, optional);
    }
    const lines: ConfigLine[] = [];
    for (const line of this.#syntax === 'auth' ? splitAuthEntries(text) : text.split(/(?<=\n)/)) {
      const { setting, references } = this.#syntax === 'auth' ? parseAuthLine(line) : parseSettingsLine(line);
      const includes: Include[] = [];
      for (const reference of references) includes.push(await this.#include(reference, path, [...parents, path]));
      lines.push({ text: line, setting, includes });
    }
    return { path, lines };
  }

  async #include(reference: Reference, from: string, parents: readonly string[]): Promise<Include> {
    // Like PostgreSQL, resolve against the including file's path as written, whatever links it goes through.
    const path = resolve(dirname(from), reference.target);
    let paths = [path];
    if (reference.keyword === 'include_dir') {
      try {
        paths = (await this.#store.names(await this.#locate(path))).map((name) => join(path, name));
      } catch (error) {
        // Only files are saved, so a directory that was empty is absent from a backup.
        return { ...reference, files: [], complete: this.#failure(path, error, true) === 'absent' };
      }
    }
    const results = [];
    for (const each of paths) results.push(await this.file(each, parents, reference.keyword === 'include_if_exists'));
    const files = results.filter((result) => typeof result !== 'string');
    return { ...reference, files, complete: !results.includes('failed') };
  }

  async #locate(path: string): Promise<string> {
    return (await this.#reader.locate?.(path)) ?? path;
  }

  #checkSize(): void {
    if (this.#characters > TREE_MAX.characters || this.#lines > TREE_MAX.lines)
      throw new Error(`the configuration has more than ${TREE_MAX.lines} lines or ${TREE_MAX.characters} characters`);
  }

  #failure(path: string, error: unknown, optional: boolean): 'absent' | 'failed' {
    const isAbsent = hasCode(error, 'ENOENT', 'ENOTDIR');
    if (isAbsent && optional) return 'absent';
    const reason = hasCode(error, 'EACCES') ? 'permission denied' : messageOf(error);
    this.#reader.onUnreadable?.(path, isAbsent ? 'it does not exist' : reason);
    return 'failed';
  }
}

type Reference = Pick<Include, 'keyword' | 'target'>;

interface ParsedLine {
  readonly setting: Setting | null;
  readonly references: readonly Reference[];
}

function parseSettingsLine(line: string): ParsedLine {
  const setting = parseSetting(line);
  if (!setting || !DIRECTIVES.includes(setting.name)) return { setting, references: [] };
  return { setting: null, references: [{ keyword: setting.name, target: setting.value }] };
}

function parseAuthLine(line: string): ParsedLine {
  const fields = parseAuthFields(line);
  const [keyword = '', target = ''] = fields.map(([token = '']) => unquoteAuthToken(token));
  if (fields.length === 2 && DIRECTIVES.includes(keyword)) return { setting: null, references: [{ keyword, target }] };
  const lists = fields.flat().filter((token) => token.startsWith('@') && token.length > 1);
  const references = lists.map((token) => ({ keyword: token, target: unquoteAuthToken(token).slice(1) }));
  return { setting: null, references };
}

async function readText(path: string): Promise<string> {
  const status = await stat(encodePath(path));
  // Opening a FIFO would block for ever.
  if (!status.isFile()) throw new Error('it is not a regular file');
  if (status.size > FILE_BYTES_MAX) throw new Error(`it is larger than ${FILE_BYTES_MAX} bytes`);
  return decodePath(await readFile(encodePath(path)));
}

async function listFiles(directory: string): Promise<string[]> {
  const names: string[] = [];
  const listed = await readdir(encodePath(directory), { encoding: 'buffer' });
  for (const name of includedByDirectory(listed.map(decodePath))) {
    const status = await stat(encodePath(join(directory, name))).catch(() => null);
    if (!status?.isDirectory()) names.push(name);
  }
  return names;
}

/** What `include_dir` reads, in its order. */
export function includedByDirectory(names: readonly string[]): string[] {
  return names
    .filter((name) => !name.startsWith('.') && name.endsWith('.conf'))
    .sort((a, b) => Buffer.compare(encodePath(a), encodePath(b)));
}

/** What the server archives with. It may hold a secret, so it is never shown. */
export function archiveCommandOf(settings: ReadonlyMap<string, string> | null): string {
  return settings?.get('archive_library') || settings?.get('archive_command') || '';
}
