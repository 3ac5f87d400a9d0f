import { COMMANDS } from '../commands/index.js';
import { bashScript } from './bash.js';
import { fishScript } from './fish.js';
import { grammarOf } from './grammar.js';
import { zshScript } from './zsh.js';

const WRITERS = { bash: bashScript, zsh: zshScript, fish: fishScript };

export function completionScript(shell: keyof typeof WRITERS): string {
  return WRITERS[shell](grammarOf(COMMANDS));
}
