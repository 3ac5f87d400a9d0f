import { locationOf, NO_KEY } from '../../pipeline/repository-input.js';
import { formatS3Url, placeOf } from '../../storage/storage-url.js';
import type { Command, Origins } from '../command.js';
import { OUTPUT_OPTIONS, type Settings } from '../options.js';
import { parseFrom } from '../settings.js';
import { type NamedRepository, withoutKeyFile } from './named-repository.js';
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

  const choose = (flag: string, text: string): Chosen =>
    parseFrom(flag, text, () => findNamed(text, config.repositories)) ?? {
      url: text,
      ...rulesAt(text, config.repositories),
    };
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
      ...(to?.name && destinationKey(settings)),
      ...(to && { to: urlOf(to, flags.toKeyFile !== undefined) }),
    },
    repositories: sources.map(({ name, rules = {} }) => ({
      name,
      settings: Object.fromEntries(Object.entries(only(rules)).filter(([rule]) => !(rule in given))),
    })),
  };
}

/** What a named repository keeps, it keeps when it is given by its URL too. */
function rulesAt(url: string, repositories: readonly NamedRepository[]): Partial<Pick<NamedRepository, 'rules'>> {
  const where = (text: string): string => {
    const location = locationOf(text);
    return location.kind === 'directory' ? location.path : placeOf(formatS3Url(location));
  };
  const named = repositories.find((one) => where(one.url) === where(url));
  return named ? { rules: named.rules } : {};
}

/** A copy passes the source's key on by default, but a named repository has the key that a push would give it. */
function destinationKey({ keyFile, passphrase, toKeyFile, toPassphrase }: Settings): Settings {
  if ((toKeyFile ?? toPassphrase) !== undefined) return {};
  return keyFile === undefined && passphrase !== undefined
    ? { toPassphrase: passphrase }
    : { toKeyFile: keyFile ?? NO_KEY };
}

type Chosen = Pick<NamedRepository, 'url'> & Partial<NamedRepository>;
