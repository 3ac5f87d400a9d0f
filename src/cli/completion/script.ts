import type { Command } from '../command.js';
import { bashScript } from './bash.js';
import { fishScript } from './fish.js';
import { grammarOf } from './grammar.js';
import { zshScript } from './zsh.js';

const WRITERS = { bash: bashScript, zsh: zshScript, fish: fishScript };

export function completionScript(shell: keyof typeof WRITERS, commands: readonly Command[]): string {
  return WRITERS[shell](grammarOf(commands));
}
