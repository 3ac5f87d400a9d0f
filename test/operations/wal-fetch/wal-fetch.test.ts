import { spawn } from 'node:child_process';
import { existsSync, readdirSync } from 'node:fs';
import { symlink, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { beforeAll, describe, expect, test } from 'vitest';
import { trapLibrary } from '../../faults/kills/trap.js';
import { startFaultProxy } from '../../support/fault-proxy.js';
import { s3Bucket } from '../../support/s3.js';
import { outcomeOf } from '../../support/servers/processes.js';
import { tempDir } from '../../support/temp.js';
import { archivingCluster, flipBit, LAUNCHER, RESTORED, type Scenario } from '../wal-push/scenario.js';

const ABSENT = '0000000100000000000000F0';

describe('from S3', () => {
  let bucket: Awaited<ReturnType<typeof s3Bucket>>;
  let s: Scenario;
  let name: string;
  beforeAll(async () => {
    bucket = await s3Bucket();
    s = await archivingCluster({ repo: bucket.url });
    name = String((await s.finishSegments(1))[0]);
    await s.archive.storeFrom(s.data, s.walPath(name));
  });
  const fetchFrom = (repo: string, file: string, env = {}) =>
    s.launch(['wal-fetch', '--repo', repo, '--prefetch', '0', file, RESTORED], env);

  test('success without a file is a failure', async () => {
    expect(await fetchFrom(s.repo, name, { DIRECT_BACKUP_NODE: 'true' })).toMatchObject({ status: 126 });
  });

  test('an archived file exits 0, and an absent one 1, both in silence', async () => {
    expect(await fetchFrom(s.repo, name)).toMatchObject({ status: 0, stdout: '', stderr: '' });
    expect(s.restoredIs(name)).toBe(true);
    expect(await fetchFrom(s.repo, ABSENT)).toMatchObject({ status: 1, stderr: '' });
    expect(await fetchFrom(s.repo, '00000002.history')).toMatchObject({ status: 1, stderr: '' });
  });

  test('a passing fault is retried, and an outage exits above 125', async () => {
    const proxy = await startFaultProxy(bucket);
    proxy.next('reset', { status: 503, code: 'SlowDown' }, 'truncate');
    expect(await fetchFrom(proxy.url, name)).toMatchObject({ status: 0 });
    proxy.rule = () => 'reset';
    expect(await fetchFrom(proxy.url, ABSENT)).toMatchObject({ status: 126 });
  });

  test('wrong credentials, a missing bucket and a wrong prefix exit above 125', async () => {
    expect(await fetchFrom(s.repo, ABSENT, { AWS_SECRET_ACCESS_KEY: 'wrong' })).toMatchObject({ status: 126 });
    expect(await fetchFrom(s.repo.replace(bucket.bucket, 'no-such-bucket'), ABSENT)).toMatchObject({ status: 126 });
    expect(await fetchFrom(s.repo.replace('/backups', '/other'), ABSENT)).toMatchObject({ status: 126 });
  });

  test('a wrong --source exits above 125 and names the sources that are there', async () => {
    expect(await s.fetch(name, '--prefetch', '0', '--source', 'typo')).toMatchObject({
      status: 126,
      stderr: expect.stringContaining(`only of ${s.data.control.systemId}`),
    });
  });

  test('wrong usage exits above 125', async () => {
    for (const args of [
      ['wal-fetch', '--repo', s.repo, '--no-such-flag', name, RESTORED],
      ['wal-fetch', '--repo', s.repo, name],
      ['wal-fetch', '--repo', s.repo, '../name', RESTORED],
      ['wal-fetch', name, RESTORED],
      ['--repo', s.repo, 'wal-fetch', name, RESTORED],
    ]) {
      expect(await s.launch(args)).toMatchObject({ status: 126 });
    }
  });

  test('a Node that is missing, throws or is killed exits above 125', async () => {
    const [throws, dies] = [join(s.scratch, 'throws.cjs'), join(s.scratch, 'dies.cjs')];
    await writeFile(throws, 'throw new Error("crash")');
    await writeFile(dies, 'process.kill(process.pid, "SIGKILL")');

    expect(await fetchFrom(s.repo, name, { DIRECT_BACKUP_NODE: join(s.scratch, 'none') })).toMatchObject({
      status: 127,
    });
    expect(await fetchFrom(s.repo, name, { NODE_OPTIONS: `--require ${throws}` })).toMatchObject({ status: 126 });
    expect(await fetchFrom(s.repo, name, { NODE_OPTIONS: `--require ${dies}` })).toMatchObject({ status: 137 });
  });
});

test('a missing mount and a damaged object exit above 125 and deliver nothing', async () => {
  const s = await archivingCluster();
  const [name = ''] = await s.finishSegments(1);
  expect(await s.fetch(name, '--prefetch', '0')).toMatchObject({ status: 1 });
  await s.push(name);
  const mountPoint = await s.cluster.ownedDir();

  for (const repo of [mountPoint, join(mountPoint, 'repository')]) {
    expect(await s.launch(['wal-fetch', '--repo', repo, name, RESTORED])).toMatchObject({ status: 126 });
  }
  await flipBit(join(s.repo, s.archive.objectOf(name)));
  expect(await s.fetch(name)).toMatchObject({ status: 126, stderr: expect.stringContaining('damaged') });
  expect(existsSync(join(s.cluster.dir, RESTORED))).toBe(false);
});

test('what a killed fetch had written in pg_wal goes with the next one', async () => {
  const s = await archivingCluster();
  const [name = ''] = await s.finishSegments(1);
  await s.push(name);
  const temporaries = () => readdirSync(s.walPath('')).filter((entry) => entry.endsWith('.tmp'));
  const node = join(s.scratch, 'unneeded-node');
  const trap = `LD_PRELOAD='${await trapLibrary()}' TRAP_AFTER='open64 /RECOVERYXLOG.'`;
  await writeFile(node, `#!/bin/sh\nexec setsid env ${trap} '${process.execPath}' "$@"\n`, { mode: 0o755 });
  const args = ['wal-fetch', '--repo', s.repo, '--prefetch', '0', name, RESTORED];
  expect(await s.launch(args, { DIRECT_BACKUP_NODE: node })).toMatchObject({ status: 137 });
  expect(temporaries()).toHaveLength(1);
  await writeFile(s.walPath('RECOVERYXLOG.mine.tmp'), '');

  expect(await s.launch(args)).toMatchObject({ status: 0 });
  expect(s.restoredIs(name)).toBe(true);
  expect(temporaries()).toEqual(['RECOVERYXLOG.mine.tmp']);
});

test('the launcher finds the program through the link that npm makes', async () => {
  const link = join(await tempDir(), 'direct-backup');
  await symlink(LAUNCHER, link);

  const { status, stdout } = await outcomeOf(spawn(link, ['--help'], { cwd: '/' }));

  expect({ status, stdout }).toEqual({ status: 0, stdout: expect.stringContaining('wal-fetch') });
});
