import { once } from 'node:events';
import { existsSync } from 'node:fs';
import { readdir } from 'node:fs/promises';
import { beforeAll, describe, expect, test } from 'vitest';
import { EXIT, exitCodeOfError } from '../../src/cli/exit-codes.js';
import { BackupError } from '../../src/common/errors.js';
import { runCli } from '../support/cli.js';
import { startCluster } from '../support/cluster.js';
import { homeVariables } from '../support/servers/environment.js';
import { tempDir } from '../support/temp.js';
import { newPath, runJson } from './scenario.js';
import { startOver } from './scripted-library.js';

const SEGMENT = '0000000100000000000000AA';
const FETCH = ['wal-fetch', '--repo', 'repo', SEGMENT, 'out'];
const PUSH = ['wal-push', '--repo', 'repo', `pg_wal/${SEGMENT}`];
const walLibrary = (job) => `export const walFetch = (o) => ${job}; export const walPush = walFetch;`;

let cwd: string;
let repo: string;
beforeAll(async () => {
  const cluster = await startCluster();
  await cluster.stop();
  [cwd, repo] = [cluster.dir, await newPath('repo')];
  await runJson(['init', '--repo', repo]);
});

const run = (line, env = {}) =>
  runCli(line.replace('REPO', repo).replace('NAME', SEGMENT).split(' '), { cwd, env, withoutLauncher: true });

describe('wal-fetch', () => {
  test('exits 1 in silence for a file that is not in the archive, and 100 under the launcher', async () => {
    const line = 'wal-fetch --repo REPO 00000002.history out';
    expect(await run(line)).toMatchObject({ status: 1, stdout: '', stderr: '' });
    expect(await run(line, { DIRECT_BACKUP_LAUNCHER: '1' })).toMatchObject({ status: 100, stdout: '', stderr: '' });
  });

  test.each([
    ['wal-fetch --repo REPO NAME out --prefech 2', "unknown option '--prefech'"],
    ['wal-fetch --repo REPO NAME out --prefetch=-1', 'less than 0'],
    ['wal-fetch --repo REPO NAME', "missing required argument 'PATH'"],
    ['wal-fetch --repo REPO NAME out more', 'too many arguments'],
    ['wal-fetch NAME out', 'no repository was given'],
    ['wal-fetch --repo REPO-unmounted NAME out', 'repo-unmounted'],
    ['--repo REPO wal-fetch NAME out', 'as in direct-backup wal-fetch --repo'],
    ['--source list wal-fetch NAME out', '--source is an option of a command'],
    ['--quiet wal-fetch NAME out', 'no repository was given'],
    ['wal-fecth --repo REPO NAME pg_wal/RECOVERYXLOG', 'did you mean wal-fetch?'],
    ['wal-fetch --repo REPO NAME out --help', 'takes no arguments with --help'],
    ['--version wal-fetch --repo REPO NAME out', 'takes no arguments with --help'],
  ])('exits 126 for "%s"', async (line, cause) => {
    expect(await run(line)).toMatchObject({ status: 126, stdout: '', stderr: expect.stringContaining(cause) });
  });

  test.each(['DIRECT_BACKUP_PREFETCH', 'DIRECT_BACKUP_JSON'])('exits 126 for a bad %s', async (name) => {
    const outcome = await run('wal-fetch --repo REPO NAME out', { [name]: 'perhaps', DIRECT_BACKUP_LAUNCHER: '1' });
    expect(outcome).toMatchObject({ status: 126, stderr: expect.stringContaining(name) });
  });

  test('exits 126 when a package is missing', async () => {
    const { outcome } = await startOver('', FETCH, { withPackages: false });
    expect(await outcome).toMatchObject({ status: 126, stderr: expect.stringContaining('commander') });
  });
});

describe('wal-push', () => {
  test.each([
    ['wal-push --repo REPO pg_wal/NAME', 1, SEGMENT],
    ['wal-push --repo REPO pg_wal/NAME --help', 2, 'takes no arguments with --help'],
    ['--repo REPO wal-push pg_wal/NAME', 2, 'as in direct-backup wal-push --repo'],
  ])('"%s" exits %i', async (line, status, cause) => {
    expect(await run(line)).toMatchObject({ status, stdout: '', stderr: expect.stringContaining(cause) });
  });

  test('creates no repository, neither the default one nor one that is named', async () => {
    const env = homeVariables(await tempDir());
    const line = `wal-push pg_wal/${(await readdir(`${cwd}/pg_wal`)).sort()[0]}`;
    expect(await run(line, env)).toMatchObject({ status: 2, stderr: expect.stringContaining('no repository') });
    expect(await run(`${line} --repo REPO-new`, env)).toMatchObject({ status: 1 });
    expect([existsSync(`${env.XDG_DATA_HOME}/direct-backup`), existsSync(`${repo}-new`)]).toEqual([false, false]);
  });
});

describe.each([
  { args: FETCH, name: 'wal-fetch', failed: 126, terminated: 143 },
  { args: PUSH, name: 'wal-push', failed: 1, terminated: 1 },
])('$name', ({ args, name, failed, terminated }) => {
  test('prints nothing on success, not even progress, and loads only its own module', async () => {
    const job = '(o.onProgress?.({ phase: "copying", bytesDone: 1, bytesTotal: 2 }), { found: true })';
    const { outcome } = await startOver(walLibrary(job), args);
    expect(await outcome).toMatchObject({ status: 0, stdout: '', stderr: '' });
  });

  test('prints its help when asked for nothing else', async () => {
    expect(await run(`${name} --help`)).toMatchObject({ status: 0, stdout: expect.stringMatching(/must\s+be\s+one/) });
  });

  test.each([
    ['never settles', walLibrary('new Promise(() => {})')],
    ['throws from a callback', walLibrary('new Promise(() => setImmediate(() => { throw new Error("stray"); }))')],
    ['leaves a rejection unhandled', walLibrary('new Promise(() => Promise.reject(new Error("stray")))')],
    ['cannot be loaded', 'import "./absent.js";'],
  ])(`exits ${failed} when the job %s`, async (_, library) => {
    const { outcome } = await startOver(library, args);
    expect(await outcome).toMatchObject({ status: failed, stderr: expect.stringMatching(/^error: /) });
  });

  test(`exits ${terminated} on SIGTERM`, async () => {
    const job = 'new Promise((_, no) => { setInterval(() => {}, 1000); o.signal.onabort = no; o.onWarning("up"); })';
    const child = await startOver(walLibrary(job), args);
    await once(child.stderr, 'data');
    child.kill('SIGTERM');
    expect(await child.outcome).toMatchObject({ status: terminated });
  });
});

test('another command keeps its own exit codes when an argument is called wal-fetch', async () => {
  expect(await run('push wal-fetch --readers 0')).toMatchObject({ status: 2 });
});

test.each([
  ['TIMELINE_AMBIGUOUS', 2],
  ['TARGET_UNREACHABLE', 1],
  ['WAL_GAP', 1],
])('%s exits %i', (code, status) => {
  expect(exitCodeOfError(new BackupError(code, '', { hint: '' }), EXIT)).toBe(status);
});
