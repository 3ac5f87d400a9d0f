import { closeSync, openSync, readdirSync, rmSync, writeSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { forget, prune, push } from '../../src/index.js';
import { valueIn } from '../operations/push/scenario.js';
import { archived, archivingCluster, note } from './story.js';

test('a backup with a lost pack or a bad page gives way to a sound one, which prune and forget keep', async () => {
  const { cluster, repo, backUp, recover, dryRun } = await archivingCluster();
  await cluster.sql('CREATE TABLE cold AS SELECT generate_series(1, 10000)');
  await cluster.sql('VACUUM FREEZE cold');
  const clean = await backUp();
  const packs = () => readdirSync(join(repo, 'data'), { recursive: true }).filter((name) => /\w{32}$/.test(name));
  const before = packs();
  await note(cluster, 'first');
  const broken = await backUp();
  for (const name of packs().filter((one) => !before.includes(one))) rmSync(join(repo, 'data', name));
  expect(await dryRun()).toMatchObject({
    id: clean.id,
    warnings: expect.arrayContaining([expect.stringMatching(`${broken.id} is passed over, as some of its packs`)]),
  });
  await forget({ repo, backup: broken.id });

  const file = openSync(join(cluster.dir, await valueIn(cluster, "pg_relation_filepath('cold')")), 'r+');
  writeSync(file, 'rot', 3 * 8192 + 5000);
  closeSync(file);
  const rotten = await push({ dir: cluster.dir, repos: [repo], readers: 1, changes: 'content' });
  expect(rotten.damagedPages).toHaveLength(1);
  await note(cluster, 'second');
  await archived(cluster);

  expect((await prune({ repo, keepDaily: 7 })).kept).toMatchObject([
    { id: clean.id, reasons: ['clean'], wal: 'all' },
    { id: rotten.id },
  ]);
  await expect(forget({ repo, backup: clean.id })).rejects.toMatchObject({ code: 'BACKUP_NEEDED' });
  const { id, notes, server, warnings } = await recover();
  expect([id, notes]).toEqual([clean.id, ['first', 'second']]);
  expect(warnings).toContainEqual(expect.stringContaining('bad checksum'));
  expect(await valueIn(server, '(SELECT count(*)::int FROM cold)')).toBe(10000);
  for (const more of [{ backup: rotten.id }, { toBackupEnd: true }]) expect((await dryRun(more)).id).toBe(rotten.id);
});
