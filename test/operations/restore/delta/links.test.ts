import { execFileSync } from 'node:child_process';
import * as fs from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { push, restore } from '../../../../src/index.js';
import { startCluster, startClusterAt } from '../../../support/cluster.js';
import { describeTree } from '../../../support/trees.js';
import { createNumbers, expectNumbers, newPath, valueIn } from '../../push/scenario.js';

const delta = { delta: true, discardWal: true, noRecover: true };
const unproven = { code: 'TARGET_NOT_EMPTY', message: expect.stringContaining('may have been copied') };

async function clusterWithTablespace() {
  const cluster = await startCluster({ initdbArgs: ['--wal-segsize=1'] });
  const location = await cluster.ownedDir();
  await cluster.sql(`CREATE TABLESPACE space LOCATION '${location}'`);
  await createNumbers(cluster, 'numbers', { tablespace: 'space' });
  return { cluster, location, repo: await newPath() };
}

test("a copy never touches the original's tablespaces or WAL, wherever either of the two now is", async () => {
  const { cluster, location, repo } = await clusterWithTablespace();
  const [wal, later, moved] = [await newPath(), await cluster.ownedDir(), await newPath()];
  await cluster.stop();
  execFileSync('cp', ['-a', join(cluster.dir, 'pg_wal'), wal]);
  fs.rmSync(join(cluster.dir, 'pg_wal'), { recursive: true });
  fs.symlinkSync(wal, join(cluster.dir, 'pg_wal'));
  await push({ dir: cluster.dir, repos: [repo] });
  await cluster.start();
  await cluster.sql(`CREATE TABLESPACE later LOCATION '${later}'`);
  await cluster.sql('DELETE FROM numbers');
  await cluster.stop();
  fs.renameSync(cluster.dir, moved);
  const shared = () => [location, later, wal].map((place) => describeTree(place));
  const before = shared();

  for (const flags of ['-a', '-r', '-al']) {
    const dir = await newPath();
    execFileSync('cp', [flags, moved, dir]);
    await expect(restore({ dir, repo, ...delta }), flags).rejects.toMatchObject(unproven);
    fs.rmSync(dir, { recursive: true });
  }
  // Neither the path that was backed up nor a backup of the copy itself proves anything.
  const { dir } = cluster;
  execFileSync('cp', ['-a', moved, dir]);
  await expect(restore({ dir, repo, ...delta })).rejects.toMatchObject(unproven);
  const ofCopy = await newPath();
  await push({ dir, repos: [ofCopy] });
  await expect(restore({ dir, repo: ofCopy, ...delta })).rejects.toMatchObject(unproven);

  const tablespaceMap = { [location]: await newPath() };
  const hint = expect.stringContaining(`rm ${dir}/pg_wal;`);
  await expect(restore({ dir, repo, ...delta, tablespaceMap })).rejects.toMatchObject({ ...unproven, hint });
  fs.rmSync(join(dir, 'pg_wal'));
  await restore({ dir, repo, ...delta, tablespaceMap });
  expect(shared()).toEqual(before);
  await expectNumbers(await startClusterAt(dir), 'numbers');
  const original = await startClusterAt(moved);
  expect(await valueIn(original, 'SELECT count(*) FROM numbers')).toBe('0');
  await original.stop();

  // The original is known under any name, and a copy whose original is gone once the user names the place.
  const [renamed, heir] = [await newPath(), await newPath()];
  fs.renameSync(moved, renamed);
  expect((await restore({ dir: renamed, repo, ...delta })).tablespaces).toMatchObject([{ location }]);
  expect([fs.readdirSync(later), fs.readlinkSync(join(renamed, 'pg_wal'))]).toEqual([[], wal]);
  fs.rmSync(join(renamed, 'pg_wal'));
  execFileSync('cp', ['-a', renamed, heir]);
  fs.rmSync(renamed, { recursive: true });
  await restore({ dir: heir, repo, ...delta, tablespaceMap: { [location]: location } });
  await expectNumbers(await startClusterAt(heir), 'numbers');
});

test('a standby from pg_basebackup is rebuilt over its own tablespace and WAL directory', async () => {
  const { cluster, location, repo } = await clusterWithTablespace();
  await push({ dir: cluster.dir, repos: [repo], checkpoint: 'fast' });
  const [dir, own, wal] = [await cluster.ownedDir(), await cluster.ownedDir(), await cluster.ownedDir()];
  await cluster.run('pg_basebackup', [
    '-D',
    dir,
    '-T',
    `${location}=${own}`,
    '--waldir',
    wal,
    '-c',
    'fast',
    '--no-sync',
  ]);

  expect((await restore({ dir, repo, ...delta, standby: true, noRecover: false })).tablespaces).toMatchObject([
    { location: own },
  ]);

  expect(fs.readlinkSync(join(dir, 'pg_wal'))).toBe(wal);
  await expectNumbers(await startClusterAt(dir), 'numbers');
});
