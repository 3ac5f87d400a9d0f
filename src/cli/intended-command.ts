import type { Command } from './command.js';
import { COMMANDS } from './commands/index.js';
import { walFetchCommand } from './commands/wal-fetch.js';
import { flagName, OUTPUT_OPTIONS } from './options.js';

// What PostgreSQL puts for %p in restore_command.
const RECOVERY_PATH = /\bRECOVERY(XLOG|HISTORY)$/;
const SWITCHES = OUTPUT_OPTIONS.flatMap((name) => [flagName(name), `--no-${name}`]);

/**
 * The command that the arguments are meant for, even if they do not parse: a restore_command with a misplaced
 * option or a misspelt name must still fail as wal-fetch does. Never fails.
 */
export function intendedCommand(args: readonly string[]): Command | undefined {
  if (args.some((arg) => RECOVERY_PATH.test(arg))) return walFetchCommand;
  const first = afterCommonOptions(args);
  return (
    COMMANDS.find(({ name }) => name === first) ??
    [walFetchCommand, ...COMMANDS].find(({ name }) => args.includes(name))
  );
}

/** In a line that parses, this is the command. A later argument may be a repository or a source named like another. */
function afterCommonOptions(args: readonly string[]): string | undefined {
  return args.find((arg, at) => !SWITCHES.includes(arg) && !/^--config(=|$)/.test(arg) && args[at - 1] !== '--config');
}
