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
} from '../../src/cli/options.js';

/** The text of docs/reference.md. */
export function renderReference(): string {
  return `# Command reference

Generated from the option table (\`src/cli/options.ts\`), the commands (\`src/cli/commands/\`) and
\`test/cli/render-reference.ts\`. After changing one of them, run \`npx vitest run test/cli/reference.test.ts --update\`.

${table(
  ['Command', 'Does'],
  COMMANDS.map((command) => [`[\`${synopsis(command)}\`](#${command.name})`, command.summary]),
)}

${COMMANDS.map(commandSection).join('\n\n')}

## Options of every command

${optionTable(COMMON_OPTIONS)}

\`--help\` and \`--version\` work everywhere. A flag beats its environment variable.
[Misspelt and empty variables](configuration.md#variables) are refused.
A switch's variable takes \`1\`, \`true\`, \`yes\` or \`on\`, and \`0\`, \`false\`, \`no\` or \`off\`; \`--no-json\`,
\`--no-quiet\` and \`--no-verbose\` override it. Options without a variable belong to one run. The others can also be set in the
[configuration file](configuration.md), whose page says what each command does with several repositories.

## Sizes

| Written | Bytes |
|---|---|
| \`4096\`, \`4096B\` | 4096 |
| \`20M\`, \`20MB\`, \`20 mb\` | 20 × 10^6; likewise \`k\`, \`G\` and \`T\` |
| \`20Mi\`, \`20MiB\`, \`1.5GiB\` | 20 × 2^20, 1.5 × 2^30; likewise \`KiB\` and \`TiB\` |
| \`1 gigabyte\`, \`512 mebibytes\` | the same in words |
| \`1,5G\` | refused: it can be read in two ways |

A read size is a multiple of 4096 bytes and always binary, so \`4MB\` is 4 MiB. A rate is a size for each second, minute or
hour, or is in bits: \`20MB/s\`, \`72GB/h\`, \`100Mbit/s\`, \`100Mbps\`. \`100Mb/s\` and \`100mbps\` can be either, and are refused.

## Durations

| Written | Read as |
|---|---|
| \`90s\`, \`90 min\`, \`6h\`, \`14d\`, \`2 weeks\`, \`3mo\`, \`1y\` | a month has 31 days and a year 366 |
| \`1h30m\`, \`1 week, 2 days\`, \`01:30:00\`, \`PT1H30M\` | the sum of the parts |
| \`30m\` | minutes; refused for \`--keep-within\`, \`--keep-wal\`, \`--max-pack-age\` and \`--max-drill-age\`, where it can mean months |
| \`30\`, \`1:30\` | refused: they can be read in several ways |

## Times

| Written | Read as |
|---|---|
| \`2026-10-18 02:30:00+08\`, \`2026-10-18 02:30:00.123456+05:30\` | as \`psql\` prints them, to the microsecond |
| \`2026-10-18T02:30:00Z\`, \`20261018T023000+0800\` | ISO 8601 |
| \`2026-10-18 02:30:00.123 CEST\`, \`Sun Oct 18 02:30:00 UTC 2026\`, \`Sun 2026-10-18 02:30:00 UTC\`, \`2026-10-18 02:30:00 +0000 UTC\` | as PostgreSQL's log, \`date\`, systemd and Go print them; a weekday has to fit |
| \`2026-10-18 2:30 pm Europe/Berlin\`, \`18 Oct 2026 2pm UTC+02:00\` | in an IANA zone or at an offset; seconds are optional |
| \`10 minutes ago\`, \`@1792290600\` | back from now, by this host's clock; seconds since 1970 |
| \`2026-10-18 02:30\`, \`Oct 18 02:30:00\` | in this host's zone (\`TZ\`), and refused unless the database's has the same offset then; without a year, the latest such date |
| \`2026-10-18\` | the first moment of that day, likewise |
| \`2026-10-18 02:30 CST\`; also \`CDT\`, \`IST\`, \`PST\`, and one that is out of season, like \`CET\` in July | in the host's or the database's zone if that goes by this abbreviation then, and otherwise refused |
| \`01/02/2026\`, \`2026-10-18 02:30 UTC+8\` | refused: they can be read in two ways |
| \`2026-10-25 02:30 Europe/Berlin\`, \`2026-03-29 02:30 Europe/Berlin\` | refused: a clock change repeats or skips them, so give the offset |

The database's zones are its \`timezone\` and \`log_timezone\` in the newest backup, or the one that \`--backup\` names. Unless a
time ends in an offset or UTC, a note on standard error says what it was read as before the work starts.
Years go from 1970 to 2200. The spans that \`list\` prints can be given to \`--to-time\` as they are.

## Output

Results go to standard output; progress, warnings and errors go to standard error. On a terminal, progress is one
redrawn line with the rate over the last ten seconds and the time left. Elsewhere it is a plain line at each phase and
every ten seconds. \`NO_COLOR\` turns colour off. Control characters and bytes that are not UTF-8 are printed as escapes
(\`\\n\`, \`\\xff\`), and passwords in messages as \`***\`.

With \`--json\`, standard output is exactly one document: what the library's function of the same name returns, or for
any failure, wrong usage included:

\`\`\`json
{ "error": { "code": "TARGET_NOT_EMPTY", "message": "what happened", "hint": "what to do next" } }
\`\`\`

## Exit codes

${table(['Code', 'Meaning'], EXIT_MEANINGS)}

A second signal ends the process at once, without cleaning up. A job that was already complete when the signal came
prints its result and exits as usual. A closed pipe (\`| head\`) neither stops a job nor changes its exit code,
except that it fails an \`export\`.

PostgreSQL acts on the exit codes of \`wal-push\` and \`wal-fetch\`, so both refuse \`--help\` and \`--version\` beside
other arguments. The \`direct-backup\` launcher also turns a failure of Node itself during \`wal-fetch\` into a code above
125; a \`restore_command\` that runs \`node\` directly lacks that protection.
`;
}

function commandSection(command: Command): string {
  const { name, description, options, defaults, examples } = command;
  return [
    `## ${name}`,
    description,
    ...command.arguments.map((argument) => `\`${argument.name}\`: ${argument.help}.`),
    ['```sh', ...examples.map((example) => `direct-backup ${example}`), '```'].join('\n'),
    ...(options.length > 0 ? [optionTable(options, defaults)] : []),
  ].join('\n\n');
}

function synopsis(command: Command): string {
  return [command.name, ...command.arguments.map(({ name, optional }) => (optional ? `[${name}]` : name))].join(' ');
}

function optionTable(names: readonly OptionName[], defaults: Command['defaults'] = {}): string {
  const rows = names.map((name) => {
    const spec: OptionSpec = OPTIONS[name];
    const flag = spec.value ? `${flagName(name)} ${spec.value}` : flagName(name);
    const variable = spec.flagOnly ? '' : `\`${environmentName(name)}\``;
    return [
      spec.secret ? '' : `\`${flag}\``,
      spec.help.replaceAll('\\', '\\\\'),
      defaults[name] ?? spec.default ?? '',
      variable,
    ];
  });
  return table(['Option', 'Meaning', 'Default', 'Environment'], rows);
}

function table(header: readonly string[], rows: readonly (readonly string[])[]): string {
  const line = (cells: readonly string[]): string =>
    `| ${cells.map((cell) => cell.replaceAll('|', '\\|')).join(' | ')} |`;
  return [line(header), `|${'---|'.repeat(header.length)}`, ...rows.map(line)].join('\n');
}
