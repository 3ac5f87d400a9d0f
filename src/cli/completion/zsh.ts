import { shellWord } from '../../common/text.js';
import { type CommandGrammar, type Flag, PROGRAM_FLAGS, type Value } from './grammar.js';

const ACTIONS = { file: '_files', directory: '_files -/', text: ' ' } as const;
const NEXT_LINE = ' \\\n        ';

/** Works both sourced and as `_direct-backup` in a directory of `fpath`. */
export function zshScript(commands: readonly CommandGrammar[]): string {
  const summaries = commands.map(({ name, summary }) => shellWord(`${name}:${summary}`));
  return `#compdef direct-backup

_direct-backup() {
  local curcontext=$curcontext state state_descr line
  local -A opt_args
  local -a subcommands=(
    ${summaries.join('\n    ')}
  )
  _arguments -C ${[...PROGRAM_FLAGS.map(flagSpec), "':command:->command'", "'*:: :->rest'"].join(NEXT_LINE)} && return
  if [[ $state == command ]]; then
    _describe command subcommands
    return
  fi
  case $words[1] in
${commands.map(branch).join('\n')}
  esac
}

if [[ $funcstack[1] == _direct-backup ]]; then _direct-backup "$@"; else compdef _direct-backup direct-backup; fi`;
}

function branch({ name, flags, args }: CommandGrammar): string {
  const specs = [...flags.map(flagSpec), ...args.map((value) => shellWord(`:argument:${action(value)}`))];
  return `    ${name})\n      _arguments ${specs.join(NEXT_LINE)}\n      ;;`;
}

// Any flag may be given again: either every use counts or the last one does.
function flagSpec({ name, help, value }: Flag): string {
  const text = `[${help.replace(/[\\[\]:]/g, '\\$&')}]`;
  return shellWord(value ? `*${name}=${text}:value:${action(value)}` : `*${name}${text}`);
}

function action(value: Value): string {
  return typeof value === 'string' ? ACTIONS[value] : `(${value.join(' ')})`;
}
