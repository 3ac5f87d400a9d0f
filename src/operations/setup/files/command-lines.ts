import { dirname, join, resolve } from 'node:path';
import { usageError } from '../../../common/errors.js';
import { UNPRINTABLE } from '../../../common/text.js';
import { checkTarget } from '../../../recovery/target.js';
import { defaultRepositoryPath } from '../../../repository/host-state.js';
import { locationOf } from '../../../repository/input.js';
import { checkCloneName } from '../../patroni-bootstrap/patroni-bootstrap.js';
import { launcherWords } from '../../restore/recovery/restore-command.js';
import type { InstalledCluster } from '../cluster.js';
import { BACKPRESSURE_OPTIONS } from '../option-names.js';
import type { CarriedOptions, ConfiguredSettings, SetupOptions } from '../setup-options.js';
import { storeVariables } from './environment.js';
import { flagsOf } from './flags.js';
import { INIT, type JobTemplate, WAL_PUSH } from './jobs.js';

const CLONE: JobTemplate = { command: 'patroni-bootstrap', takesDir: true, options: ['source', 'io'] };

/** Our commands for one cluster, as words that need no PATH, no working directory and no shell. */
export class CommandLines {
  readonly #cluster: InstalledCluster;
  readonly #options: SetupOptions;
  readonly #given: CarriedOptions;
  /** The default repository, when no other is named anywhere. */
  readonly fallbackRepository: string | null;
  readonly #sharedRepos: readonly string[];

  constructor(cluster: InstalledCluster, options: SetupOptions) {
    this.#cluster = cluster;
    this.#options = options;
    const urls = options.configuration?.urls ?? {};
    const repos = options.repos?.length
      ? options.repos.map((repo) => (Object.hasOwn(urls, repo) ? repo : absoluteRepository(repo)))
      : undefined;
    this.#given = withoutGaps({ ...options, repos });
    const named = repos ?? this.#configured('push').repos ?? this.#configured('wal-push').repos;
    this.#sharedRepos = named ?? [defaultRepositoryOf(cluster)];
    this.fallbackRepository = named ? null : (this.#sharedRepos[0] ?? null);
  }

  /** A command that works with the repositories. */
  of(job: JobTemplate): string[] {
    const flags = flagsOf(this.#flagged(job), ['repos', 'keyFile', ...job.options]);
    return this.#words(
      job.command,
      job.takesDir ? [this.#cluster.dir, ...flags] : flags,
      storeVariables(this.urlsOf(job)),
    );
  }

  /** Not if it would pick among the sources, and nothing says yet which is this cluster's. */
  canRun(job: JobTemplate): boolean {
    return !job.picksSource || this.settingsOf(job).source !== undefined;
  }

  /** Patroni's bootstrap method, if a clone was asked for. */
  clone(): string[] | null {
    const { cloneFrom, toTime } = this.#options;
    if (cloneFrom === undefined) return null;
    const source = checkCloneName({ cloneFrom, source: this.settingsOf(CLONE).source });
    if (this.settingsOf(WAL_PUSH).source !== source) {
      throw usageError(
        `the configuration gives wal-push another source than the clone's, ${source}`,
        'name the clone with --source',
      );
    }
    const target = toTime === undefined ? [] : ['--to-time', spellTime(toTime)];
    return [...this.of(CLONE), `--clone-from=${checkWritable(cloneFrom)}`, ...target];
  }

  backpressure(): string[] {
    const flags = flagsOf(this.#given, BACKPRESSURE_OPTIONS);
    return this.#words('backpressure', [this.#cluster.dir, ...flags], []);
  }

  /** It reads no configuration, so that a mistake there cannot leave a cap in force. */
  release(): string[] {
    return launch([], ['backpressure', this.#cluster.dir, '--release', '--config', '/dev/null']);
  }

  /** What the job will run with, whether by a flag or from the configuration. */
  settingsOf(job: JobTemplate): ConfiguredSettings {
    return { ...this.#configured(job.command), ...this.#flagged(job) };
  }

  urlsOf(job: JobTemplate = INIT): string[] {
    const urls = new Map(Object.entries(this.#options.configuration?.urls ?? {}));
    return (this.settingsOf(job).repos ?? []).map((repo) => urls.get(repo) ?? repo);
  }

  #flagged(job: JobTemplate): CarriedOptions {
    const configured = this.#configured(job.command);
    const push = this.#configured('push');
    const given = Object.entries(this.#given).filter(([name]) => ['repos', 'keyFile', ...job.options].includes(name));
    // The commands have to agree on these, even if the configuration tells only push.
    const defaults = {
      repos: this.#sharedRepos,
      keyFile: push.keyFile,
      source: push.source ?? (job.picksSource ? (this.#cluster.systemId ?? undefined) : undefined),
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
  throw usageError(
    `cannot write ${JSON.stringify(text)} into a unit or a setting: it has a line break, a control character, or bytes that are not UTF-8`,
    'give it a plainer name',
  );
}

function spellTime(toTime: NonNullable<SetupOptions['toTime']>): string {
  if (typeof toTime === 'function') {
    throw usageError(
      "--to-time has no zone, and setup cannot look up the database's",
      "add one, as in '2026-10-18 02:30+00'",
    );
  }
  checkTarget({ toTime });
  return typeof toTime === 'string' ? toTime : toTime.toISOString();
}

// Through env, because systemd refuses a program whose path has quotes or backslashes, and Patroni uses no shell.
function launch(variables: readonly string[], args: readonly string[]): string[] {
  return ['/usr/bin/env', `DIRECT_BACKUP_NODE=${process.execPath}`, ...variables, ...launcherWords(), ...args].map(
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
function defaultRepositoryOf({ owner }: InstalledCluster): string {
  if (owner.uid === process.geteuid?.()) return defaultRepositoryPath();
  if (owner.home) return join(owner.home, '.local/share/direct-backup/repository');
  throw usageError(
    `no repository was given, and the cluster's owner (user ${owner.uid}) has no home`,
    'add --repo URL',
  );
}

function withoutGaps<Options extends object>(options: Options): Options {
  return Object.fromEntries(Object.entries(options).filter(([, value]) => value !== undefined)) as Options;
}
