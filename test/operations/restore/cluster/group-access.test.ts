import { chmod, readdir, stat } from 'node:fs/promises';
import { join } from 'node:path';
import { expect, test, vi } from 'vitest';
import { archivingCluster, PATIENTLY, RESTORED } from '../../wal-push/scenario.js';

async function modeOf(path: string) {
  return (await stat(path)).mode & 0o777;
}

test.each([
  ['that its group may read', 0o750, 0o640],
  ['that is private', 0o700, 0o600],
])('in a cluster %s, fetched WAL and our notes take its modes', async (_, directoryMode, fileMode) => {
  const { cluster, finishSegments, push, fetch } = await archivingCluster();
  await chmod(cluster.dir, directoryMode);
  const [first = '', second = ''] = await finishSegments(3);
  const notes = join(cluster.dir, 'pg_stat_tmp');

  expect(await push(first)).toMatchObject({ status: 0 });
  expect(await modeOf(join(notes, 'direct-backup-archived'))).toBe(directoryMode);
  expect(await modeOf(join(notes, 'direct-backup-archived', second))).toBe(fileMode);

  expect(await fetch(first)).toMatchObject({ status: 0 });
  expect(await modeOf(join(cluster.dir, RESTORED))).toBe(fileMode);
  const spool = join(notes, String((await readdir(notes)).find((name) => name.includes('prefetch'))));
  expect(await modeOf(spool)).toBe(directoryMode);
  expect(await vi.waitFor(() => modeOf(join(spool, second)), PATIENTLY)).toBe(fileMode);
});
