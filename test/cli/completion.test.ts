import { spawnSync } from 'node:child_process';
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { COMMANDS } from '../../src/cli/commands/index.js';
import { completionScript } from '../../src/cli/completion/script.js';
import { runCli } from '../support/cli.js';
import { tempDir } from '../support/temp.js';

/** What bash offers for the last word. Paths show as the request to readline. */
function complete(words: string[]): string {
  const input = `${completionScript('bash', COMMANDS)}
    compopt() { echo "$2"; }
    COMP_WORDS=(direct-backup "$@") COMP_CWORD=$#
    _direct_backup
    echo "\${COMPREPLY[*]}"`;
  const { stdout, stderr } = spawnSync('bash', ['--norc', '-u', '-s', '--', ...words], { input, encoding: 'utf8' });
  return (stdout + stderr).trim();
}

test.each([
  ['wal-', 'wal-push wal-fetch wal-stream'],
  ['--config push --json pu', 'push'],
  ['help res', 'restore'],
  ['push --max-read', '--max-read-rate --max-read-iops'],
  ['list --passph', ''],
  ['push --io ', 'auto direct buffered'],
  ['push --io = ', 'dirnames'],
  ['push --io =', 'auto direct buffered'],
  ['push --io = d', 'direct'],
  ['push --readers ', ''],
  ['push --key-file ', 'default'],
  ['push --repo s3 : //b/p --full ', 'dirnames'],
  ['key --repo = x ', 'add list remove'],
  ['completion z', 'zsh'],
])('bash completes "%s" with "%s"', (line, offered) => {
  expect(complete(line.split(' '))).toBe(offered);
});

test.for(['bash', 'zsh', 'fish'])('the command prints a script that %s can parse', async (shell, { skip }) => {
  const { stdout } = await runCli(['completion', shell]);
  expect(stdout).toBe(`${completionScript(shell, COMMANDS)}\n`);
  // fish cannot read a script from the socket that Node gives a child for its input.
  const script = join(await tempDir(), 'script');
  writeFileSync(script, stdout);
  const { error, status, stderr } = spawnSync(shell, ['-n', script], { encoding: 'utf8' });
  if (error?.code === 'ENOENT' && !process.env.CI) skip();
  expect({ status, stderr }).toEqual({ status: 0, stderr: '' });
});

test('an unknown shell is refused with the nearest', async () => {
  const outcome = await runCli(['completion', 'zhs']);
  expect(outcome).toMatchObject({ status: 2, stdout: '', stderr: expect.stringContaining('did you mean zsh?') });
});
