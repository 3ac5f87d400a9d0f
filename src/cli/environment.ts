// A variable that is mistyped, empty or never read would leave a default in force: no key, no rule, no dry run.
import { nearest } from './nearest.js';
import { environmentName, flagName, OPTIONS, type OptionName, type OptionSpec } from './options.js';
import type { Flags } from './settings.js';
import { usageError } from './usage-error.js';

const PREFIX = 'DIRECT_BACKUP_';
const PREFIX_AS_TYPED = /^direct[_-]?backups?[_-]/i;
/** No options: what the launcher, the addon, the prefetcher and this project's tests read, and what an image says of itself. */
const OWN = /^(VERSION|SHA256|NODE|CPU|LAUNCHER|SPOOL_KEY|PREFETCH_FROM|(TEST|BENCH)_.*)$/;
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
  const names = Object.keys(OPTIONS) as OptionName[];
  for (const variable of Object.keys(env).filter((name) => PREFIX_AS_TYPED.test(name))) {
    const value = env[variable];
    const rest = variable.replace(PREFIX_AS_TYPED, '').toUpperCase();
    if (value === undefined || OWN.test(rest) || SERVICE_LINK.test(rest) || LINK_NAME.test(`${variable}=${value}`))
      continue;
    const name = names.find((known) => environmentName(known) === PREFIX + rest);
    if (name === undefined && !variable.startsWith(PREFIX)) continue;
    if (name === undefined || !variable.startsWith(PREFIX) || variable !== PREFIX + rest) {
      throw usageError(`the variable ${variable} is not a setting`, suggest(name ?? meantBy(rest, names)));
    }
    if (flags[name] !== undefined) continue;
    if (isFlagOnly(name)) {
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

function meantBy(typed: string, names: readonly OptionName[]): OptionName {
  const synonym = SYNONYMS.find(([spellings]) => spellings.test(typed));
  return synonym?.[1] ?? (nearest(typed.replaceAll('_', ''), names) as OptionName);
}

function suggest(name: OptionName): string {
  return `did you mean ${isFlagOnly(name) ? `the flag ${flagName(name)}` : environmentName(name)}? Otherwise unset it`;
}

function isFlagOnly(name: OptionName): boolean {
  const spec: OptionSpec = OPTIONS[name];
  return spec.flagOnly ?? false;
}
