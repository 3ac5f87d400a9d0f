import { existsSync } from 'node:fs';
import { copyFile, readdir, readFile, rm, truncate, utimes, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { listArchives } from '../../../src/archive/archive.js';
import { cachedBytes } from '../../../src/io/page-cache.js';
import { walPush } from '../../../src/operations/wal-push/wal-push.js';
import { evictOwnFile } from '../../io/files.js';
import { SAMPLED_VERSIONS } from '../../support/cluster.js';
import { s3Bucket } from '../../support/s3.js';
import { tempDir } from '../../support/temp.js';
import { archivingCluster, flipBit, PATIENTLY } from './scenario.js';

test('as archive_command it drains a backlog to S3 over TLS with one start of Node', async () => {
  const bucket = await s3Bucket({ tls: true });
  const ca = join(await tempDir(), 'ca.pem');
  await writeFile(ca, await readFile(String(bucket.caFile)), { mode: 0o644 });
  const s = await archivingCluster({ repo: `${bucket.url}&ca-file=${ca}`, segmentMiB: 16 });
  const names = await s.finishSegments(5);

  await s.cluster.sql(`ALTER SYSTEM SET archive_command = $$${s.command} wal-push --repo '${s.repo}' %p$$`);
  await s.cluster.sql('SELECT pg_reload_conf()');
  await expect.poll(s.waiting, PATIENTLY).toEqual([]);

  expect(await s.archived()).toEqual(names);
  for (const name of names) expect((await s.archive.read(name))?.equals(await readFile(s.walPath(name)))).toBe(true);
  expect(s.nodeStarts()).toBe(1);
  expect(await s.cluster.sql('SELECT failed_count::int FROM pg_stat_archiver')).toEqual([{ failed_count: 0 }]);
});

test.each(SAMPLED_VERSIONS)('a segment of PostgreSQL %i is stored with its summary', async (version) => {
  const s = await archivingCluster({ version });
  const name = String((await s.finishSegments(1)).at(-1));
  const push = () => walPush({ dir: s.cluster.dir, path: `pg_wal/${name}`, repos: [s.repo] });

  expect(await push()).toMatchObject({ name, outcome: 'stored', ahead: 0 });
  expect(await push()).toMatchObject({ outcome: 'present', bytesStored: 0 });
  expect(await s.archive.readInfo(name)).toMatchObject({
    bytes: 2 ** 20,
    summary: { lastCommitUs: expect.any(Number) },
  });
  const archives = (await listArchives(s.repository)).map((one) => [one.source, one.version, ...one.listing.names()]);
  expect(archives).toEqual([[s.data.control.systemId, version, name]]);
});

test('history, backup and partial files keep their names, and a partial is not the segment', async () => {
  const s = await archivingCluster();
  const segment = String((await s.finishSegments(1)).at(-1));
  const names = [`${segment}.00000028.backup`, `${segment}.partial`, '00000002.history'] as const;
  await writeFile(s.walPath(names[0]), 'START WAL LOCATION: 0/100028\n');
  await copyFile(s.walPath(segment), s.walPath(names[1]));
  await writeFile(s.walPath(names[2]), '1\t0/200000\tno recovery target specified\n');

  for (const name of names) {
    expect(await s.archive.storeFrom(s.data, s.walPath(name))).toBe('stored');
    expect((await s.archive.read(name))?.equals(await readFile(s.walPath(name)))).toBe(true);
  }
  expect(await s.archived()).toEqual(names);
  expect(s.archive.objectOf(names[2])).toMatch(/\/history\/00000002\.history$/);
  expect(await s.archive.readInfo(names[2])).toMatchObject({ summary: null });
  expect(await s.archive.readInfo(segment)).toBeNull();
  expect(await s.archive.read(segment)).toBeNull();
});

test('other content under a stored name fails, overwrites nothing and stores none of the backlog', async () => {
  const s = await archivingCluster({ repo: (await s3Bucket()).url });
  const [first = ''] = await s.finishSegments(3);
  await s.archive.storeFrom(s.data, s.walPath(first));
  const original = await readFile(s.walPath(first));
  await flipBit(s.walPath(first));

  expect(await s.push(first)).toMatchObject({ status: 1, stderr: expect.stringContaining('with other content') });
  expect((await s.archive.read(first))?.equals(original)).toBe(true);
  expect(await s.archived()).toEqual([first]);
});

test('a stored copy that cannot be read does not count as archived', async () => {
  const s = await archivingCluster();
  const [name = ''] = await s.finishSegments(1);
  await s.archive.storeFrom(s.data, s.walPath(name));
  await flipBit(join(s.repo, s.archive.objectOf(name)));

  await expect(s.archive.storeFrom(s.data, s.walPath(name))).rejects.toMatchObject({ code: 'OBJECT_DAMAGED' });
});

test('a foreign, misnamed or short segment is refused', async () => {
  const [s, other] = [await archivingCluster(), await archivingCluster({ distinct: true })];
  const [first = '', second = ''] = await s.finishSegments(2);
  const [foreign = ''] = await other.finishSegments(1);
  const refuses = (path: string, why: string) =>
    expect(s.archive.storeFrom(s.data, path)).rejects.toMatchObject({
      code: 'WAL_INVALID',
      message: expect.stringContaining(why),
    });

  await refuses(other.walPath(foreign), `from the system ${other.data.control.systemId}`);
  await copyFile(s.walPath(first), s.walPath(second));
  await refuses(s.walPath(second), 'its name says');
  await truncate(s.walPath(first), 8192);
  await refuses(s.walPath(first), 'it has 8192 bytes');
  expect(await s.archived()).toEqual([]);
});

test('a missing repository is not created, and every failure exits from 1 to 125', async () => {
  const s = await archivingCluster();
  const [name = ''] = await s.finishSegments(2);
  const mountPoint = await s.cluster.ownedDir();
  const pushTo = (repo: string, env = {}) => s.launch(['wal-push', '--repo', repo, `pg_wal/${name}`], env);

  expect(await pushTo(mountPoint)).toMatchObject({ status: 1 });
  expect(await pushTo(join(mountPoint, 'repository'))).toMatchObject({ status: 1 });
  expect(await readdir(mountPoint)).toEqual([]);
  expect(await pushTo(s.repo, { DIRECT_BACKUP_NODE: join(mountPoint, 'node') })).toMatchObject({ status: 1 });
});

test('a bad file in the backlog fails only its own call', async () => {
  const s = await archivingCluster();
  const [first = '', second = ''] = await s.finishSegments(2);
  await truncate(s.walPath(second), 8192);

  expect(await s.push(first)).toMatchObject({ status: 0, stderr: expect.stringContaining('their own turn') });
  expect(await s.push(second)).toMatchObject({ status: 1 });
});

test('an acknowledgement holds only for the same file, arguments, environment and run of the server', async () => {
  const s = await archivingCluster();
  const [own = '', same = '', newer = '', older = '', last = ''] = await s.finishSegments(5);
  const startsFor = async (call: () => Promise<{ status: number | null }>, status = 0) => {
    const before = s.nodeStarts();
    expect(await call()).toMatchObject({ status });
    return s.nodeStarts() - before;
  };
  await s.push(own);
  expect(await startsFor(() => s.push(same))).toBe(0);
  await flipBit(s.walPath(newer));
  expect(await startsFor(() => s.push(newer), 1)).toBe(1);
  await flipBit(s.walPath(older));
  await utimes(s.walPath(older), 1, 1);
  expect(await startsFor(() => s.push(older), 1)).toBe(1);
  for (const name of [own, same, newer, older]) await rm(s.walPath(`archive_status/${name}.ready`));

  const args = ['wal-push', '--repo', s.repo, `pg_wal/${last}`];
  expect(await startsFor(() => s.launch(args, { DIRECT_BACKUP_SOURCE: 'a' }))).toBe(1);
  await s.push(own);
  expect(await startsFor(() => s.push(last, '--source', 'b'))).toBe(1);
  await s.push(own);
  await s.cluster.stop('immediate');
  await s.cluster.start();
  expect(await startsFor(() => s.push(last))).toBe(1);
});

test('acknowledgements are cleared once their files are done', async () => {
  const s = await archivingCluster();
  const names = await s.finishSegments(2);
  const notes = join(s.cluster.dir, 'pg_stat_tmp/direct-backup-archived');
  await s.push(String(names[0]));
  expect(existsSync(notes)).toBe(true);

  for (const name of names) await rm(s.walPath(`archive_status/${name}.ready`));
  await s.push(String((await s.finishSegments(1))[0]));
  expect(existsSync(notes)).toBe(false);
});

test('segments too large for the memory limit go one at a time', async () => {
  const s = await archivingCluster({ segmentMiB: 64 });
  const [first = ''] = await s.finishSegments(2);

  expect(await s.push(first, '--max-memory', '300MiB')).toMatchObject({ status: 0 });
  expect(await s.archived()).toEqual([first]);
  expect(await s.fetch(first, '--prefetch', '0')).toMatchObject({ status: 0 });
  expect(s.restoredIs(first)).toBe(true);
});

test('archiving leaves no WAL in the page cache', async () => {
  const s = await archivingCluster();
  const names = await s.finishSegments(3);
  for (const name of names) await evictOwnFile(s.walPath(name));

  await s.push(String(names[0]));

  expect(await s.archived()).toEqual(names);
  for (const name of names) expect(await cachedBytes(s.walPath(name))).toMatchObject({ cachedBytes: 0 });
});
