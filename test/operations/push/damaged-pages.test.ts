import { chown, open, readFile, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { list, push } from '../../../src/index.js';
import { type Cluster, HAS_SUMMARIES, startCluster } from '../../support/cluster.js';
import { createNumbers, newPath, restoreVerified, valueIn } from './scenario.js';

const PAGE_BYTES = 8192;
const PAGES_PER_SEGMENT = 2 ** 30 / PAGE_BYTES;

/** A stopped cluster, and the path in it of a table's file. */
async function stoppedClusterWithTable() {
  const source = await startCluster({ settings: HAS_SUMMARIES ? { summarize_wal: 'on' } : {} });
  await createNumbers(source, 'numbers');
  const path: string = await valueIn(source, "pg_relation_filepath('numbers')");
  await source.stop();
  return { source, path };
}

/** Overwrites the end of the page before `page`, and the header of `page` with its LSN. */
async function scribbleAcross(source: Cluster, path: string, page: number) {
  const file = await open(join(source.dir, path), 'r+');
  await file.write(Buffer.alloc(200, 0xa5), 0, 200, page * PAGE_BYTES - 100);
  await file.close();
}

test.each(['running', 'stopped'])('junk in a %s cluster is reported by file and block, and kept', async (state) => {
  const { source, path } = await stoppedClusterWithTable();
  await scribbleAcross(source, path, 4);
  const damaged = await readFile(join(source.dir, path));
  if (state === 'running') await source.start();
  const repo = await newPath();

  const { id, damagedPages, warnings } = await push({ dir: source.dir, repos: [repo] });

  expect(damagedPages).toEqual([{ path, count: 2, blocks: [3, 4] }]);
  expect(warnings).toEqual([`${path} has a bad page checksum in blocks 3, 4; it was backed up as it is`]);
  expect((await list({ repo })).backups).toMatchObject([{ id }]);
  const { dir } = await restoreVerified(source, repo);
  expect(damaged.equals(await readFile(join(dir, path)))).toBe(true);
  const next = await push({ dir: source.dir, repos: [repo] });
  expect(next).toMatchObject({ parent: id, damagedPages });
  if (state === 'running' && HAS_SUMMARIES) expect(next.changes.method).toBe('wal');
});

test('past the first segment, sound pages pass and junk is reported', async () => {
  const { source, path } = await stoppedClusterWithTable();
  // A page's checksum covers its number in the whole relation; pg_checksums gives the copies theirs.
  const segment = `${path}.1`;
  await source.run('pg_checksums', ['--disable', '--no-sync', source.dir]);
  await writeFile(join(source.dir, segment), await readFile(join(source.dir, path)));
  await chown(join(source.dir, segment), source.owner.uid, source.owner.gid);
  await source.run('pg_checksums', ['--enable', '--no-sync', source.dir]);
  await scribbleAcross(source, segment, 4);

  const { damagedPages } = await push({ dir: source.dir, repos: [await newPath()] });

  expect(damagedPages).toEqual([{ path: segment, count: 2, blocks: [PAGES_PER_SEGMENT + 3, PAGES_PER_SEGMENT + 4] }]);
});
