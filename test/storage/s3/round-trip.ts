import { expect } from 'vitest';
import { list, prune, verify } from '../../../src/index.js';
import { archived, archivingCluster, note } from '../../recovery/story.js';

/** Backs up, archives, prunes, verifies and recovers a cluster in a new repository. Returns what prune said. */
export async function roundTrip(repo: string) {
  const { cluster, backUp, recover } = await archivingCluster({ repo });
  await note(cluster, 'in the full backup');
  await archived(cluster);
  const full = await backUp();
  await note(cluster, 'in the incremental');
  const incremental = await backUp();
  await note(cluster, 'only in the archive');
  await archived(cluster);
  expect([full, incremental]).toMatchObject([
    { kind: 'full', warnings: [] },
    { kind: 'incremental', warnings: [] },
  ]);
  const [{ failed_count }] = await cluster.sql('SELECT failed_count FROM pg_stat_archiver');
  expect(failed_count).toBe('0');
  await cluster.stop();

  const pruned = await prune({ repo, keepLast: 1 });
  expect(pruned).toMatchObject({ removed: [{ id: full.id }], warnings: [] });
  expect(pruned.walFiles).toBeGreaterThan(0);
  expect(await list({ repo })).toMatchObject({ backups: [{ id: incremental.id }], gaps: [], warnings: [] });
  expect(await verify({ repo, readers: 1 })).toMatchObject({ ok: true, warnings: [] });
  expect((await recover()).notes).toEqual(['in the full backup', 'in the incremental', 'only in the archive']);
  return pruned;
}
