import type { Command } from '../command.js';
import { parseChoice, parseFrom } from '../options/values.js';

const SHELLS = ['bash', 'zsh', 'fish'] as const;

export const completionCommand: Command = {
  name: 'completion',
  summary: 'print the completion script for a shell',
  description:
    'Print a script with which the shell completes commands, flags, choices and paths. Save it where the shell ' +
    'looks for completions, and again after an upgrade.',
  arguments: [{ name: 'SHELL', help: 'bash, zsh or fish', choices: SHELLS }],
  options: [],
  examples: [
    'completion bash > /etc/bash_completion.d/direct-backup',
    'completion zsh > /usr/local/share/zsh/site-functions/_direct-backup',
    'completion fish > ~/.config/fish/completions/direct-backup.fish',
  ],
  async run([typed = ''], _settings, _job, _note, { commands }) {
    const shell = parseFrom('SHELL', typed, (text) => parseChoice(text, SHELLS));
    const { completionScript } = await import('../completion/script.js');
    const script = completionScript(shell, commands);
    return { result: { shell, script: `${script}\n` }, lines: script.split('\n'), verbatim: true };
  },
};
