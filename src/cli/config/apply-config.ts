import { isDeepStrictEqual } from 'node:util';
import { usageError } from '../../common/errors.js';
import type { ConfiguredSettings, SetupConfiguration } from '../../operations/setup/setup-options.js';
import { locationOf, NO_KEY, resolveRepository } from '../../repository/input.js';
import { formatStorageUrl, placeOf } from '../../storage/drivers.js';
import type { Command, Origins } from '../command.js';
import { OUTPUT_OPTIONS, type Settings } from '../options/options.js';
import { parseFrom } from '../options/values.js';
import { type NamedRepository, withKeyOf, withoutKeyFile } from './named-repository.js';
import { findNamed, readConfig } from './read-config.js';

export interface Configured {
  readonly settings: Settings;
  /** For each of `settings.repo`: its name, and the settings that hold for it alone. */
  readonly repositories?: readonly { readonly name: string | undefined; readonly settings: Settings }[];
}

/** Lays `given`, which the flags and the environment say, over the files, and turns names into URLs. */
export function applyConfig(command: Command, origins: Origins): Configured {
  const { given, flags } = origins;
  const config = readConfig(origins, command.name);
  const taken: readonly string[] = [...command.options, ...OUTPUT_OPTIONS];
  const only = (all: Settings): Settings =>
    Object.fromEntries(Object.entries(all).filter(([name]) => taken.includes(name)));
  // The library prefers a key file to a passphrase, but the environment beats the file.
  const { keyFile, toKeyFile, ...filed } = config.settings;
  const keys = {
    ...(keyFile && given.passphrase === undefined && { keyFile }),
    ...(toKeyFile && given.toPassphrase === undefined && { toKeyFile }),
  };
  const settings = { ...only({ ...filed, ...keys }), ...given };
  if (!command.options.includes('repo')) return { settings };

  const hasKey = (settings.keyFile ?? settings.passphrase) !== undefined;
  const hasToKey = (settings.toKeyFile ?? settings.toPassphrase) !== undefined;
  const choose = (flag: string, text: string): Chosen =>
    parseFrom(flag, text, () => findNamed(text, config.repositories)) ??
    byUrl(text, config.repositories, flag === '--to' ? hasToKey : hasKey);
  const urlOf = ({ name, url }: Chosen, hasKeyFlag: boolean): string =>
    name && hasKeyFlag ? withoutKeyFile(url) : url;
  const to = settings.to === undefined ? undefined : choose('--to', settings.to);
  const chosen: Chosen[] = settings.repo?.map((text) => choose('--repo', text)) ?? [...config.repositories];
  // Where the file lists both ends of a copy, the source is the other one.
  const sources = given.repo || chosen.length < 2 ? chosen : chosen.filter(({ url }) => url !== to?.url);
  // One --key-file cannot be meant for several repositories that have keys of their own.
  const repo = sources.map((one) => urlOf(one, flags.keyFile !== undefined && sources.length === 1));
  return {
    settings: {
      ...settings,
      ...(repo.length > 0 && { repo }),
      ...(to?.name && !hasToKey && destinationKey(settings, to, repo)),
      ...(to && { to: urlOf(to, flags.toKeyFile !== undefined) }),
    },
    repositories: sources.map(({ name, rules = {} }) => ({
      name,
      settings: Object.fromEntries(Object.entries(only(rules)).filter(([rule]) => !(rule in given))),
    })),
  };
}

/** A named repository has its rules when it is given by its URL too, and its key unless another is given. */
function byUrl(url: string, repositories: readonly NamedRepository[], hasKey: boolean): Chosen {
  const where = (text: string): string => placeOf(formatStorageUrl(locationOf(text)));
  const named = repositories.find((one) => where(one.url) === where(url));
  return named ? { url: hasKey ? url : withKeyOf(named, url), rules: named.rules } : { url };
}

/** A copy passes the source's key on by default, but a named repository has the key that a push would give it. */
function destinationKey({ keyFile, passphrase }: Settings, to: Chosen, sources: readonly string[]): Settings {
  if (keyFile !== undefined) return { toKeyFile: keyFile };
  if (passphrase !== undefined) return { toPassphrase: passphrase };
  if (resolveRepository(to.url, {}).isKeyStated || !sources.some((url) => resolveRepository(url, {}).secret)) return {};
  throw usageError(
    `the source is encrypted, but [repo.${to.name}] has no key-file, so the copy would be in clear text`,
    `give [repo.${to.name}] a key-file; if it is to be plain, write key-file = "${NO_KEY}" there, or add --to-key-file ${NO_KEY}`,
  );
}

type Chosen = Pick<NamedRepository, 'url'> & Partial<NamedRepository>;

/** Parts what setup has to pass on as flags from what the other commands will find in the files themselves. */
export function splitForSetup(origins: Origins): { own: Settings; configuration: SetupConfiguration } {
  const { files, given, flags, commands } = origins;
  const { settings: top, repositories } = readConfig(origins, '');
  const section = Object.entries(readConfig(origins, 'setup').settings).filter(
    ([name, value]) => !isDeepStrictEqual(value, top[name as keyof Settings]),
  );
  const { keyFile, json, quiet, verbose, config, ...rest }: Settings = { ...Object.fromEntries(section), ...given };
  const urls = Object.fromEntries(repositories.map(({ name, url }) => [name, url]));
  const chosen = rest.repo ?? top.repo ?? Object.keys(urls);
  // Only a flag beats a named repository's own key, so a key from elsewhere must not become one.
  const isOverruled = !flags.keyFile && chosen.length === 1 && /[?&]key-file=/.test(urls[chosen[0] ?? ''] ?? '');

  const settingsOf = (name: string): ConfiguredSettings => {
    const command = commands.find((one) => one.name === name);
    if (!command) return {};
    const applied = applyConfig(command, { ...origins, given: rest.repo ? { repo: rest.repo } : {}, flags: {} });
    const { repo = [], ...settings } = applied.settings;
    const each = (applied.repositories ?? []).map((one, index) => ({ ...one, repo: one.name ?? repo[index] ?? '' }));
    return {
      ...settings,
      repos: each.length > 0 ? each.map((one) => one.repo) : undefined,
      reposWithRules: each.filter((one) => Object.keys(one.settings).length > 0).map((one) => one.repo),
    };
  };
  const paths = given.config === undefined ? files.map(({ path }) => path) : [given.config];
  return {
    own: { ...rest, ...(keyFile !== undefined && !isOverruled && { keyFile }) },
    configuration: { paths, urls, settingsOf },
  };
}
