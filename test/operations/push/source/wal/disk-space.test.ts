import { existsSync, truncateSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { afterEach, expect, test, vi } from 'vitest';
import { push, restore } from '../../../../../src/index.js';
import { startCluster } from '../../../../support/cluster.js';
import { tempDir } from '../../../../support/temp.js';
import { MIB } from '../../../../support/trees.js';
import { Stage } from '../../../prune/stage.js';
import { newPath } from '../../scenario.js';
import { failureOf, open } from '../copy-source.js';

const [EXT4, ZFS] = [0xef53, 0x2fc12fc1];

/** Directories that seem to be disks of their own, of 1 GiB each. */
const disks = vi.hoisted(() => new Map<string, { freeBytes: number; type: number }>());
afterEach(() => disks.clear());

vi.mock('node:fs/promises', async (original) => {
  const fs = await original<typeof import('node:fs/promises')>();
  const indexOf = (path) => [...disks.keys()].findIndex((point) => String(path).startsWith(point));
  return {
    ...fs,
    async statfs(path) {
      const disk = [...disks.values()][indexOf(path)];
      if (!disk) return fs.statfs(path);
      return { type: disk.type, bsize: 1, blocks: 2 ** 30, bfree: disk.freeBytes, bavail: disk.freeBytes };
    },
    async stat(path, options) {
      const stats = await fs.stat(path, options);
      return indexOf(path) < 0 || options ? stats : Object.assign(stats, { dev: -1 - indexOf(path) });
    },
  };
});

const TWO_CHECKS_MS = 2500;
const WRITE_WAL = 'CREATE TABLE t AS SELECT generate_series(1, 200000) n; CHECKPOINT';

async function backUpOnFullDisk() {
  const cluster = await startCluster({ initdbArgs: ['--wal-segsize=1'] });
  disks.set(cluster.dir, { freeBytes: 20 * MIB, type: EXT4 });
  const { source } = await open(cluster.dir);
  return { cluster, source };
}

test("a nearly full WAL disk fails a backup only once the backup's slot holds back much of it", async () => {
  const { cluster, source } = await backUpOnFullDisk();
  await source.begin();
  await sleep(TWO_CHECKS_MS);
  expect(source.failure.aborted).toBe(false);

  await cluster.sql(WRITE_WAL);

  expect(await failureOf(source)).toMatchObject({ code: 'DISK_FULL', message: expect.stringContaining('held back') });
});

test('a push that a full WAL disk stops keeps what it has uploaded elsewhere', async () => {
  const cluster = await startCluster({ initdbArgs: ['--wal-segsize=1'] });
  disks.set(cluster.dir, { freeBytes: 20 * MIB, type: EXT4 });
  // Minutes of reading, after everything else.
  writeFileSync(join(cluster.dir, 'zeros'), '');
  truncateSync(join(cluster.dir, 'zeros'), 2048 * MIB);
  const stage = new Stage();
  const options = { dir: cluster.dir, dbname: cluster.conninfo, repos: [stage], readers: 1, maxReadRate: 8 * MIB };
  const outcome = push(options).catch((error) => error);
  const hasNoted = () => stage.names('jobs/').some((name) => name.includes('note-'));
  await vi.waitUntil(() => hasNoted() && stage.names('meta/').length > 0, { timeout: 60_000 });
  const uploaded = stage.names('meta/');

  await cluster.sql(WRITE_WAL);

  expect(await outcome).toMatchObject({ code: 'DISK_FULL', message: expect.stringContaining('held back') });
  expect(stage.names('meta/')).toEqual(expect.arrayContaining(uploaded));
  expect(hasNoted()).toBe(true);
});

test('a backup is told to hurry, once, when the WAL that it holds has taken much of the room', async () => {
  const cluster = await startCluster({ initdbArgs: ['--wal-segsize=1'] });
  disks.set(cluster.dir, { freeBytes: 130 * MIB, type: EXT4 });
  const hurry = vi.fn();
  const { source } = await open(cluster.dir, { hurry });
  await source.begin();
  await cluster.sql(WRITE_WAL);
  expect(hurry).not.toHaveBeenCalled();

  disks.set(cluster.dir, { freeBytes: 118 * MIB, type: EXT4 });

  await vi.waitUntil(() => hurry.mock.calls.length > 0, { timeout: 60_000 });
  await sleep(TWO_CHECKS_MS / 2);
  expect(hurry.mock.calls).toEqual([[expect.stringContaining('holds back')]]);
  expect(source.failure.aborted).toBe(false);
});

test('WAL that another slot keeps anyway is not held against the backup', async () => {
  const { cluster, source } = await backUpOnFullDisk();
  await cluster.sql("SELECT pg_create_physical_replication_slot('forgotten', true)");
  await source.begin();
  await cluster.sql(WRITE_WAL);
  await sleep(TWO_CHECKS_MS);
  expect(source.failure.reason).toBeUndefined();
});

test('a restore is refused when its share of a disk cannot fit, and warned of where the disk may compress', async () => {
  const source = await startCluster();
  const [location, repo, small] = [await source.ownedDir(), await newPath(), await tempDir()];
  await source.sql(`CREATE TABLESPACE space LOCATION '${location}'`);
  await source.sql('CREATE TABLE t TABLESPACE space AS SELECT generate_series(1, 60000) n');
  await push({ dir: source.dir, repos: [repo] });
  const restoreWith = async (place: string, dir?: string) =>
    restore({ dir: dir ?? (await newPath()), repo, tablespaceMap: { [location]: place } });

  disks.set(small, { freeBytes: 5 * MIB, type: EXT4 });
  await expect(restoreWith(await newPath(), `${small}/data`)).rejects.toMatchObject({ code: 'DISK_FULL' });
  expect(existsSync(`${small}/data`)).toBe(false);
  expect((await restoreWith(`${small}/fits`)).warnings).toEqual([]);

  disks.set(small, { freeBytes: MIB, type: EXT4 });
  await expect(restoreWith(`${small}/tight`)).rejects.toMatchObject({ code: 'DISK_FULL' });
  disks.set(small, { freeBytes: MIB, type: ZFS });
  expect((await restoreWith(`${small}/tight`)).warnings).toEqual([expect.stringContaining('compresses')]);
});
