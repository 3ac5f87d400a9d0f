import { dirname, join, resolve } from 'node:path';
import { BackupError } from '../errors.js';
import { UNPRINTABLE } from '../io/unprintable.js';
import { locationOf } from '../pipeline/repository-input.js';
import { defaultRepositoryPath } from '../repository/host-state.js';
import { launcherPath } from '../restore/recovery-command.js';
import { storeVariables } from './environment.js';
import { flagsOf } from './flags.js';
import { INIT, type Job } from './jobs.js';
import { BACKPRESSURE_OPTIONS } from './option-names.js';
import type { CarriedOptions, ConfiguredSettings, SetupOptions } from './setup-options.js';
import type { Site } from './site.js';

/** Our commands for one cluster, as words that need no PATH, no working directory and no shell. */
export class CommandLines {
  readonly #site: Site;
  readonly #options: SetupOptions;
  readonly #given: CarriedOptions;
  /** The default repository, when no other is named anywhere. */
  readonly fallbackRepository: string | null;
  readonly #sharedRepos: readonly string[];

  constructor(site: Site, options: SetupOptions) {
    this.#site = site;
    this.#options = options;
    const urls = options.configuration?.urls ?? {};
    const repos = options.repos?.length
      ? options.repos.map((repo) => (Object.hasOwn(urls, repo) ? repo : absoluteRepository(repo)))
      : undefined;
    this.#given = withoutGaps({ ...options, repos });
    const named = repos ?? this.#configured('push').repos ?? this.#configured('wal-push').repos;
    this.#sharedRepos = named ?? [defaultRepositoryOf(site)];
    this.fallbackRepository = named ? null : (this.#sharedRepos[0] ?? null);
  }

  /** A command that works with the repositories. */
  of(job: Job): string[] {
    const flags = flagsOf(this.#flagged(job), ['repos', 'keyFile', ...job.options]);
    return this.#words(
      job.command,
      job.takesDir ? [this.#site.dir, ...flags] : flags,
      storeVariables(this.urlsOf(job)),
    );
  }

  backpressure(): string[] {
    const flags = flagsOf(this.#given, BACKPRESSURE_OPTIONS);
    return this.#words('backpressure', [this.#site.dir, ...flags], []);
  }

  /** It reads no configuration, so that a mistake there cannot leave a cap in force. */
  release(): string[] {
    return launch([], ['backpressure', this.#site.dir, '--release', '--config', '/dev/null']);
  }

  /** What the job will run with, whether by a flag or from the configuration. */
  settingsOf(job: Job): ConfiguredSettings {
    return { ...this.#configured(job.command), ...this.#flagged(job) };
  }

  urlsOf(job: Job = INIT): string[] {
    const urls = new Map(Object.entries(this.#options.configuration?.urls ?? {}));
    return (this.settingsOf(job).repos ?? []).map((repo) => urls.get(repo) ?? repo);
  }

  #flagged(job: Job): CarriedOptions {
    const configured = this.#configured(job.command);
    const push = this.#configured('push');
    const given = Object.entries(this.#given).filter(([name]) => ['repos', 'keyFile', ...job.options].includes(name));
    // The commands have to agree on these, even if the configuration tells only push.
    const defaults = {
      repos: this.#sharedRepos,
      keyFile: push.keyFile,
      source: push.source ?? (job.picksSource ? this.#site.systemId : undefined),
      ...job.defaults?.({ ...configured, ...this.#given }, this.#options.patroni ?? false),
    };
    return withoutGaps(
      Object.fromEntries([...Object.entries(defaults).filter(([name]) => !(name in configured)), ...given]),
    );
  }

  #configured(command: string): ConfiguredSettings {
    return withoutGaps(this.#options.configuration?.settingsOf?.(command) ?? {});
  }

  // The files are named, because the server and the units have other users and homes than whoever runs setup.
  #words(command: string, rest: readonly string[], variables: readonly string[]): string[] {
    const [first, users] = (this.#options.configuration?.paths ?? []).map((path) => resolve(path));
    if (users) return launch([`XDG_CONFIG_HOME=${dirname(dirname(users))}`, ...variables], [command, ...rest]);
    return launch(variables, [command, ...rest, ...(first ? ['--config', first] : [])]);
  }
}

/** Refuses text that one of the files could not hold. */
export function checkWritable(text: string): string {
  if (!text.match(UNPRINTABLE)) return text;
  throw new BackupError(
    'USAGE',
    `cannot write ${JSON.stringify(text)} into a unit or a setting: it has a line break, a control character, or bytes that are not UTF-8`,
    { hint: 'give it a plainer name' },
  );
}

// Through env, because systemd refuses a program whose path has quotes or backslashes, and Patroni uses no shell.
function launch(variables: readonly string[], args: readonly string[]): string[] {
  const launcher = launcherPath();
  // To env, a path with = in it is one more variable.
  const program = launcher.includes('=') ? ['/bin/sh', launcher] : [launcher];
  return ['/usr/bin/env', `DIRECT_BACKUP_NODE=${process.execPath}`, ...variables, ...program, ...args].map(
    checkWritable,
  );
}

function absoluteRepository(repo: string): string {
  const location = locationOf(repo);
  if (location.kind === 'directory' && !/^file:\/\//i.test(repo)) return location.path;
  return repo.replace(/(?<=[?&](?:key|ca)-file=)(?!\/|none(?:&|$))[^&]*/g, (path) =>
    encodeURIComponent(resolve(decodeURIComponent(path))).replaceAll('%2F', '/'),
  );
}

/** The one that a push by the cluster's owner would use: root's own is closed to the server. */
function defaultRepositoryOf({ owner }: Site): string {
  if (owner.uid === process.geteuid?.()) return defaultRepositoryPath();
  if (owner.home) return join(owner.home, '.local/share/direct-backup/repository');
  throw new BackupError('USAGE', `no repository was given, and the cluster's owner (user ${owner.uid}) has no home`, {
    hint: 'add --repo URL',
  });
}

function withoutGaps<Options extends object>(options: Options): Options {
  return Object.fromEntries(Object.entries(options).filter(([, value]) => value !== undefined)) as Options;
}
