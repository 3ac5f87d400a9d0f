import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import { expect, test } from 'vitest';
import { cliLine, runProgram } from './scenario.js';
import { startOver } from './scripted-library.js';

test('help does not load the library', async () => {
  const { outcome } = await startOver('throw new Error("loaded")', ['--help']);
  expect(await outcome).toMatchObject({ status: 0, stdout: expect.stringContaining('Examples:'), stderr: '' });
});

test.each([
  ['never settles', 'new Promise(() => {})', 'the job stopped without finishing'],
  ['throws from a callback', 'new Promise(() => setImmediate(() => { throw new Error("stray"); }))', 'stray'],
])('a job that %s exits 1 with one document', async (_, job, message) => {
  const { outcome } = await startOver(`export const push = () => ${job};`, ['push', 'dir', '--json']);
  const { status, stdout } = await outcome;
  expect(status).toBe(1);
  expect(JSON.parse(stdout).error).toMatchObject({ code: 'INTERNAL', message });
});

const HANGS = 'export const push = (o) => new Promise(() => { setInterval(() => {}, 1000); o.onWarning("up"); });';

test('a second signal ends a clean-up that hangs', async () => {
  const child = await startOver(HANGS, ['push', 'dir', '--json']);
  await once(child.stderr, 'data');
  child.kill('SIGINT');
  await once(child.stderr, 'data');
  await sleep(300);
  expect(child.exitCode ?? child.signalCode).toBeNull();
  child.kill('SIGINT');

  const { signal, stdout } = await child.outcome;
  expect(signal).toBe('SIGINT');
  expect(JSON.parse(stdout).error).toMatchObject({ code: 'ABORTED', message: 'stopped before it had cleaned up' });
});

test.skipIf(process.getuid() !== 0)('a second signal also ends PID 1 of a container', async () => {
  const child = await startOver(HANGS, ['push', 'dir'], { under: ['unshare', '--pid', '--fork', '--kill-child'] });
  await once(child.stderr, 'data');
  const pid = Number(readFileSync(`/proc/${child.pid}/task/${child.pid}/children`, 'utf8'));
  process.kill(pid, 'SIGTERM');
  await once(child.stderr, 'data');
  await sleep(300);
  process.kill(pid, 'SIGTERM');
  expect((await child.outcome).status).toBe(143);
});

const MANY_BACKUPS = `export const list = async () => ({ sources: [], recoverable: [], gaps: [], backups: Array(20000).fill({ id: 'x'.repeat(50) }).map(
  (backup) => ({ ...backup, source: 's', kind: 'full', faults: [], finishedAt: '', bytesTotal: 0, bytesStored: 0 })) });`;

test('a result larger than a pipe arrives whole', async () => {
  const { outcome } = await startOver(MANY_BACKUPS, ['list', '--json']);
  expect(JSON.parse((await outcome).stdout).backups).toHaveLength(20_000);
});

test('a reader that leaves early is no error', async () => {
  const child = await startOver(MANY_BACKUPS, ['list']);
  child.stdout.destroy();
  expect(await child.outcome).toMatchObject({ status: 0, stderr: '' });
});

test('a result that cannot be written is an error', async () => {
  const outcome = await runProgram('bash', ['-c', `${cliLine(['--version'])} > /dev/full`]);
  expect(outcome).toMatchObject({ status: 1, stderr: expect.stringMatching(/cannot write the result.*ENOSPC/) });
});
