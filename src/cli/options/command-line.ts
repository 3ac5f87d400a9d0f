import { createRequire } from 'node:module';
import { CommanderError, Help, Option, Command as Parser } from 'commander';
import { type BackupError, usageError } from '../../common/errors.js';
import { packagePath } from '../../common/package-root.js';
import type { JobOptions } from '../../common/progress.js';
import type { Command, Outcome } from '../command.js';
import { COMMANDS, intendedCommand } from '../commands/index.js';
import { EXIT_MEANINGS } from '../exit-codes.js';
import { invoke, type ProcessContext } from '../invoke.js';
import { formatTable } from '../output/format.js';
import { wrap } from '../output/wrap.js';
import { COMMON_OPTIONS, flagName, type OptionName, specOf } from './options.js';
import { checkEnvironment, type Flags, resolveSettings } from './settings.js';
import { parseFrom, parseText } from './values.js';

const PROGRAM = 'direct-backup';
const TERM_COLUMNS_MAX = 26;
const ENVIRONMENT_HELP =
  'A setting can also come from the environment: DIRECT_BACKUP_REPO for --repo,\nand so on; or from the configuration file. A flag beats both.';

type Request = (job: JobOptions, note: (text: string) => void) => Promise<Outcome>;

/** Turns the arguments into something to run, or throws a usage error. Prints nothing. */
export function parseCommandLine(
  args: readonly string[],
  env: NodeJS.ProcessEnv,
  context: ProcessContext = {},
): Request {
  const { version } = createRequire(import.meta.url)(packagePath('package.json')) as { version: string };
  const [node, arch] = [process.versions.node, process.arch];
  const ownCount = intendedCommand(args)?.passesOn && args.includes('--') ? args.indexOf('--') : args.length;
  const passedOn = args.slice(ownCount + 1);
  let printed = '';
  let request: Request | undefined;
  let commandName: string | undefined;

  const program = new Parser(PROGRAM)
    .description('PostgreSQL backups that stay out of the page cache.')
    .exitOverride()
    .configureOutput({ writeOut: (text) => (printed += text), writeErr: () => {} })
    .configureHelp({ showGlobalOptions: true, formatItem })
    .version(`${version} (Node.js ${node}, ${arch})`, '-V, --version', 'print the version')
    .helpOption('-h, --help', 'print help')
    .helpCommand('help [command]', 'print help for a command')
    .addHelpText('after', programEpilogue)
    .hook('preSubcommand', (_, parser) => {
      commandName = parser.name();
    });
  addOptions(program, COMMON_OPTIONS);
  for (const command of COMMANDS) {
    const parser = addCommand(program, command).action(() => {
      const flags = parser.optsWithGlobals<Flags>();
      // No mistake may leave a cap in force.
      if (!flags.release) checkEnvironment(command.name, command.options, flags, env);
      const given = resolveSettings([...COMMON_OPTIONS, ...command.options], flags, env);
      const typed = parser.args.map((text, index) => parseFrom(command.arguments[index]?.name ?? '', text, parseText));
      request = (job, note) => invoke({ command, args: typed, passedOn, flags, given, env }, context, job, note);
    });
  }

  try {
    program.parse(args.slice(0, ownCount), { from: 'user' });
  } catch (error) {
    if (!(error instanceof CommanderError)) throw error;
    if (error.exitCode !== 0) throw explain(error, args, commandName);
    refuseHelpForServer(args);
    const result = error.code === 'commander.version' ? { version, node, arch } : { help: printed };
    request = async () => ({ result, lines: printed.trimEnd().split('\n'), verbatim: true });
  }
  if (!request) throw missingCommand();
  return request;
}

/** PostgreSQL would take the 0 that help exits with for a file that was archived or fetched. */
function refuseHelpForServer(args: readonly string[]): void {
  const command = intendedCommand(args);
  if (!command?.serverExitCodes || args.every((arg) => [command.name, 'help'].includes(arg) || arg.startsWith('-')))
    return;
  throw usageError(
    `${command.name} takes no arguments with --help or --version`,
    `leave that option out, or run ${PROGRAM} ${command.name} --help`,
  );
}

function addCommand(program: Parser, command: Command): Parser {
  const { name, summary, description, options, defaults, examples } = command;
  const parser = program.command(name).summary(summary).description(description);
  for (const argument of command.arguments) {
    parser.argument(argument.optional ? `[${argument.name}]` : `<${argument.name}>`, argument.help);
  }
  addOptions(parser, options, defaults);
  return parser.addHelpText('after', `${examplesHelp(examples)}\n\n${ENVIRONMENT_HELP}`);
}

function addOptions(parser: Parser, names: readonly OptionName[], defaults: Command['defaults'] = {}): void {
  for (const name of names) {
    const spec = specOf(name);
    if (spec.secret) continue;
    const flag = flagName(name);
    const fallback = defaults[name] ?? spec.default;
    const help = fallback ? `${spec.help} (default: ${fallback})` : spec.help;
    if (spec.value) {
      parser.option(`${flag} <${spec.value}>`, help, (text, earlier: string[] = []) => [...earlier, text]);
    } else {
      // A switch whose own name begins with --no- is not the opposite of another.
      parser.addOption(Object.assign(new Option(flag, help), { negate: false }));
      if (!spec.flagOnly) parser.addOption(new Option(flag.replace('--', '--no-')).hideHelp());
    }
  }
}

function programEpilogue(): string {
  const examples = examplesHelp(COMMANDS.flatMap((command) => command.examples.slice(0, 1)));
  const exitCodes = formatTable(EXIT_MEANINGS).flatMap((line) => wrap(`  ${line}`));
  return [examples, '', 'Exit codes:', ...exitCodes, '', ENVIRONMENT_HELP].join('\n');
}

function examplesHelp(examples: readonly string[]): string {
  return ['', 'Examples:', ...examples.map((example) => continued(`  ${PROGRAM} ${example}`))].join('\n');
}

/** Breaks a long command before an option or a redirection, as a shell reads it. */
function continued(command: string): string {
  return command.replace(
    /^(?=.{81})(.{1,78}) ((?:--|> ).*)/,
    (_, head, tail) => `${head} \\\n${continued(`      ${tail}`)}`,
  );
}

/** One long option would leave the others no room for their text, so it gets a line of its own. */
function formatItem(term: string, termWidth: number, description: string, help: Help): string {
  const width = Math.min(termWidth, TERM_COLUMNS_MAX);
  const item = (shown: string): string => Help.prototype.formatItem.call(help, shown, width, description, help);
  return term.length > width ? `  ${term}\n${item('')}` : item(term);
}

function explain(error: CommanderError, args: readonly string[], commandName: string | undefined): BackupError {
  if (error.code === 'commander.help') return missingCommand();
  const [, message = '', suggestion] =
    /^(?:error: )?(.*?)\.?(?:\n\(Did you mean (.*)\?\))?$/s.exec(error.message) ?? [];
  // The value of a misspelt --option=value may be a secret.
  const shown = error.code === 'commander.unknownOption' ? message.replace(/=.*'$/s, "'") : message;
  const flag = /^unknown option '(.*)'$/.exec(shown)?.[1];
  const owner = [intendedCommand(args), ...COMMANDS].find((command) =>
    command?.options.some((name) => flagName(name) === flag),
  );
  if (owner && !commandName) {
    const hint = `put it after the command, as in ${PROGRAM} ${owner.name} ${flag}`;
    return usageError(`${flag} is an option of a command`, hint);
  }
  const helpCommand = commandName ? `${PROGRAM} ${commandName} --help` : `${PROGRAM} --help`;
  return usageError(shown, suggestion ? `did you mean ${suggestion}?` : `see ${helpCommand}`);
}

function missingCommand(): BackupError {
  const names = COMMANDS.map((command) => command.name).join(', ');
  return usageError(`name a command: ${names}`, `start with ${PROGRAM} push DIR, or see ${PROGRAM} --help`);
}
