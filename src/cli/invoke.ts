import type { JobOptions } from '../common/progress.js';
import type { Announce, Command, Outcome } from './command.js';
import { COMMANDS } from './commands/index.js';
import type { Configured } from './config/apply-config.js';
import { readConfigFiles } from './config/config-files.js';
import type { Settings } from './options/options.js';
import type { Flags, OutputMode } from './options/settings.js';
import { withWalGSettings } from './options/wal-g.js';

/** The library checks what one call writes to, but `init` takes a call for each repository and the others only foresee. */
const PLAIN_CHECKED_COMMANDS = ['init', 'doctor', 'setup'];
/** They take a live cluster's directory, which may have got its source's name from the cluster that it replaced. */
const NAME_INHERITING_COMMANDS = ['push', 'status', 'doctor', 'setup', 'events', 'extract', 'wal-stream'];

/** A command line that has been parsed. */
export interface Invocation {
  readonly command: Command;
  readonly args: readonly string[];
  readonly passedOn: readonly string[];
  readonly flags: Flags;
  /** From the flags and the environment, with the options that every command takes. */
  readonly given: Settings;
  /** For WAL-G's variables, which yield even to the files. */
  readonly env: NodeJS.ProcessEnv;
}

/** What the process offers a command. */
export interface ProcessContext {
  /** The configuration files to look for when none is named. */
  readonly configPaths?: readonly string[];
  /** Hears the output options once the files have had their say. */
  readonly onOutputMode?: (mode: OutputMode) => void;
  readonly announce?: Announce;
}

/** Adds the configuration files to a command line, and runs it. */
export async function invoke(
  { command, args, passedOn, flags, given, env }: Invocation,
  { configPaths = [], onOutputMode, announce = () => {} }: ProcessContext,
  job: JobOptions,
  note: (text: string) => void,
): Promise<Outcome> {
  const files = readConfigFiles(given.config, configPaths);
  const origins = { flags, given, passedOn, files, commands: COMMANDS };
  // wal-push starts for every segment, so the parser is loaded only when there is something to parse.
  const { settings: all, repositories = [] }: Configured =
    files.length > 0 ? (await import('./config/apply-config.js')).applyConfig(command, origins) : { settings: given };
  const {
    json = false,
    quiet = false,
    verbose = false,
    config,
    confine,
    ...settings
  } = withWalGSettings(command, all, env, job.onWarning);
  onOutputMode?.({ json, quiet, verbose });
  if (command.options.includes('repo') && !settings.repo) {
    const warning = await explainMissingRepository(env);
    if (warning) job.onWarning?.(warning);
  }
  if (PLAIN_CHECKED_COMMANDS.includes(command.name)) {
    (await import('../repository/plain-choice.js')).refusePlainByMistake(settings.repo ?? [], settings, { env });
  }

  if (NAME_INHERITING_COMMANDS.includes(command.name) && args[0] && settings.source === undefined) {
    const source = await (await import('../operations/restore/cluster/original.js')).inheritedSourceName(args[0]);
    if (source) [settings.source, origins.given] = [source, { ...given, source }];
  }

  const runIn = (index: number, part: JobOptions, own: Settings = {}): Promise<Outcome> =>
    command.run(args, { ...settings, ...repositories[index]?.settings, ...own }, part, note, origins, announce);
  const run = async (): Promise<Outcome> => {
    const { repo = [] } = settings;
    if (!command.inEachRepository || repo.length < 2) return runIn(0, job);
    const { inEachRepository } = await import('./each-repository.js');
    const visits = repo.map((url, index) => ({
      url,
      name: repositories[index]?.name,
      run: (part: JobOptions, share: Settings) => runIn(index, part, { ...share, repo: [url] }),
    }));
    return inEachRepository(visits, job, command.inEachRepository, settings);
  };
  if (!confine) return run();
  const { runConfined } = await import('./confine/run.js');
  return runConfined({ commandName: command.name, args, settings }, job, run);
}

/** The library says the same when it falls back, but setup and the WAL commands never get that far. */
async function explainMissingRepository(env: NodeJS.ProcessEnv): Promise<string | null> {
  if (!Object.keys(env).some((name) => /^WAL[GE]_/.test(name))) return null;
  return (await import('../storage/wal-g.js')).explainWalGPrefix(env);
}
