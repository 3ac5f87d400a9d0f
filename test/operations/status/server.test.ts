import { rename, rm } from 'node:fs/promises';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { adopt, doctor, push, restore, status } from '../../../src/index.js';
import { startCluster, startClusterAt } from '../../support/cluster.js';
import { newPath, waitUntil } from '../push/scenario.js';
import {
  archivedFiles,
  archiveSegment,
  finishSegment,
  newRepository,
  ownedDir,
  setArchiveCommand,
  startArchiving,
  walPush,
} from '../push/source/wal/archive-push-scenario.js';

const failing = async (options) => (await status(options)).problems.map(({ check }) => check);

test('status DIR notices WAL that is deleted, thrown away or no longer archived', async () => {
  const repo = await newRepository();
  const cluster = await startArchiving(walPush(repo));
  const { dir } = cluster;
  await push({ dir, repos: [repo] });
  const newest = await archiveSegment(cluster);
  expect(await failing({ repo, dir })).toEqual([]);

  const path = archivedFiles(repo).get(newest);
  await rename(path, join(repo, 'aside'));
  expect(await failing({ repo })).toEqual([]);
  expect((await status({ repo, dir })).problems).toMatchObject([
    { check: 'wal-lost', message: expect.stringContaining(newest) },
  ]);
  await rename(join(repo, 'aside'), path);

  await setArchiveCommand(cluster, '/bin/true');
  expect(await failing({ repo, dir })).toEqual(['archiving-off']);
  await setArchiveCommand(cluster, 'cat %p >/dev/null');
  await archiveSegment(cluster);
  expect(await failing({ repo, dir })).toEqual(['wal-lost']);
  // Neither a checkpoint, which removes the markers, nor a backup that carries its WAL mends the archiving.
  await cluster.sql('CHECKPOINT');
  expect(await failing({ repo, dir })).toEqual(['wal-lost']);
  await push({ dir, repos: [repo] });
  await archiveSegment(cluster);
  expect(await failing({ repo, dir })).toEqual(['wal-lost']);

  await setArchiveCommand(cluster, walPush(repo));
  await cluster.sql('ALTER SYSTEM SET archive_mode = off');
  await cluster.stop();
  await cluster.start();
  expect(await failing({ repo, dir })).toEqual(['archiving-off']);
  const { findings } = await doctor({ dir, repos: [repo] });
  expect(findings.filter(({ check }) => check === 'archiving')).toMatchObject([{ status: 'problem' }]);
  await cluster.sql('ALTER SYSTEM SET archive_mode = on');
  await finishSegment(cluster);
  await cluster.sql('SELECT pg_current_xact_id()');
  expect(await failing({ repo, dir })).toEqual(['archiving-off']);

  await cluster.stop();
  await cluster.start();
  await push({ dir, repos: [repo] });
  await archiveSegment(cluster);
  expect(await failing({ repo, dir })).toEqual([]);
});

test('a name that another server has taken fails at once, before and after the archiver comes to it', async () => {
  const repo = await newRepository();
  const original = await startArchiving(walPush(repo));
  const clone = await startArchiving(walPush(repo));
  await push({ dir: original.dir, repos: [repo] });
  await clone.sql('CREATE TABLE other ()');
  expect(await failing({ repo, dir: clone.dir })).toContain('wal-clash');
  await finishSegment(clone);
  await waitUntil(clone, 'SELECT failed_count > 0 FROM pg_stat_archiver');
  expect(await failing({ repo, dir: clone.dir })).toContain('wal-clash');
  expect(await failing({ repo, dir: original.dir })).toEqual([]);
});

test('a sealed copy that serves as production is unhealthy until it is adopted and restarted', async () => {
  const repo = await newRepository();
  const original = await startArchiving(walPush(repo));
  await original.sql('CREATE TABLE t AS SELECT 1 AS n');
  await push({ dir: original.dir, repos: [repo] });
  await original.remove();
  const { dir } = await restore({ dir: await ownedDir(), repo });
  const copy = await startClusterAt(dir);
  await copy.sql('INSERT INTO t VALUES (2)');
  await push({ dir, repos: [repo] });

  const sealed = { check: 'sealed', hint: expect.stringContaining(`adopt ${dir}`) };
  expect((await status({ repo, dir })).problems).toMatchObject([sealed]);
  expect((await doctor({ dir, repos: [repo] })).findings).toContainEqual(
    expect.objectContaining({ check: 'archiving', status: 'problem', fix: sealed.hint }),
  );
  await adopt({ dir });
  expect(await failing({ repo, dir })).toEqual(['archiving-off']);
  await copy.stop();
  await copy.start();
  await push({ dir, repos: [repo] });
  expect(await failing({ repo, dir })).toEqual([]);
});

test('an archiver that has never worked fails at once, and one that has gets time', async () => {
  const repo = await newRepository();
  const original = await startArchiving(walPush(repo));
  await push({ dir: original.dir, repos: [repo] });
  await setArchiveCommand(original, `${walPush(repo)} --config /nonexistent/config.toml`);
  await finishSegment(original);
  await waitUntil(original, 'SELECT failed_count > 0 FROM pg_stat_archiver');
  await original.sql('CHECKPOINT');
  expect(await failing({ repo, dir: original.dir })).toEqual([]);
  await push({ dir: original.dir, repos: [repo] });
  await original.stop();
  await original.start();
  const stalled = (text: string) => [{ check: 'archiver-stalled', message: expect.stringContaining(text) }];
  expect((await status({ repo, dir: original.dir })).problems).toMatchObject(stalled('since it started'));
  await original.remove();

  const { dir } = await restore({ dir: await ownedDir(), repo });
  await adopt({ dir });
  const copy = await startClusterAt(dir);
  expect((await status({ repo, dir })).problems).toMatchObject(stalled('fails on 00000002.history'));

  // A first call that is only slow is waited for.
  await copy.sql(`ALTER SYSTEM SET archive_command = $$sleep 2; ${walPush(repo)}$$`);
  await copy.stop();
  await copy.start();
  expect(await failing({ repo, dir })).toEqual([]);
});

test('without an archive, a rewound server is unhealthy until it is adopted and backed up', async () => {
  const repo = await newPath();
  const original = await startCluster();
  const first = await push({ dir: original.dir, repos: [repo] });
  await original.sql('CREATE TABLE mistake ()');
  await push({ dir: original.dir, repos: [repo] });
  expect(await failing({ repo, dir: original.dir })).toEqual([]);
  await original.stop();
  await rm(original.dir, { recursive: true });
  const { dir } = await restore({ dir: await ownedDir(), repo, backup: first.id });
  await startClusterAt(dir);

  expect(await failing({ repo, dir })).toEqual(['other-history']);
  await adopt({ dir });
  await push({ dir, repos: [repo] });
  expect(await failing({ repo, dir })).toEqual([]);
});

test('a standby that is left on a timeline which production did not take is unhealthy', async () => {
  const repo = await newRepository();
  const production = await startArchiving(walPush(repo));
  await push({ dir: production.dir, repos: [repo] });
  const stray = await production.standby({ settings: { archive_mode: 'off' } });
  expect(await failing({ repo, dir: stray.dir })).toEqual([]);
  await stray.sql('SELECT pg_promote()');
  const follower = await stray.standby();
  await archiveSegment(production);
  await archiveSegment(production);
  expect(await failing({ repo, dir: follower.dir })).toEqual(['other-history']);
});
