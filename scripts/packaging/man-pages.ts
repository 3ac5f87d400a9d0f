import type { Command } from '../../src/cli/command.js';
import { COMMANDS } from '../../src/cli/commands/index.js';
import { EXIT_MEANINGS } from '../../src/cli/exit-codes.js';
import {
  COMMON_OPTIONS,
  environmentName,
  flagName,
  OPTIONS,
  type OptionName,
  type OptionSpec,
} from '../../src/cli/options/options.js';
import { PACKAGE } from './about.js';

/** The roff of direct-backup(1) and of a page for each command, by name. */
export function manPages(): Map<string, string> {
  return new Map([mainPage(), ...COMMANDS.map(commandPage)]);
}

function mainPage(): [string, string] {
  return page(PACKAGE.name, PACKAGE.summary, {
    SYNOPSIS: [`${bold(PACKAGE.name)} \\fICOMMAND\\fR [\\fIOPTION\\fR]...`],
    DESCRIPTION: [text(PACKAGE.description)],
    COMMANDS: COMMANDS.map(({ name, summary }) => item(`${bold(`${PACKAGE.name}-${name}`)}(1)`, summary)),
    OPTIONS: COMMON_OPTIONS.map((name) => optionItem(name)),
    FILES: [
      item('/etc/direct\\-backup/config.toml', 'settings for every user; a variable beats them, and a flag beats both'),
      item('\\(ti/.config/direct\\-backup/config.toml', 'settings for one user'),
    ],
    'EXIT STATUS': EXIT_MEANINGS.map(([code = '', meaning = '']) => item(text(code), meaning)),
    'SEE ALSO': [text('The manual is in /usr/share/doc/direct-backup. In an emergency, read docs/runbook.md there.')],
  });
}

function commandPage(command: Command): [string, string] {
  const words = command.arguments.map(({ name, optional }) => (optional ? `[\\fI${name}\\fR]` : `\\fI${name}\\fR`));
  return page(`${PACKAGE.name}-${command.name}`, command.summary, {
    SYNOPSIS: [[bold(`${PACKAGE.name} ${command.name}`), ...words, '[\\fIOPTION\\fR]...'].join(' ')],
    DESCRIPTION: [
      text(command.description),
      ...command.arguments.map(({ name, help }) => item(`\\fI${name}\\fR`, help)),
    ],
    OPTIONS: [...command.options, ...COMMON_OPTIONS].map((name) => optionItem(name, command.defaults?.[name])),
    EXAMPLES: ['.nf', ...command.examples.map((example) => text(`${PACKAGE.name} ${example}`)), '.fi'],
    'SEE ALSO': [`${bold(PACKAGE.name)}(1)`],
  });
}

function optionItem(name: OptionName, defaultHere?: string): string {
  const spec: OptionSpec = OPTIONS[name];
  const fallback = defaultHere ?? spec.default;
  const flag = spec.secret ? [] : [bold(flagName(name)) + (spec.value ? ` \\fI${text(spec.value)}\\fR` : '')];
  const variable = spec.flagOnly ? [] : [bold(environmentName(name))];
  return item([...flag, ...variable].join(', '), fallback ? `${spec.help} (default: ${fallback})` : spec.help);
}

function page(name: string, summary: string, sections: Record<string, string[]>): [string, string] {
  const head = `.TH ${name.toUpperCase()} 1 ${PACKAGE.date} "${PACKAGE.name} ${PACKAGE.version}"\n.nh\n.ad l`;
  const body = Object.entries({ NAME: [text(`${name} - ${summary}`)], ...sections });
  return [name, `${[head, ...body.flatMap(([title, lines]) => [`.SH ${title}`, ...lines])].join('\n')}\n`];
}

function item(term: string, meaning: string): string {
  return `.TP\n${term}\n${text(meaning)}`;
}

function bold(words: string): string {
  return `\\fB${text(words)}\\fR`;
}

// So that a command can be copied from the page: roff would draw hyphens and curly quotes.
function text(words: string): string {
  const escapes: Record<string, string> = { '\\': '\\e', '-': '\\-', "'": '\\(aq', '`': '\\(ga', '~': '\\(ti' };
  return words.replace(/[\\\-'`~]/g, (character) => escapes[character] ?? character).replace(/^\./gm, '\\&.');
}
