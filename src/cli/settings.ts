import { environmentName, flagName, OPTIONS, type OptionName, type OptionSpec, type Settings } from './options.js';
import { parseFrom } from './parse-values.js';
import { usageError } from './usage-error.js';

/** What was typed for each option: every value given for it, or the state of a switch. */
export type Flags = Partial<Record<OptionName, string[] | boolean>>;

/** Parses the named options. A flag beats the environment, where an empty variable that `checkEnvironment` allows counts as unset. */
export function resolveSettings(names: readonly OptionName[], flags: Flags, env: NodeJS.ProcessEnv): Settings {
  const settings: Record<string, unknown> = {};
  for (const name of names) {
    const spec: OptionSpec = OPTIONS[name];
    const flag = flags[name];
    const variable = spec.flagOnly ? undefined : env[environmentName(name)];
    let values: unknown[] = [];
    // An empty secret is passed on to be refused: as if unset, it would make a new repository a plain one.
    if (spec.secret) values = variable === undefined ? [] : [variable];
    else if (typeof flag === 'boolean') values = [flag];
    else if (flag) values = flag.map((text) => parseFrom(flagName(name), text, spec.parse));
    else if (variable) values = [parseFrom(environmentName(name), variable, spec.parse)];
    if (values.length > 0) settings[name] = spec.repeats ? values : values.at(-1);
  }
  return settings as Settings;
}

/** The repository to use, or undefined for the default one. */
export function onlyRepository(repos: Settings['repo'] = []): string | undefined {
  if (repos.length > 1) {
    throw usageError(
      `${repos.length} repositories are given or configured, and this command works with one at a time`,
      'choose one with --repo',
    );
  }
  return repos[0];
}

/** For the commands that PostgreSQL runs: WAL must never go to, or be missed in, a repository that nobody chose. */
export function namedRepositories(repos: Settings['repo'] = []): readonly string[] {
  if (repos.length > 0) return repos;
  throw usageError(
    'no repository was given, and this command has no default one',
    `add --repo URL to the command, or set ${environmentName('repo')} for the server`,
  );
}
