import { usageError } from '../../common/errors.js';
import {
  environmentName,
  flagName,
  OPTION_NAMES,
  type OptionName,
  type OUTPUT_OPTIONS,
  type Settings,
  specOf,
} from './options.js';
import { nearest, parseFrom, switchState } from './values.js';

/** What was typed for each option: every value given for it, or the state of a switch. */
export type Flags = Partial<Record<OptionName, string[] | boolean>>;

/** Parses the named options. A flag beats the environment, where an empty variable that `checkEnvironment` allows counts as unset. */
export function resolveSettings(names: readonly OptionName[], flags: Flags, env: NodeJS.ProcessEnv): Settings {
  const settings: Record<string, unknown> = {};
  for (const name of names) {
    const spec = specOf(name);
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

// A variable that is mistyped, empty or never read would leave a default in force: no key, no rule, no dry run.

const PREFIX = 'DIRECT_BACKUP_';
const PREFIX_AS_TYPED = /^direct[_-]?backups?[_-]/i;
/** No options: what the launcher, the addon, the prefetcher and this project's tests read, and what an image says of itself. */
const OWN = /^(VERSION|SHA256|NODE|CPU|LAUNCHER|SPOOL_KEY|FOR_STANDBY|PREFETCH_FROM|(TEST|BENCH)_.*)$/;
/** Kubernetes and Docker set these for a service or a link that is called direct-backup or direct-backup-anything. */
const SERVICE_LINK = /^NAME$|(^|_)(SERVICE_HOST$|SERVICE_PORT(_|$)|PORT(_\d+_.+)?$|ENV_)/;
/** Docker's value is `/container/alias`, which tells its variable from a mistake such as DIRECT_BACKUP_SOURCE_NAME. */
const LINK_NAME = /_NAME=\/[\w.-]+\/direct[_-]backup/i;
/** Without a value these would mean every source, no key, no rule or the default repository. */
const NEEDS_VALUE = /^(repo|to|source|keyFile|toKeyFile|keep[A-Z]\w+)$/;
/** Other tools' words, which are spelt too differently for `nearest` to find ours. */
const SYNONYMS: readonly (readonly [RegExp, OptionName])[] = [
  [/^(ENCRYPTION_|CIPHER_)?(PASS(WORD|WD)?|SECRET)$/, 'passphrase'],
  [/^(ENCRYPTION_)?KEY(_PATH)?$|^PASS\w*_FILE$/, 'keyFile'],
  [/^(REPOSITORY|URL)$/, 'repo'],
  [/^(KEEP_DAYS|RETENTION\w*)$/, 'keepWithin'],
];

/**
 * Refuses the variables that cannot do what they say. One that is only for other commands passes, so that all can share
 * an environment. No message shows a value, since any may be a secret.
 */
export function checkEnvironment(
  command: string,
  taken: readonly OptionName[],
  flags: Flags,
  env: NodeJS.ProcessEnv,
): void {
  for (const variable of Object.keys(env).filter((name) => PREFIX_AS_TYPED.test(name))) {
    const value = env[variable];
    const rest = variable.replace(PREFIX_AS_TYPED, '').toUpperCase();
    if (value === undefined || OWN.test(rest) || SERVICE_LINK.test(rest) || LINK_NAME.test(`${variable}=${value}`))
      continue;
    const name = OPTION_NAMES.find((known) => environmentName(known) === PREFIX + rest);
    if (name === undefined && !variable.startsWith(PREFIX)) continue;
    if (name === undefined || !variable.startsWith(PREFIX) || variable !== PREFIX + rest) {
      throw usageError(`the variable ${variable} is not a setting`, suggest(name ?? meantBy(rest)));
    }
    if (flags[name] !== undefined) continue;
    if (specOf(name).flagOnly) {
      throw usageError(
        `the variable ${variable} is never read, because ${flagName(name)} belongs to one run`,
        `unset it, and give ${flagName(name)} on the command line`,
      );
    }
    // The restore_command that restore writes empties it, so that the server's passphrase is used.
    const isCleared = command === 'wal-fetch' && name === 'keyFile';
    if (value.trim() === '' && NEEDS_VALUE.test(name) && taken.includes(name) && !isCleared) {
      const none = /keyFile/i.test(name) ? ' (none for no key)' : '';
      throw usageError(`the variable ${variable} is empty`, `give it a value${none}, or unset it`);
    }
  }
}

function meantBy(typed: string): OptionName {
  const synonym = SYNONYMS.find(([spellings]) => spellings.test(typed));
  return synonym?.[1] ?? (nearest(typed.replaceAll('_', ''), OPTION_NAMES) as OptionName);
}

function suggest(name: OptionName): string {
  return `did you mean ${specOf(name).flagOnly ? `the flag ${flagName(name)}` : environmentName(name)}? Otherwise unset it`;
}

export type OutputMode = Readonly<Record<(typeof OUTPUT_OPTIONS)[number], boolean>>;

/** Read ahead of the real parse, and never fails, because usage errors obey --json too. */
export function readOutputMode(args: readonly string[], env: NodeJS.ProcessEnv): OutputMode {
  const flags = args.includes('--') ? args.slice(0, args.indexOf('--')) : args;
  const isOn = (name: keyof OutputMode): boolean => {
    const flag = flags.findLast((arg) => arg === `--${name}` || arg === `--no-${name}`);
    return flag ? flag === `--${name}` : switchState(env[environmentName(name)] ?? '') === true;
  };
  return { json: isOn('json'), quiet: isOn('quiet'), verbose: isOn('verbose') };
}
