import { readFile } from 'node:fs/promises';
import { expect, test } from 'vitest';
import { COMMANDS } from '../../src/cli/commands/index.js';
import { parseCommandLine } from '../../src/cli/options/command-line.js';
import { flagName, OPTIONS } from '../../src/cli/options/options.js';
import { runCli } from '../support/cli.js';
import { runJson } from './scenario.js';

test('--version prints the version of the package, as JSON too', async () => {
  const { version } = JSON.parse(await readFile(new URL('../../package.json', import.meta.url), 'utf8'));
  const [node, arch] = [process.versions.node, process.arch];
  expect(await runCli(['--version'])).toMatchObject({
    status: 0,
    stdout: `${version} (Node.js ${node}, ${arch})\n`,
    stderr: '',
  });
  expect(await runJson(['--version'])).toEqual({ version, node, arch });
});

test.each(COMMANDS)('the help of $name has its options, and examples that parse', async (command) => {
  const { lines } = await parseCommandLine([command.name, '--help'], {})({});
  // A secret has no flag.
  const flags = command.options.filter((name) => !('secret' in OPTIONS[name])).map(flagName);
  for (const text of [...flags, '--json', ...command.examples]) {
    expect(lines.join('\n').replace(/ \\\n +/g, ' ')).toContain(text);
  }
  // From a pipe or a redirection on, the words are the shell's.
  for (const [example] of command.examples.map((line) => line.split(/ [|>] /))) {
    expect(
      parseCommandLine(
        example.match(/'.*?'|\S+/g).map((word) => word.replaceAll("'", '')),
        {},
      ),
    ).toBeTypeOf('function');
  }
});

test.each([
  [
    '',
    'name a command: push, restore, events, extract, serve, mount, adopt, list, verify, drill, status, doctor, prune, forget, pin, unpin, copy, export, init, key, wal-push, wal-fetch, wal-stream, patroni-bootstrap, backpressure, setup, bench, completion',
    'start with direct-backup push DIR, or see direct-backup --help',
  ],
  ['psuh dir', "unknown command 'psuh'", 'did you mean push?'],
  ['push', "missing required argument 'DIR'", 'see direct-backup push --help'],
  ['push dir --rep x', "unknown option '--rep'", 'did you mean --repo?'],
  ['list --full', "unknown option '--full'", 'see direct-backup list --help'],
  ['--repo x list', '--repo is an option of a command', 'put it after the command, as in direct-backup list --repo'],
  [
    'restore dir --timeline 0000001A',
    'cannot use "0000001A" for --timeline: it looks hexadecimal, and timelines are given in decimal',
    'if it is from a file name, write 26',
  ],
  [
    'restore dir --timeline 00000010',
    'cannot use "00000010" for --timeline: it looks hexadecimal, and timelines are given in decimal',
    'if it is from a file name, write 16',
  ],
  [
    'restore dir --to-time 2026-02-30',
    'cannot use "2026-02-30" for --to-time: month 2 of 2026 has the days 1 to 28',
    'did you mean 2026-02-28?',
  ],
  [
    'push dir --if-role stanby',
    'cannot use "stanby" for --if-role: the choices are primary, standby, prefer-standby',
    'did you mean standby?',
  ],
  ['list --repo=', 'cannot use "" for --repo: it is empty', 'check that the shell variable behind it is set'],
  [
    'push dir --readers 0',
    'cannot use "0" for --readers: it is less than 1',
    'give 1 or more, or leave the option out',
  ],
  [
    'restore dir --tablespace-map /a=/b --tablespace-map /a=/c',
    '--tablespace-map names /a twice',
    'give each tablespace one new place',
  ],
])('"%s" exits 2 with the cause and the next step', async (line, message, hint) => {
  const { status, stdout, stderr } = await runCli([...line.split(' ').filter(Boolean), '--json']);
  expect({ status, stderr }).toEqual({ status: 2, stderr: `error: ${message}\nhint: ${hint}\n` });
  expect(JSON.parse(stdout)).toEqual({ error: { code: 'USAGE', message, hint } });
});

test('an empty ID is refused rather than taken for every backup', () => {
  expect(() => parseCommandLine(['verify', ''], {})).toThrow('cannot use "" for ID: it is empty');
});

test('without --json, an error leaves standard output empty', async () => {
  const outcome = await runCli(['list'], { env: { DIRECT_BACKUP_QUIET: 'maybe' } });
  expect(outcome).toMatchObject({ status: 2, stdout: '', stderr: expect.stringContaining('DIRECT_BACKUP_QUIET') });
});

test.each([
  [['push', 'dir', '--dbnme=host=db password=hunter2']],
  [['push', 'dir', '--checkpoint', "password = 'x hunter2'"]],
  [['push', 'dir', '--dbname', 'host=db', 'password=hunter2']],
  [['list', '-dpostgres://me:hunter2@db/app']],
  [['postgres://me:hunter2@db/app']],
])('the usage error for %j does not echo the password', async (args) => {
  const { status, stdout, stderr } = await runCli([...args, '--json', '--verbose']);
  expect(status).toBe(2);
  expect(stdout + stderr).not.toContain('hunter2');
});
