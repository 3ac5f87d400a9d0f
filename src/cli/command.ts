import type { JobOptions } from '../common/progress.js';
import type { TomlFile } from './config/config-files.js';
import type { OptionName, Settings } from './options/options.js';
import type { Flags } from './options/settings.js';

/** One subcommand. To add one, write it in commands/ and list it in commands/index.ts. */
export interface Command {
  readonly name: string;
  /** One line, for the list of commands. */
  readonly summary: string;
  readonly description: string;
  readonly arguments: readonly Argument[];
  readonly options: readonly OptionName[];
  /** Where what happens without an option is not what the option table says. */
  readonly defaults?: Readonly<Partial<Record<OptionName, string>>>;
  /**
   * Given several repositories, `run` is called once for each, and the results go into `repos`: alone, or beside the
   * fields of the first, for a result that is still true without the others.
   */
  readonly inEachRepository?: 'alone' | 'beside the first';
  /** With these arguments it writes data to standard output, so its result goes to standard error. */
  readonly streams?: (args: readonly string[]) => boolean;
  /** What follows `--` is for another program. */
  readonly passesOn?: true;
  /** It answers the kernel or decodes WAL in JavaScript, which therefore needs V8's optimiser from the start. */
  readonly needsOptimiser?: true;
  /** It runs for months, so its heap is kept small, and a warning is printed each time that it comes. */
  readonly isService?: true;
  /** For a command that PostgreSQL runs, and whose exit code it acts on. */
  readonly serverExitCodes?: ExitCodes;
  /** Arguments after the program's name. */
  readonly examples: readonly string[];
  /**
   * `args` has every required argument, `settings` holds only this command's options, and `note` tells the user at once.
   * Import the library in here, so that help and usage errors need not load it.
   */
  run(
    args: readonly string[],
    settings: Settings,
    job: JobOptions,
    note: (text: string) => void,
    origins: Origins,
    announce: Announce,
  ): Promise<Outcome>;
}

/** For a command that stays: prints its result now, on one line with --json, and leaves out the one that it ends with. */
export type Announce = (outcome: Outcome) => void;

interface Argument {
  /** The shells complete `DIR` and `PATH` as such. */
  readonly name: string;
  readonly help: string;
  readonly optional?: true;
  /** The words that the shells offer for it. */
  readonly choices?: readonly string[];
}

/** How a command reports each way of ending. Success is always 0. */
export interface ExitCodes {
  readonly failed: number;
  readonly usage: number;
  /** Without it, 128 and the number of the signal. */
  readonly interrupted?: number;
}

/** Where the settings came from, for a command that passes them on to others. */
export interface Origins {
  readonly flags: Flags;
  /** From the flags and the environment. */
  readonly given: Settings;
  readonly files: readonly TomlFile[];
  /** The arguments after `--`, for a command that `passesOn`. */
  readonly passedOn: readonly string[];
  /** Every command, since the files may have a section for each. */
  readonly commands: readonly Command[];
}

export interface Outcome {
  /** The document that --json prints. */
  readonly result: object;
  /** The same for people. Control characters are escaped on the way out. */
  readonly lines: readonly string[];
  /** The lines are a file's content or are laid out already, so they are not wrapped. */
  readonly verbatim?: boolean;
  /** Those that were already printed as they arose are not repeated. */
  readonly warnings?: readonly string[];
  /** The lines only confirm a job, so --quiet drops them unless there is damage. */
  readonly isSummary?: boolean;
  readonly damaged?: boolean;
  /** What went wrong in some repositories while the others were served. */
  readonly failures?: readonly { readonly message: string; readonly hint: string }[];
  /** The WAL file that was asked for is certainly absent. */
  readonly notInArchive?: boolean;
}
