import { pathToFileURL } from 'node:url';
import { usageError } from '../../common/errors.js';
import { locationOf, resolveRepository } from '../../repository/input.js';
import { driverOfUrl, isRemoteUrl, URL_SETTING_NAMES } from '../../storage/drivers.js';
import { REPOSITORY_SETTING_NAMES, schemeOf } from '../../storage/url.js';
import { OPTION_NAMES, RETENTION_OPTIONS, type Settings } from '../options/options.js';
import { parseSwitch } from '../options/values.js';
import { keyOf, pathOf, readOption, refuseSecret, unknownName } from './config-values.js';
import { isTable, type TomlDocument, textOf } from './toml-document.js';

export const REPOSITORY_KEYS: readonly string[] = ['url', ...URL_SETTING_NAMES, ...RETENTION_OPTIONS.map(keyOf)];
const SWITCHES = ['optional', 'path-style'];

/** A `[repo.NAME]` section. */
export interface NamedRepository {
  readonly name: string;
  /** Carries all its settings but the rules. */
  readonly url: string;
  readonly rules: Settings;
}

export function readRepository(document: TomlDocument, name: string, table: unknown): NamedRepository {
  const section = ['repo', name];
  if (!isTable(table)) {
    throw document.refusal(section, 'this setting belongs to no repository', 'give the section a name: [repo.NAME]');
  }
  // JavaScript would sort names that are numbers, and the order of repositories matters.
  if (!/^\p{L}[\p{L}\p{N}_-]*$/u.test(name)) {
    const hint = 'start it with a letter, and go on with letters, digits, - and _';
    throw document.refusal(section, 'this cannot be the name of a repository', hint);
  }
  const settings = new Map<string, string>();
  const rules: Record<string, unknown> = {};
  for (const [key, value] of Object.entries(table)) {
    const keys = [...section, key];
    refuseSecret(document, keys);
    const rule = RETENTION_OPTIONS.find((known) => keyOf(known) === key);
    if (rule) rules[rule] = readOption(document, keys, rule, value);
    else if (!REPOSITORY_KEYS.includes(key)) throw strayKey(document, keys);
    else if (key !== 'url')
      settings.set(
        key,
        document.checking(keys, () => readSetting(document, key, value)),
      );
  }
  if (table.url === undefined) {
    throw document.refusal(section, `[repo.${name}] has no url`, 'add url = "s3://bucket/prefix", or a path');
  }
  const place = document.checking([...section, 'url'], () => readLocation(document, textOf(table.url)));
  return { name, url: document.checking(section, () => checked(withSettings(place, settings))), rules };
}

/** A URL or a path written in the file, checked, and with every path in it made absolute. */
export function readLocation(document: TomlDocument, text: string): string {
  checked(text);
  if (!isUrl(text)) return document.resolvePath(text);
  return text.replace(/(?<=[?&](?:key|ca)-file=)[^&]*/g, (path) =>
    encodeURIComponent(pathOf(document, decodeURIComponent(path))),
  );
}

export function withoutKeyFile(url: string): string {
  return url.replace(/(?<=[?&])key-file=[^&]*&?/, '').replace(/[?&]$/, '');
}

/** `url` with the key file of the named repository that it leads to, unless it has one of its own. */
export function withKeyOf(named: NamedRepository, url: string): string {
  const [, keyFile] = /[?&]key-file=([^&]*)/.exec(named.url) ?? [];
  if (keyFile === undefined || resolveRepository(url, {}).isKeyStated) return url;
  return withSettings(url, new Map([['key-file', decodeURIComponent(keyFile)]]));
}

function readSetting(document: TomlDocument, key: string, value: unknown): string {
  if (key.endsWith('-file')) return pathOf(document, value);
  return SWITCHES.includes(key) ? String(parseSwitch(textOf(value))) : textOf(value).trim();
}

function withSettings(place: string, settings: ReadonlyMap<string, string>): string {
  if (settings.size === 0) return place;
  const url = isUrl(place) ? place : pathToFileURL(place).href;
  for (const key of settings.keys()) {
    if (new RegExp(`[?&]${key}=`).test(url)) throw usageError(`${key} is in its url too`, 'keep one');
    const known = [...(driverOfUrl(url)?.settingNames ?? []), ...REPOSITORY_SETTING_NAMES];
    if (!known.includes(key)) {
      const kind = isRemoteUrl(url) ? `${schemeOf(url)}://` : 'a directory';
      throw usageError(`${key} is not a setting of ${kind}`, `check its url, which takes ${known.join(', ')}`);
    }
  }
  const query = [...settings].map(([key, value]) => `${key}=${encodeURIComponent(value)}`).join('&');
  return `${url}${url.includes('?') ? '&' : '?'}${query}`;
}

function checked(url: string): string {
  locationOf(url);
  return url;
}

function isUrl(text: string): boolean {
  return driverOfUrl(text) !== undefined;
}

function strayKey(document: TomlDocument, keys: readonly string[]): Error {
  const key = keys.at(-1);
  if (key === 'repo' || !OPTION_NAMES.some((name) => keyOf(name) === key)) {
    return unknownName(document, keys, 'key', REPOSITORY_KEYS);
  }
  const hint = "move it above the first section, or into a command's section";
  return document.refusal(keys, `${key} is not a setting of a repository`, hint);
}
