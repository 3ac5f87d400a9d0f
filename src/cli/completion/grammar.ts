import type { Command } from '../command.js';
import { COMMON_OPTIONS, flagName, type OptionName, specOf } from '../options/options.js';

/** What the shells are told about each command, from the tables that parse it. */
export function grammarOf(commands: readonly Command[]): CommandGrammar[] {
  const help = {
    name: 'help',
    summary: 'print help for a command',
    flags: [],
    args: [commands.map(({ name }) => name)],
  };
  return [...commands.map(describeCommand), help];
}

export interface CommandGrammar {
  readonly name: string;
  readonly summary: string;
  readonly flags: readonly Flag[];
  readonly args: readonly Value[];
}

export interface Flag {
  /** With its `--`. */
  readonly name: string;
  readonly help: string;
  /** Null for a switch. */
  readonly value: Value | null;
}

/** What to offer: these words, paths, or for `text` nothing. */
export type Value = readonly string[] | 'file' | 'directory' | 'text';

const HELP_FLAG: Flag = { name: '--help', help: 'print help', value: null };
const PLACEHOLDERS: Readonly<Record<string, Value>> = { PATH: 'file', DIR: 'directory', URL: 'directory' };

/** Those that may come before the command. */
export const PROGRAM_FLAGS: readonly Flag[] = [
  ...describeFlags(COMMON_OPTIONS),
  HELP_FLAG,
  { name: '--version', help: 'print the version', value: null },
];

function describeCommand({ name, summary, options, arguments: args }: Command): CommandGrammar {
  return {
    name,
    summary,
    flags: [...describeFlags([...options, ...COMMON_OPTIONS]), HELP_FLAG],
    args: args.map((argument) => argument.choices ?? valueFor(argument.name)),
  };
}

function describeFlags(names: readonly OptionName[]): Flag[] {
  return names.flatMap((name) => {
    const { secret, help, value } = specOf(name);
    return secret ? [] : [{ name: flagName(name), help, value: value ? valueFor(value) : null }];
  });
}

function valueFor(placeholder: string): Value {
  return placeholder.includes('|') ? placeholder.split('|') : (PLACEHOLDERS[placeholder] ?? 'text');
}
