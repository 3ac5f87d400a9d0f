import { usageError } from '../../common/errors.js';
import type { Command, Origins } from '../command.js';
import { flagName, OPTION_NAMES, type OptionName, OUTPUT_OPTIONS, type Settings, specOf } from '../options/options.js';
import { nearest } from '../options/values.js';
import { keyOf, readOption, refuseSecret, unknownName } from './config-values.js';
import { type NamedRepository, REPOSITORY_KEYS, readLocation, readRepository } from './named-repository.js';
import { isTable, parseDocuments, type Table, type TomlDocument } from './toml-document.js';

/** The options whose value is a repository. */
const LOCATIONS: readonly string[] = ['repo', 'to'];

export interface Config {
  /** Where they name a repository, it is a configured name, a URL or an absolute path. */
  readonly settings: Settings;
  readonly repositories: readonly NamedRepository[];
}

/** What the files, weakest first, say for one command. All of each is checked, so that mistakes show early. */
export function readConfig({ files, commands }: Origins, commandName: string): Config {
  const documents = files.flatMap(parseDocuments);
  const named = new Map<string, NamedRepository>();
  for (const document of documents) {
    const { repo } = document.root;
    for (const [name, table] of isTable(repo) ? Object.entries(repo) : []) {
      named.set(name, readRepository(document, name, table));
    }
  }
  const repositories = [...named.values()];
  const known = { repositories, commands };
  const settings = {};
  for (const document of documents) {
    const entries = Object.entries(document.root);
    const top = Object.fromEntries(entries.filter(([, value]) => !isTable(value)));
    const { interval, ...shared } = readSection(document, [], top, OPTION_NAMES, known);
    // Above the sections it is backpressure's, and as wal-stream's would widen the loss window unnoticed.
    Object.assign(settings, shared, interval !== undefined && commandName !== 'wal-stream' && { interval });
    for (const [section, table] of entries) {
      if (!isTable(table) || section === 'repo') continue;
      const values = readSection(document, [section], table, optionsOf(document, section, commands), known);
      if (section === commandName) Object.assign(settings, values);
    }
  }
  return { settings, repositories };
}

/** The repository that `text` names, or undefined for a URL or a path. */
export function findNamed(text: string, repositories: readonly NamedRepository[]): NamedRepository | undefined {
  const found = repositories.find(({ name }) => name === text);
  if (found || repositories.length === 0 || /\/|^\.\.?$/.test(text)) return found;
  // Taken for a path, a misspelt name would become a new repository on this host.
  const names = repositories.map(({ name }) => name);
  throw usageError(
    `it is not the name of a configured repository (${names.join(', ')})`,
    `did you mean ${nearest(text, names)}? For a directory, put ./ before it`,
  );
}

function optionsOf(document: TomlDocument, section: string, commands: readonly Command[]): OptionName[] {
  const command = commands.find(({ name }) => name === section);
  if (command) return [...command.options, ...OUTPUT_OPTIONS];
  throw unknownName(document, [section], 'section', ['repo', ...commands.map(({ name }) => name)]);
}

function readSection(
  document: TomlDocument,
  section: readonly string[],
  table: Table,
  options: readonly OptionName[],
  { repositories, commands }: Pick<Config, 'repositories'> & Pick<Origins, 'commands'>,
): Settings {
  const settings: Record<string, unknown> = {};
  const locate = (text: string): string => (findNamed(text, repositories) ? text : readLocation(document, text));
  for (const [key, written] of Object.entries(table)) {
    const keys = [...section, key];
    const name = optionAt(document, keys, options, commands);
    const value = readOption(document, keys, name, written);
    settings[name] = LOCATIONS.includes(name)
      ? document.checking(keys, () => (Array.isArray(value) ? value.map(locate) : locate(String(value))))
      : value;
  }
  return settings;
}

function optionAt(
  document: TomlDocument,
  keys: readonly string[],
  options: readonly OptionName[],
  commands: readonly Command[],
): OptionName {
  refuseSecret(document, keys);
  const key = keys.at(-1) ?? '';
  const name = OPTION_NAMES.find((known) => keyOf(known) === key);
  if (name === undefined) {
    if (!REPOSITORY_KEYS.includes(key)) throw unknownName(document, keys, 'key', options.filter(fitsFile).map(keyOf));
    throw document.refusal(keys, `${key} is a setting of one repository`, 'move it into a [repo.NAME] section');
  }
  if (!fitsFile(name)) {
    throw document.refusal(keys, `${key} belongs to one run`, `give ${flagName(name)} on the command line`);
  }
  if (options.includes(name)) return name;
  const owner = commands.find((command) => command.options.includes(name))?.name;
  throw document.refusal(
    keys,
    `${keys[0]} has no option ${key}`,
    `move it into [${owner}], or above the first section`,
  );
}

function fitsFile(name: OptionName): boolean {
  const spec = specOf(name);
  return !spec.flagOnly && !spec.secret && name !== 'config';
}
