import { isDeepStrictEqual } from 'node:util';
import type { ConfiguredSettings, SetupConfiguration } from '../../setup/setup-options.js';
import type { Origins } from '../command.js';
import type { Settings } from '../options.js';
import { applyConfig } from './apply-config.js';
import { readConfig } from './read-config.js';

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
