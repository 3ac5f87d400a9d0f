import { execFileSync } from 'node:child_process';
import { once } from 'node:events';
import * as fs from 'node:fs';
import { join } from 'node:path';
import { expect, test, vi } from 'vitest';
import { push, restore as restoreAndRecover } from '../../../../src/index.js';
import { spawnCli } from '../../../support/cli.js';
import { type Cluster, startCluster, startClusterAt } from '../../../support/cluster.js';
import { describeTree, KIB, MIB, noise, treeOf } from '../../../support/trees.js';
import { createNumbers, expectNumbers, newPath, valueIn, waitUntil } from '../../push/scenario.js';

const PAGE = 8 * KIB;
const initdbArgs = ['--wal-segsize=1'];
const delta = { delta: true, discardWal: true };

/** Pages and paths are compared with the backup's, so nothing is replayed. */
const restore = (options) => restoreAndRecover({ ...options, noRecover: true });

const free = vi.hoisted(() => ({ bytes: null as number | null }));
vi.mock('../../../../src/linux/disk-space.js', async (original) => {
  const real = await original<typeof import('../../../../src/linux/disk-space.js')>();
  const diskSpace = async (path: string) => {
    const space = await real.diskSpace(path);
    return free.bytes === null ? space : { ...space, writableBytes: free.bytes, isExact: true };
  };
  return { ...real, diskSpace };
});

async function backUp(cluster: Cluster) {
  const repo = await newPath();
  await push({ dir: cluster.dir, repos: [repo], checkpoint: 'fast' });
  return repo;
}

async function addTablespace(cluster: Cluster, name: string) {
  const location = await cluster.ownedDir();
  await cluster.sql(`CREATE TABLESPACE ${name} LOCATION '${location}'`);
  await createNumbers(cluster, `in_${name}`, { tablespace: name });
  return location;
}

async function expectVerified(cluster: Cluster, dir: string) {
  expect((await cluster.run('pg_verifybackup', [dir])).stdout).toContain('successfully verified');
}

function pathsIn(dir: string) {
  return Object.keys(describeTree(dir)).sort();
}

test('a cluster that has moved on becomes what a fresh restore gives', async () => {
  const cluster = await startCluster({ initdbArgs, templates: true });
  const { dir } = cluster;
  await createNumbers(cluster, 'numbers');
  const repo = await backUp(cluster);
  await cluster.sql("SELECT pg_create_physical_replication_slot('stale')");
  await cluster.sql('DELETE FROM numbers');
  await cluster.sql('CREATE DATABASE later');
  await expect(restore({ dir, repo, ...delta })).rejects.toMatchObject({
    code: 'TARGET_IN_USE',
    hint: expect.stringContaining('stop the server'),
  });
  await cluster.stop();
  for (const stale of ['standby.signal', 'backup_label.old', 'pg_stat_tmp/x', 'pg_wal/archive_status/x.ready']) {
    fs.writeFileSync(join(dir, stale), '');
  }

  await restore({ dir, repo, ...delta });

  expect(pathsIn(dir)).toEqual(pathsIn((await restore({ dir: await newPath(), repo })).dir));
  await expectVerified(cluster, dir);
  await cluster.start();
  await expectNumbers(cluster, 'numbers');
});

test('after 2% of the pages have changed, under 10% is written, on a disk with no room for a second copy', async () => {
  const cluster = await startCluster({ initdbArgs, templates: true });
  const repo = await backUp(cluster);
  const { dir } = await restore({ dir: await newPath(), repo });
  let pagesSeen = 0;
  for (const path of pathsIn(dir).filter((path) => /^\/base\/\d+\/\d+$/.test(path))) {
    const content = fs.readFileSync(dir + path);
    for (let at = 0; at < content.length; at += PAGE) if (pagesSeen++ % 50 === 0) noise(PAGE).copy(content, at);
    fs.writeFileSync(dir + path, content);
  }

  free.bytes = MIB;
  try {
    await expect(restore({ dir: await newPath(), repo, delta: true })).rejects.toMatchObject({ code: 'DISK_FULL' });
    const { bytesWritten, bytesTotal } = await restore({ dir, repo, delta: true });
    expect(bytesWritten).toBeGreaterThan((pagesSeen / 50) * PAGE);
    expect(bytesWritten).toBeLessThan(bytesTotal / 10);
  } finally {
    free.bytes = null;
  }
  await expectVerified(cluster, dir);
});

test('a stale postmaster.pid, another cluster and a directory that is no cluster are refused untouched', async () => {
  // Clusters that are made with the same options share a system identifier.
  const [cluster, other] = [
    await startCluster({ initdbArgs }),
    await startCluster({ initdbArgs, checksums: false, templates: true }),
  ];
  const repo = await backUp(cluster);
  await Promise.all([cluster.stop(), other.stop()]);
  fs.writeFileSync(join(cluster.dir, 'postmaster.pid'), '99999999\n');
  const expectRefusal = async (dir: string, refusal: object) => {
    const before = describeTree(dir);
    await expect(restore({ dir, repo, ...delta })).rejects.toMatchObject(refusal);
    expect(describeTree(dir)).toEqual(before);
  };
  const foreign = { code: 'TARGET_NOT_EMPTY', message: expect.stringContaining('system identifier') };

  await expectRefusal(cluster.dir, { code: 'TARGET_IN_USE', hint: expect.stringContaining('stale: remove') });
  await expectRefusal(await treeOf({ thesis: 'x' }), { message: expect.stringContaining('PG_VERSION') });
  await expectRefusal(join(other.dir, 'base/1'), { message: expect.stringContaining('no data directory') });
  await expectRefusal(other.dir, foreign);
  fs.rmSync(join(other.dir, 'global/pg_control'));
  await expectRefusal(other.dir, foreign);
});

test('linked WAL and tablespaces stay where they are, and only what is this cluster’s goes from them', async () => {
  const wal = await newPath();
  const cluster = await startCluster({ initdbArgs });
  const { dir } = cluster;
  const location = await addTablespace(cluster, 'old');
  const repo = await backUp(cluster);
  const later = await addTablespace(cluster, 'later');
  await cluster.sql('DELETE FROM in_old; CREATE TABLE extra (n int) TABLESPACE old');
  await cluster.stop();
  fs.renameSync(join(dir, 'pg_wal'), wal);
  fs.symlinkSync(wal, join(dir, 'pg_wal'));
  const strangers = [join(location, 'PG_9.6_201608131'), join(later, 'notes'), join(wal, 'notes')];
  for (const path of strangers) fs.writeFileSync(path, 'kept');
  fs.writeFileSync(join(wal, '0000000100000009000000FF'), 'stale');

  await restore({ dir, repo, ...delta });

  expect(strangers.filter((path) => fs.existsSync(path))).toEqual(strangers);
  expect(fs.readdirSync(later)).toEqual(['notes']);
  expect(fs.readlinkSync(join(dir, 'pg_wal'))).toBe(wal);
  expect(fs.readdirSync(wal)).not.toContain('0000000100000009000000FF');
  fs.rmSync(strangers[0]);
  await expectVerified(cluster, dir);
  await cluster.start();
  await expectNumbers(cluster, 'in_old');
});

test('a tablespace and WAL that are linked from inside the data directory survive the sweep', async () => {
  const cluster = await startCluster({ initdbArgs });
  const { dir } = cluster;
  await cluster.stop();
  fs.renameSync(join(dir, 'pg_wal'), join(dir, 'wal'));
  fs.symlinkSync('wal', join(dir, 'pg_wal'));
  fs.renameSync(await cluster.ownedDir(), join(dir, 'space'));
  await cluster.start();
  await cluster.sql(`CREATE TABLESPACE inside LOCATION '${join(dir, 'space')}'`);
  await createNumbers(cluster, 'numbers', { tablespace: 'inside' });
  await cluster.stop();
  const repo = await backUp(cluster);

  expect(await restore({ dir, repo, delta: true })).toMatchObject({ bytesWritten: PAGE });

  await cluster.start();
  await expectNumbers(cluster, 'numbers');
});

test('a relocated copy keeps to its own tablespace, and a copy whose link leads to the original’s is refused', async () => {
  const source = await startCluster({ initdbArgs });
  const location = await addTablespace(source, 'space');
  const repo = await backUp(source);
  const [dir, moved, clone] = [await newPath(), await newPath(), await newPath()];
  await restore({ dir, repo, tablespaceMap: { [location]: moved } });
  await source.sql('DELETE FROM in_space');

  expect((await restore({ dir, repo, delta: true })).tablespaces).toMatchObject([{ location: moved }]);

  const belongs = { code: 'TARGET_NOT_EMPTY', message: expect.stringContaining('belongs to the data directory') };
  await expect(restore({ dir, repo, ...delta, tablespaceMap: { [location]: location } })).rejects.toMatchObject(
    belongs,
  );
  await expect(restore({ dir: await newPath(), repo, ...delta })).rejects.toMatchObject(belongs);
  const copy = await startClusterAt(dir);
  await expectNumbers(copy, 'in_space');
  execFileSync('cp', ['-a', dir, clone]);
  fs.rmSync(join(clone, 'postmaster.pid'));
  // Only root and the server's own user can see where a server runs, and the tests are one or the other.
  await expect(restore({ dir: clone, repo, ...delta })).rejects.toMatchObject(belongs);
  expect(await valueIn(source, 'SELECT count(*) FROM in_space')).toBe('0');
});

test('a delta restore that is killed leaves no pg_control, and is resumed with its tablespace where it was', async () => {
  const source = await startCluster({ initdbArgs });
  const location = await addTablespace(source, 'space');
  const repo = await backUp(source);
  const [dir, moved] = [await newPath(), await newPath()];
  await restore({ dir, repo, tablespaceMap: { [location]: moved } });
  fs.rmSync(join(dir, 'base'), { recursive: true });

  const child = spawnCli(['restore', dir, '--repo', repo, '--delta', '--no-recover']);
  const exited = once(child, 'exit');
  await vi.waitFor(() => expect(fs.existsSync(join(dir, 'base'))).toBe(true), { timeout: 30_000, interval: 1 });
  child.kill('SIGKILL');
  await exited;
  expect(fs.existsSync(join(dir, 'global/pg_control'))).toBe(false);

  expect((await restore({ dir, repo, delta: true })).tablespaces).toMatchObject([{ location: moved }]);
  await expectVerified(source, dir);
  const restored = await startClusterAt(dir);
  await waitUntil(restored, 'NOT pg_is_in_recovery()');
  await expectNumbers(restored, 'in_space');
});
