import { locationOf, NO_KEY, resolveRepository } from '../../pipeline/repository-input.js';
import { formatS3Url, placeOf } from '../../storage/storage-url.js';
import type { Command, Origins } from '../command.js';
import { OUTPUT_OPTIONS, type Settings } from '../options.js';
import { parseFrom } from '../parse-values.js';
import { usageError } from '../usage-error.js';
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
  const where = (text: string): string => {
    const location = locationOf(text);
    return location.kind === 'directory' ? location.path : placeOf(formatS3Url(location));
  };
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
