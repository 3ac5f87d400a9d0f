import { spawn, spawnSync } from 'node:child_process';
import * as fs from 'node:fs';
import { join } from 'node:path';
import { PassThrough, Writable } from 'node:stream';
import { buffer } from 'node:stream/consumers';
import { setTimeout as sleep } from 'node:timers/promises';
import fc from 'fast-check';
import { expect, test } from 'vitest';
import { adopt, exportBackup, push } from '../../../src/index.js';
import { Job } from '../../../src/job/job.js';
import { tarHeader } from '../../../src/operations/export/tar-header.js';
import { TarOutput } from '../../../src/operations/export/tar-output.js';
import { LAUNCHER_PATH, runCli, spawnCli } from '../../support/cli.js';
import { SAMPLED_VERSIONS, startCluster, startClusterAt } from '../../support/cluster.js';
import { MemoryStorage } from '../../support/memory-storage.js';
import { outcomeOf } from '../../support/servers/processes.js';
import { tempDir } from '../../support/temp.js';
import { describeTree, MIB, noise, treeOf } from '../../support/trees.js';
import { latestIn, namesIn, writePages } from '../push/incremental/story.js';
import { catchUp, createNumbers, expectNumbers, newPath, valueIn } from '../push/scenario.js';
import { newRepository, ownedDir, startArchiving, walPush } from '../push/source/wal/archive-push-scenario.js';

const readers = 1;

async function unpack(repo, options = {}) {
  const dir = await tempDir();
  const tar = spawn('tar', ['xp', '-C', dir]);
  const [result, { status, stderr }] = await Promise.all([
    exportBackup({ repo, readers, output: tar.stdin, ...options }),
    outcomeOf(tar),
  ]);
  expect(status, stderr).toBe(0);
  return { ...result, dir };
}

function tarList(input: Buffer, ...args: string[]) {
  const env = { ...process.env, TZ: 'UTC' };
  const { status, stdout, stderr } = spawnSync('tar', ['t', ...args], { input, env, encoding: 'utf8' });
  return { status, stderr, names: stdout.trimEnd().split('\n') };
}

test.each(SAMPLED_VERSIONS)('PostgreSQL %i starts from an export, cut loose from the original', async (version) => {
  const repo = await newRepository();
  const cluster = await startArchiving(walPush(repo), { version });
  const [space, outside] = [await ownedDir(), join(await ownedDir(), 'extra.conf')];
  fs.writeFileSync(outside, "work_mem = '7MB'\n");
  fs.appendFileSync(join(cluster.dir, 'postgresql.conf'), `include '${outside}'\n`);
  await cluster.sql(`CREATE TABLESPACE space LOCATION '${space}'`);
  await createNumbers(cluster, 'numbers', { tablespace: 'space' });
  expect(await push({ dir: cluster.dir, repos: [repo], readers })).toMatchObject({ wal: 'archive' });
  await cluster.stop();
  fs.rmSync(outside);
  const original = describeTree(space);

  const { dir, warnings } = await unpack(repo);
  expect(warnings).toEqual([expect.stringContaining('ARCHIVING IS OFF')]);
  expect(fs.statSync(dir).mode & 0o7777).toBe(0o700);
  expect((await cluster.verifyBackup(dir)).stdout).toContain('successfully verified');
  await expect(adopt({ dir })).rejects.toThrow("its WAL would clash with the archive's");
  const copy = await startClusterAt(dir);
  await expectNumbers(copy, 'numbers');
  await createNumbers(copy, 'more', { tablespace: 'space' });
  expect(await valueIn(copy, "current_setting('archive_mode') || current_setting('work_mem')")).toBe('off7MB');
  expect(describeTree(space)).toEqual(original);

  const again = await newPath();
  await push({ dir, repos: [again], dbname: copy.conninfo, readers });
  const second = await unpack(again);
  expect((await cluster.verifyBackup(second.dir)).stdout).toContain('successfully verified');
  await expectNumbers(await startClusterAt(second.dir), 'more');
});

test("a standby's encrypted backup starts as a primary, and a stopped cluster's stream ends with pg_control", async () => {
  const [cluster, repo, keyFile] = [await startCluster(), new MemoryStorage(), await newPath()];
  fs.writeFileSync(keyFile, noise(32).toString('hex'), { mode: 0o600 });
  const standby = await cluster.standby();
  await createNumbers(cluster, 'numbers');
  await catchUp(standby, cluster);
  await push({ dir: standby.dir, repos: [repo], keyFile, readers });
  const copy = await startClusterAt((await unpack(repo, { keyFile })).dir);
  await expectNumbers(copy, 'numbers');
  expect(await valueIn(copy, "pg_is_in_recovery() || current_setting('primary_conninfo')")).toBe('false');

  await cluster.stop();
  await push({ dir: cluster.dir, repos: [repo], keyFile, readers });
  const output = new PassThrough();
  const [stream] = await Promise.all([buffer(output), exportBackup({ repo, keyFile, output, readers })]);
  expect(tarList(stream).names.slice(-2)).toEqual(['backup_manifest', 'global/pg_control']);
  await expectNumbers(await startClusterAt((await unpack(repo, { keyFile })).dir), 'numbers');
});

test.each(['running', 'stopped'])(
  "a %s standby's backup that would create a tablespace in its original place is refused",
  async (state) => {
    const [cluster, repo, space] = [await startCluster(), new MemoryStorage(), await ownedDir()];
    const standby = await cluster.standby();
    await cluster.sql(`CREATE TABLESPACE space LOCATION '${space}'`);
    await catchUp(standby, cluster);
    if (state === 'stopped') await standby.stop();
    await push({ dir: standby.dir, repos: [repo], readers });
    const output = new PassThrough();
    await expect(exportBackup({ repo, output, readers })).rejects.toThrow(`write to the original's ${space}`);
    expect(output.readableLength).toBe(0);
  },
);

test('a plain directory comes back with its odd names, links, modes, times and layers', async () => {
  const long = `${'d'.repeat(200)}/${'é'.repeat(100)}`;
  const dir = await treeOf({ [long]: 'long', empty: '', big: noise(20 * MIB + 5), 'new\nline': 'x' });
  for (const name of ['\xff', '\xfe'.repeat(150)]) fs.writeFileSync(Buffer.from(`${dir}/${name}`, 'latin1'), 'bytes');
  fs.symlinkSync(long, join(dir, 'link'));
  fs.chmodSync(join(dir, 'empty'), 0o4751);
  fs.truncateSync(join(dir, 'big'), 130 * MIB + 1);
  const repo = new MemoryStorage();
  await push({ dir, repos: [repo], readers });
  writePages(dir, 'big', [0, 2047, 2048, 9000, 16385], 'new');
  await push({ dir, repos: [repo], readers });
  expect(describeTree((await unpack(repo, { readers: 2 })).dir)).toEqual(describeTree(dir));
});

test('GNU tar reads sizes, owners, times and names that the old header cannot hold', () => {
  const member = { type: 'file', path: 'f', mode: 0o600, uid: 2 ** 31, gid: 1, mtimeNs: '-86400000000000' } as const;
  expect(tarList(tarHeader({ ...member, size: 9 * 2 ** 30 }), '-v').names[0]).toMatch(
    /2147483648\/1 +9663676416 1969-12-31 00:00 f$/,
  );
  fc.assert(
    fc.property(fc.oneof(fc.integer({ min: 95, max: 105 }), fc.integer({ min: 985, max: 995 })), (length) => {
      const path = 'n'.repeat(length);
      const stream = Buffer.concat([tarHeader({ ...member, path }), Buffer.alloc(1024)]);
      expect(tarList(stream)).toEqual({ status: 0, stderr: '', names: [path] });
    }),
    { seed: 1, numRuns: 40 },
  );
});

test.each([
  ['between two files', { a: noise(16 * MIB), b: noise(MIB, 1) }],
  ['within a file', { b: noise(17 * MIB) }],
])('damage %s fails the export, and tar finds the stream broken', async (_, files) => {
  const repo = new MemoryStorage();
  await push({ dir: await treeOf(files), repos: [repo], readers });
  const [id, offset, bytes] = (await latestIn(repo)).entries.b.spans[0].layers[0].extents.at(-1);
  const name = namesIn(repo, 'data/').find((pack) => pack.endsWith(id));
  const chunks = [];
  const output = new Writable({ write: (chunk, _, done) => void done(null, chunks.push(chunk)) });
  repo.objects.get(name).data[offset + bytes - 100] ^= 1;

  await expect(exportBackup({ repo, output, readers })).rejects.toMatchObject({ code: 'OBJECT_DAMAGED' });
  expect(tarList(Buffer.concat(chunks))).toMatchObject({
    status: 2,
    stderr: expect.stringContaining('Unexpected EOF'),
  });
  expect(output.destroyed).toBe(true);
});

test.each([0, 512, 1024, 1536])(
  'a failure that is noticed as a header begins, %i bytes before a write is due, leaves a stream that tar finds broken',
  async (roomBytes) => {
    const chunks = [];
    const job = new Job({});
    const tar = new TarOutput(job, new Writable({ write: (chunk, _, done) => void done(null, chunks.push(chunk)) }));
    const add = async (path, size, mtimeNs) => {
      await tar.begin({ type: 'file', path, size, mode: 0o600, uid: 0, gid: 0, mtimeNs });
      await tar.write(noise(size));
    };
    await add('first', MIB - 512 - roomBytes, '0');
    job.fail(new Error('a worker has died'));

    // A fraction of a second takes a pax header.
    await expect(add('second', 100, '1')).rejects.toThrow('a worker has died');
    await tar.breakOff(undefined);
    await job.end();
    expect(tarList(Buffer.concat(chunks))).toMatchObject({
      status: 2,
      stderr: expect.stringContaining('Unexpected EOF'),
    });
  },
);

test('a reader that stalls holds the export up, and a signal still ends it', async () => {
  const repo = new MemoryStorage();
  await push({ dir: await treeOf({ a: noise(80 * MIB) }), repos: [repo], readers });
  let bytesRead = 0;
  const readInto = repo.readInto.bind(repo);
  repo.readInto = (name, offset, target, options) => {
    bytesRead += target.length;
    return readInto(name, offset, target, options);
  };
  const stop = new AbortController();
  const output = new Writable({ write: () => void sleep(1000).then(() => stop.abort()) });
  await expect(exportBackup({ repo, output, readers, signal: stop.signal })).rejects.toMatchObject({ code: 'ABORTED' });
  expect(bytesRead).toBeLessThan(35 * MIB);
});

test('the command keeps standard output for the stream, and fails when that is closed or a terminal', async () => {
  const [dir, repo] = [await treeOf({ a: 'x'.repeat(4 * MIB) }), await newPath()];
  const { id } = await push({ dir, repos: [repo], readers });
  const args = ['export', '--repo', repo, '--json', '--quiet'];
  const done = await runCli(args);
  expect(JSON.parse(done.stderr)).toMatchObject({ id, bytesWritten: done.stdout.length });
  expect(tarList(Buffer.from(done.stdout))).toMatchObject({ status: 0, names: ['./', 'a'] });
  expect(await runCli([...args, '1999'])).toMatchObject({ status: 1, stdout: '' });
  expect((await runCli(['export', '--help'])).stdout).toContain('Usage');

  const child = spawnCli(args);
  child.stdout.destroy();
  expect(await child.outcome).toMatchObject({ status: 1, stderr: expect.stringContaining('closed the stream') });
  const terminal = Object.assign(new PassThrough(), { isTTY: true });
  await expect(exportBackup({ repo, output: terminal })).rejects.toMatchObject({ code: 'USAGE' });
});

test('a file that takes only part of the last write fails the export', async () => {
  const [repo, tar] = [await newPath(), await newPath()];
  await push({ dir: await treeOf({ file: noise(MIB / 2) }), repos: [repo], readers });
  const script = 'ulimit -f 300; exec "$0" export --repo "$1" > "$2"';
  const { status, stderr } = spawnSync('sh', ['-c', script, LAUNCHER_PATH, repo, tar], { encoding: 'utf8' });
  expect([status, stderr]).toEqual([1, expect.stringContaining('cannot write the export')]);
});
