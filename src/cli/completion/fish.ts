import { type CommandGrammar, type Flag, PROGRAM_FLAGS, type Value } from './grammar.js';

const COMPLETE = 'complete -c direct-backup';
const OFFERS = { file: '-F', directory: "-f -a '(__fish_complete_directories)'", text: '-f' } as const;

export function fishScript(commands: readonly CommandGrammar[]): string {
  const valued = new Set(commands.flatMap(({ flags }) => flags.filter(({ value }) => value).map(({ name }) => name)));
  const first = `${COMPLETE} -n 'not __direct_backup_words >/dev/null'`;
  return `# Prints the command and its arguments so far, and fails if there are none.
function __direct_backup_words
    set -l words
    set -l previous ''
    for word in (commandline -opc)[2..]
        if not string match -q -- '-*' $word; and not contains -- $previous ${[...valued].join(' ')}
            set -a words $word
        end
        set previous $word
    end
    set -q words[1]; and printf '%s\\n' $words
end

function __direct_backup_in -a name position
    set -l words (__direct_backup_words)
    test "$words[1]" = $name; or return
    test -z "$position"; or test (count $words) = "$position"
end

${COMPLETE} -f
${PROGRAM_FLAGS.map((flag) => `${first} ${flagWords(flag)}`).join('\n')}
${commands.map(({ name, summary }) => `${first} -a ${name} -d ${quote(summary)}`).join('\n')}
${commands.flatMap(commandLines).join('\n')}`;
}

function commandLines({ name, flags, args }: CommandGrammar): string[] {
  return [
    ...flags.map((flag) => `${COMPLETE} -n '__direct_backup_in ${name}' ${flagWords(flag)}`),
    ...args.map((value, index) => `${COMPLETE} -n '__direct_backup_in ${name} ${index + 1}' ${offer(value)}`),
  ];
}

function flagWords({ name, help, value }: Flag): string {
  return `-l ${name.slice('--'.length)}${value ? ` -r ${offer(value)}` : ''} -d ${quote(help)}`;
}

function offer(value: Value): string {
  return typeof value === 'string' ? OFFERS[value] : `-f -a '${value.join(' ')}'`;
}

// Unlike a POSIX shell, fish reads backslashes inside single quotes.
function quote(text: string): string {
  return `'${text.replace(/['\\]/g, '\\$&')}'`;
}
