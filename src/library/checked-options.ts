// An option that is ignored leaves its default in force: another repository, no key, no dry run.
import { isDeepStrictEqual } from 'node:util';
import { closest } from 'fastest-levenshtein';
import { BackupError, messageOf, usageError } from '../common/errors.js';
import type { RepositoryInput } from '../repository/input.js';
import { OPTION_NAMES, REPOSITORY_SETTING_NAMES, SHARED_NAMES } from './option-names.js';

export type CallName = keyof typeof OPTION_NAMES;

/** Two names for one option. A call that works in one repository at a time refuses a list of several. */
export interface RepositoryOptions<Input = RepositoryInput> {
  readonly repo?: Input | readonly Input[] | undefined;
  readonly repos?: Input | readonly Input[] | undefined;
}

/** An operation's options, with `repo` and `repos` alike. */
export type WithRepositories<Options, Input = RepositoryInput> = Omit<Options, 'repo' | 'repos'> &
  RepositoryOptions<Input>;

/** Those that take several repositories as `repo`. */
const FAILS_OVER: readonly CallName[] = ['restore', 'events', 'extract', 'serve', 'mount', 'status', 'walFetch'];

/** The options as the operation takes them: only its own, with the repositories under its name for them. */
export function checkedOptions<Options>(call: CallName, options: unknown): Options {
  const names = OPTION_NAMES[call] as readonly string[];
  const takesRepositories = names.includes('repo') || names.includes('repos');
  refuseUnknown(call, options, takesRepositories ? [...names, 'repo', 'repos'] : names, SHARED_NAMES);
  const given = options as Record<string, unknown>;
  const own = Object.fromEntries(
    names.filter((name) => name in given).map((name) => [name, withOwnFailures(name, given[name])]),
  );
  if (given.to !== undefined) checkRepository(given.to);
  return { ...own, ...(takesRepositories && repositoriesFor(call, names, given)) } as Options;
}

/** An option that is undefined says nothing, whatever its name. */
export function refuseUnknown(
  owner: string,
  options: unknown,
  names: readonly string[],
  tolerated: readonly string[] = [],
): void {
  if (typeof options !== 'object' || options === null || Array.isArray(options)) {
    throw usageError(`${owner} takes an object of options`, `pass one, with any of ${names.join(', ')}`);
  }
  const isUnknown = ([name, value]: [string, unknown]): boolean =>
    value !== undefined && !names.includes(name) && !tolerated.includes(name);
  const [name] = Object.entries(options).find(isUnknown) ?? [];
  if (name === undefined) return;
  const folded = names.map((known) => known.toLowerCase());
  const meant = names[folded.indexOf(closest(name.toLowerCase().replace(/[_-]/g, ''), folded))];
  throw usageError(
    `${owner} has no option ${JSON.stringify(name)}`,
    `did you mean ${meant}? Its options are ${[...new Set(names)].sort().join(', ')}`,
  );
}

function repositoriesFor(call: CallName, names: readonly string[], { repo, repos }: Record<string, unknown>): object {
  if (repo !== undefined && repos !== undefined && !isDeepStrictEqual([repo].flat(), [repos].flat()))
    throw usageError(`${call} was given both repo and repos, which differ`, 'keep one; either takes a list');
  const given = repo === undefined ? repos : repo;
  if (given === undefined) return {};
  const inputs: unknown[] = [given].flat();
  for (const input of inputs) checkRepository(input);
  if (names.includes('repos')) return { repos: inputs };
  if (FAILS_OVER.includes(call)) return { repo: inputs };
  if (inputs.length === 1) return { repo: inputs[0] };
  throw usageError(
    `${call} works in one repository at a time, and was given ${inputs.length}`,
    'call it once for each',
  );
}

function checkRepository(input: unknown): void {
  if (isPlace(input)) return;
  if (typeof input === 'object' && input !== null) {
    refuseUnknown('a repository', input, REPOSITORY_SETTING_NAMES);
    if ('repo' in input && isPlace(input.repo)) return;
  }
  throw usageError(
    'a repository is neither text nor a Storage',
    'give a URL, a path, a Storage, or { repo } with one of those',
  );
}

function isPlace(input: unknown): boolean {
  return typeof input === 'string' || (typeof input === 'object' && input !== null && 'put' in input);
}

/** An option as it was given, except that what a function throws is marked as the caller's own failure. */
function withOwnFailures(name: string, option: unknown): unknown {
  if (typeof option !== 'function') return option;
  const blame = (error: unknown): never => {
    if (error instanceof BackupError) throw error;
    throw new BackupError('CALLBACK_FAILED', `your ${name} callback threw: ${messageOf(error)}`, {
      hint: `mend ${name}, or catch the exception in it; it is this error's cause`,
      cause: error,
    });
  };
  return (...args: unknown[]): unknown => {
    try {
      const result: unknown = option(...args);
      return result instanceof Promise ? result.catch(blame) : result;
    } catch (error) {
      return blame(error);
    }
  };
}
