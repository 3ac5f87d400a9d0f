import { spawn } from 'node:child_process';
import { open, readdir, rm, stat, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { expect, test, vi } from 'vitest';
import { cleanUpLater } from '../support/cleanup.js';
import { runCli } from '../support/cli.js';
import { startCluster, startClusterAt } from '../support/cluster.js';
import { s3Bucket } from '../support/s3.js';
import { homeVariables } from '../support/servers/environment.js';
import { outcomeOf, stopProcess } from '../support/servers/processes.js';
import { tempDir } from '../support/temp.js';
import { cliLine, newPath, runJson, runProgram, sampleDirectory, stallingLink } from './scenario.js';

const number = expect.any(Number);
const text = expect.any(String);

async function largestFile(dir) {
  const paths = (await readdir(dir, { recursive: true })).map((path) => join(dir, path));
  const sizes = await Promise.all(paths.map(async (path) => (await stat(path)).size));
  return paths[sizes.indexOf(Math.max(...sizes))];
}

test('a plain directory goes to the default repository and comes back, with no options at all', async () => {
  const env = homeVariables(await tempDir());
  const dir = await sampleDirectory();
  const pushed = await runCli(['push', dir], { env });
  expect(pushed.status, pushed.stderr).toBe(0);
  expect(pushed.stdout).toContain(join(env.XDG_DATA_HOME, 'direct-backup/repository'));
  expect(pushed.stderr.match(/^warning: .*same host/gm)).toHaveLength(1);
  expect(pushed.stderr).not.toContain('\r');
  const [, id] = /^Backup (\S+) \(full\)/.exec(pushed.stdout);

  const listed = await runCli(['list'], { env });
  expect(listed.stdout).toMatch(
    new RegExp(
      `^dir-\\w+: directory, from .*\n  ID +KIND .*\n  ${id} .* 1\\.00 MiB\n\nA restore of .*\n  from backup ${id},`,
    ),
  );
  const verified = await runCli(['verify'], { env });
  expect(verified).toMatchObject({ status: 0, stdout: expect.stringContaining('no damage found') });

  const target = await newPath('restored');
  const restored = await runCli(['restore', target], { env });
  expect(restored).toMatchObject({ status: 0, stdout: expect.stringContaining(`Restored backup ${id}`) });
  expect(restored.stdout).not.toContain('pg_ctl');
  expect(await runProgram('diff', ['-r', dir, target])).toMatchObject({ status: 0, stdout: '' });
});

test('a running cluster goes to S3 with the promised JSON, and restores to a server that starts', async () => {
  const [cluster, bucket] = await Promise.all([startCluster(), s3Bucket()]);
  const [oldPlace, newPlace] = [await cluster.ownedDir(), await newPath('a=b')];
  await cluster.sql(`CREATE TABLESPACE spare LOCATION '${oldPlace}'`);
  await cluster.sql('CREATE TABLE answers TABLESPACE spare AS SELECT 42 AS answer');
  const env = { DIRECT_BACKUP_REPO: bucket.url, DIRECT_BACKUP_READ_SIZE: '2MiB', DIRECT_BACKUP_READERS: '2' };

  const pushed = await runJson(['push', cluster.dir, '--dbname', cluster.conninfo, '--readers', '1'], { env });
  const shared = { id: text, kind: 'full', source: text, bytesTotal: number, bytesStored: number };
  expect(pushed).toMatchObject({
    ...shared,
    files: number,
    bytesRead: number,
    seconds: number,
    io: { mode: 'direct', readSize: 2 * 2 ** 20, readers: 1 },
    repos: [{ url: expect.stringContaining(bucket.bucket), ok: true }],
    warnings: expect.any(Array),
  });
  expect(pushed.io).toHaveProperty('stripe');
  const postgres = { version: cluster.version, timeline: 1, startLsn: text, stopLsn: text, tablespaces: [{}] };
  expect(await runJson(['list'], { env })).toMatchObject({
    backups: [{ ...shared, id: pushed.id, host: text, startedAt: text, finishedAt: text, pinned: false, postgres }],
    recoverable: expect.any(Array),
  });
  expect(await runJson(['verify', 'latest', '--quick'], { env })).toMatchObject({ ok: true, problems: [] });

  const target = await newPath('new data');
  const mapping = `${oldPlace}=${newPlace.replace('=', '\\=')}`;
  const restored = await runCli(['restore', target, '--backup', pushed.id, '--tablespace-map', mapping], { env });
  expect(restored.status, restored.stderr).toBe(0);
  expect(restored.stdout).toContain(`is in ${newPlace}\n`);
  expect(restored.stdout).toContain(`pg_ctl -D '${target}' start\n`);
  expect(await (await startClusterAt(target)).sql('TABLE answers')).toEqual([{ answer: 42 }]);
});

test('with two sources, restore exits 2 and names them; --quiet says nothing of a good job', async () => {
  const [dir, repo, target] = [await sampleDirectory(), await newPath('repo'), await newPath('restored')];
  for (const name of ['north', 'south']) await runJson(['push', dir, '--repo', repo, '--source', name]);

  const unsure = await runCli(['restore', target, '--repo', repo]);
  expect(unsure).toMatchObject({ status: 2, stderr: expect.stringMatching(/north.*south/s) });
  const chosen = await runCli(['restore', target, '--repo', repo, '--source', 'south', '--quiet']);
  expect(chosen).toMatchObject({ status: 0, stdout: '', stderr: '' });
});

test('verify exits 3 for a lost object, and escapes the names of the files that it held', async () => {
  const [dir, repo] = [await sampleDirectory(), await newPath('repo')];
  await writeFile(join(dir, 'evil\n\x1b[2J'), 'content');
  await runJson(['push', dir, '--repo', repo]);
  await rm(await largestFile(repo));

  const { status, stdout } = await runCli(['verify', '--repo', repo, '--quiet']);
  expect(status).toBe(3);
  expect(stdout).toContain('DAMAGED');
  expect(stdout).toContain('evil\\n\\x1b[2J');
});

test('push exits 3 for a page that fails its checksum, names it, and keeps the backup', async () => {
  const [cluster, repo] = [await startCluster(), await newPath('repo')];
  const [{ path }] = await cluster.sql("CREATE TABLE t AS SELECT 1 AS n; SELECT pg_relation_filepath('t') AS path");
  await cluster.stop();
  const table = await open(join(cluster.dir, path), 'r+');
  await table.write('rot', 4000);
  await table.close();

  const pushed = await runCli(['push', cluster.dir, '--repo', repo]);
  expect(pushed).toMatchObject({ status: 3, stdout: expect.stringContaining(`${path}: block 0`) });
  expect((await runJson(['list', '--repo', repo])).backups).toHaveLength(1);
});

test('a terminal gets one redrawn line that fits, with the rate and the time left', async () => {
  const link = await stallingLink(await s3Bucket(), 20 * 2 ** 20);
  const push = cliLine(['push', await sampleDirectory(160), '--repo', link.url, '--readers', '1']);
  const env = { ...process.env, TERM: 'xterm', NO_COLOR: '1', SHELL: '/bin/sh' };
  const terminal = spawn('script', ['--quiet', '--return', '--command', `stty cols 60; ${push}`, '/dev/null'], { env });
  cleanUpLater(() => stopProcess(terminal, 'SIGTERM'));
  const outcome = outcomeOf(terminal);
  let screen = '';
  terminal.stdout.on('data', (chunk) => {
    screen += chunk;
  });
  await vi.waitFor(() => expect(screen).toMatch(/\d+% .* MiB\/s +\S.* left/), { timeout: 60_000 });
  link.resume();

  expect((await outcome).status, screen).toBe(0);
  const frames = screen.split('\x1b[K').slice(0, -1);
  const drawn = frames.map((frame) => frame.slice(frame.lastIndexOf('\r') + 1));
  expect(Math.max(...drawn.map((line) => line.length))).toBeLessThan(60);
  expect(screen).toContain('\r\x1b[KBackup ');
  expect(screen.replaceAll('\x1b[K', '')).not.toContain('\x1b');
});

test('bench prints a row for each way of reading, and how much was cached', async () => {
  const args = ['bench', await sampleDirectory(8), '--read-size', '1MiB', '--readers', '1', '--max-bytes', '4MiB'];
  const { status, stdout, stderr } = await runCli(args);
  expect(status, stderr).toBe(0);
  expect(stdout).toMatch(/^Sampled 4.00 MiB, of which .* was already cached$/m);
  expect(stdout).toMatch(/^READS .* CACHE CHANGE\ndirect +1MiB +1 .*iB\/s .*\nbuffered +1MiB +1 /m);
  expect((await runJson(args)).rows).toMatchObject([{ io: 'direct' }, { io: 'buffered' }]);
});
