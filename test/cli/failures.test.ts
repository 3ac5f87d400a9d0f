import { existsSync } from 'node:fs';
import { chmod, chown, readdir, rm, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { beforeAll, describe, expect, test, vi } from 'vitest';
import { runCli, spawnCli } from '../support/cli.js';
import { type Cluster, startCluster } from '../support/cluster.js';
import { s3Bucket } from '../support/s3.js';
import { tempDir } from '../support/temp.js';
import { newPath, runJson, runOnSmallDisk, stallingLink } from './scenario.js';

// Far below the minutes for which a passing fault is retried, and far above what a busy machine needs.
vi.setConfig({ testTimeout: 45_000 });

const STALL_AFTER_BYTES = 256 * 1024;

let cluster: Cluster;
beforeAll(async () => {
  cluster = await startCluster();
  // More than the small disk holds, however well it is compressed.
  await cluster.sql('CREATE TABLE noise AS SELECT gen_random_uuid() FROM generate_series(1, 100000)');
});

const pushArgs = (repo) => ['push', cluster.dir, '--dbname', cluster.conninfo, '--repo', repo, '--json', '--verbose'];

function expectFailure({ status, stdout, stderr }, { exitCode = 1, code, cause, nextStep }) {
  expect(status, stderr).toBe(exitCode);
  const { error } = JSON.parse(stdout);
  expect(error).toEqual({ code, message: expect.stringMatching(cause), hint: expect.stringMatching(nextStep) });
  expect(stderr).toContain(`error: ${error.message}\n`);
  expect(stderr).toContain(`hint: ${error.hint}\n`);
}

async function expectNoTrace(repo, env = {}) {
  const listed = JSON.parse((await runCli(['list', '--repo', repo, '--json'], { env })).stdout);
  const isAbsent = !repo.startsWith('s3:') && !existsSync(repo);
  if (listed.error) expect(listed.error.code).toBe(isAbsent ? 'STORAGE_NOT_FOUND' : 'REPOSITORY_NOT_FOUND');
  else expect(listed.backups).toEqual([]);
  expect(await cluster.sql('SELECT slot_name FROM pg_replication_slots')).toEqual([]);
  expect(existsSync(join(cluster.dir, 'backup_label'))).toBe(false);
}

function expectUnstartable(dir) {
  expect(existsSync(join(dir, 'global/pg_control'))).toBe(false);
}

describe('push ends with the cause and the next step, no backup and no slot, after', () => {
  test('a wrong path', async () => {
    const [dir, repo] = [await newPath('typo'), await newPath('repo')];
    const outcome = await runCli(['push', dir, '--repo', repo, '--json']);
    expectFailure(outcome, { code: 'PATH_NOT_FOUND', cause: /typo.*does not exist/, nextStep: /check the path/ });
    expect(existsSync(repo)).toBe(false);
  });

  test('an unreadable file', async () => {
    const own = await startCluster();
    const [repo, file] = [join(await own.ownedDir(), 'repo'), join(own.dir, 'base/private.key')];
    await writeFile(file, 'content');
    await chown(file, own.owner.uid, own.owner.gid);
    await chmod(file, 0);
    const args = ['push', own.dir, '--dbname', own.conninfo, '--repo', repo, '--json'];
    const outcome = await runCli(args, { uid: own.owner.uid });
    expectFailure(outcome, { code: 'PERMISSION_DENIED', cause: /private\.key.*permission denied/, nextStep: /user/ });
    await expectNoTrace(repo);
    expect(await own.sql('SELECT slot_name FROM pg_replication_slots')).toEqual([]);
  });

  test('the wrong server, though it is a clone of the right one', async () => {
    const [clone, repo] = [await startCluster(), await newPath('repo')];
    const outcome = await runCli([...pushArgs(repo), '--dbname', `${clone.conninfo} password=hunter2`]);
    expectFailure(outcome, { code: 'WRONG_SERVER', cause: new RegExp(cluster.dir), nextStep: /--dbname/ });
    expect(outcome.stdout + outcome.stderr).not.toContain('hunter2');
    await expectNoTrace(repo);
    expect(await clone.sql('SELECT slot_name FROM pg_replication_slots')).toEqual([]);
  });

  test('a role that PostgreSQL does not know', async () => {
    const repo = await newPath('repo');
    const outcome = await runCli([...pushArgs(repo), '--dbname', `${cluster.conninfo} user=stranger password=hunter2`]);
    expectFailure(outcome, { code: 'POSTGRES_CONNECTION', cause: /stranger/, nextStep: /--dbname|PGUSER/ });
    expect(outcome.stdout + outcome.stderr).not.toContain('hunter2');
    await expectNoTrace(repo);
  });

  test('bad S3 credentials', async () => {
    const { url } = await s3Bucket();
    const outcome = await runCli(pushArgs(url), { env: { AWS_SECRET_ACCESS_KEY: 'hunter2-hunter2' } });
    expectFailure(outcome, { code: 'STORAGE_DENIED', cause: /signature|credentials/i, nextStep: /AWS_|key/ });
    expect(outcome.stdout + outcome.stderr).not.toContain('hunter2');
    await expectNoTrace(url);
  });

  test('an untrusted certificate', async () => {
    const { url, caFile } = await s3Bucket({ tls: true });
    const outcome = await runCli(pushArgs(url));
    expectFailure(outcome, { code: 'STORAGE_CERTIFICATE', cause: /certificate/, nextStep: /CA/ });
    await expectNoTrace(url, { NODE_EXTRA_CA_CERTS: caFile });
  });

  test('a missing bucket', async () => {
    const { url, bucket } = await s3Bucket();
    const outcome = await runCli(pushArgs(url.replace(bucket, 'never-made')));
    expectFailure(outcome, { code: 'STORAGE_NOT_FOUND', cause: /never-made/, nextStep: /create/ });
    await expectNoTrace(url);
  });

  test('a full disk', async () => {
    const disk = await tempDir();
    const outcome = await runOnSmallDisk(disk, pushArgs(join(disk, 'repo')));
    expectFailure(outcome, { code: 'DISK_FULL', cause: /full|free/, nextStep: /space|larger/ });
    await expectNoTrace(join(outcome.leftovers, 'repo'));
  });

  test.each([
    ['SIGHUP', 129],
    ['SIGINT', 130],
    ['SIGTERM', 143],
  ])('%s in the middle of an upload', async (signal, exitCode) => {
    const bucket = await s3Bucket();
    const link = await stallingLink(bucket, STALL_AFTER_BYTES);
    const push = spawnCli(pushArgs(link.url));
    await Promise.race([link.stalled, push.outcome]);
    push.kill(signal);
    expectFailure(await push.outcome, { exitCode, code: 'ABORTED', cause: /interrupted/, nextStep: /again/ });
    await expectNoTrace(bucket.url);
  });
});

describe('restore ends with the cause and the next step, and nothing that would start, after', () => {
  let bucket: { url: string };
  beforeAll(async () => {
    bucket = await s3Bucket();
    await runJson(pushArgs(bucket.url));
  });

  test('a wrong repository path', async () => {
    const [target, repo] = [await newPath('data'), await newPath('typo')];
    const outcome = await runCli(['restore', target, '--repo', repo, '--json']);
    expectFailure(outcome, { code: 'STORAGE_NOT_FOUND', cause: /typo/, nextStep: /--repo|mount/ });
    expect([existsSync(target), existsSync(repo)]).toEqual([false, false]);
  });

  test('a target that is not empty', async () => {
    const target = await tempDir();
    await writeFile(join(target, 'precious'), 'content');
    const outcome = await runCli(['restore', target, '--repo', bucket.url, '--json']);
    expectFailure(outcome, { code: 'TARGET_NOT_EMPTY', cause: new RegExp(target), nextStep: /empty/ });
    expect(await readdir(target)).toEqual(['precious']);
  });

  test('a full disk', async () => {
    const disk = await tempDir();
    const outcome = await runOnSmallDisk(disk, ['restore', join(disk, 'data'), '--repo', bucket.url, '--json']);
    expectFailure(outcome, { code: 'DISK_FULL', cause: /full|free/, nextStep: /space|larger/ });
    expectUnstartable(join(outcome.leftovers, 'data'));
  });

  test('Ctrl-C in the middle of a download, and following the hint then works', async () => {
    const [link, target] = [await stallingLink(bucket, STALL_AFTER_BYTES), await newPath('data')];
    const restore = spawnCli(['restore', target, '--repo', link.url, '--json']);
    await Promise.race([link.stalled, restore.outcome]);
    restore.kill('SIGINT');
    const outcome = await restore.outcome;
    expectFailure(outcome, { exitCode: 130, code: 'ABORTED', cause: /interrupted/, nextStep: /again/ });
    expectUnstartable(target);
    if (/empty/.test(JSON.parse(outcome.stdout).error.hint)) await rm(target, { recursive: true });
    await runJson(['restore', target, '--repo', bucket.url]);
  });
});
