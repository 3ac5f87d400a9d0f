import { type CommandGrammar, type Flag, PROGRAM_FLAGS, type Value } from './grammar.js';

/** Needs no bash-completion package. Paths are left to readline, which knows how to quote them. */
export function bashScript(commands: readonly CommandGrammar[]): string {
  return `# Sets flags, values and args for a command.
_direct_backup_grammar() {
  case $1 in
${commands.map(({ name, flags, args }) => branch(name, flags, args)).join('\n')}
${branch('*', PROGRAM_FLAGS, [commands.map(({ name }) => name)])}
  esac
}

_direct_backup() {
  local flags command='' position=0 pending='' current='' word offer i
  local -A values
  local -a args words=()
  # Bash splits words at = and :, as in --repo=s3://bucket.
  for ((i = 1; i <= COMP_CWORD; i++)); do
    word=\${COMP_WORDS[i]}
    if ((i > 1)) && [[ $word == [=:] || (\${COMP_WORDS[i-1]} == [=:] && $word) ]]; then
      words[-1]+=$word
    else
      words+=("$word")
    fi
  done
  current=\${words[-1]}
  _direct_backup_grammar ''
  for word in "\${words[@]:0:\${#words[@]}-1}"; do
    if [[ $pending ]]; then
      pending=''
    elif [[ $word == -* ]]; then
      pending=\${values[$word]-}
    elif [[ $command ]]; then
      position=$((position + 1))
    else
      command=$word
      _direct_backup_grammar "$command"
    fi
  done
  if [[ $pending ]]; then
    offer=$pending
  elif [[ $current == --*=* ]]; then
    offer=\${values[\${current%%=*}]-} current=\${current#*=}
  elif [[ $current == -* ]]; then
    offer=$flags
  else
    offer=\${args[position]-$flags}
  fi
  COMPREPLY=()
  case $offer in
    :file) compopt -o default ;;
    :directory) compopt -o dirnames ;;
    :text) ;;
    *) for word in $offer; do if [[ $word == "$current"* ]]; then COMPREPLY+=("$word"); fi; done ;;
  esac
}

complete -F _direct_backup direct-backup`;
}

function branch(pattern: string, flags: readonly Flag[], args: readonly Value[]): string {
  const values = flags.flatMap(({ name, value }) => (value ? [`[${name}]=${offer(value)}`] : []));
  return `    ${pattern})
      flags='${flags.map(({ name }) => name).join(' ')}'
      values=(${values.join(' ')})
      args=(${args.map(offer).join(' ')})
      ;;`;
}

function offer(value: Value): string {
  return typeof value === 'string' ? `:${value}` : `'${value.join(' ')}'`;
}
