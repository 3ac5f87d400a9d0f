import { expect, test } from 'vitest';
import { archived, archivingCluster, note } from './story.js';

test('recovery is refused across a spell at wal_level = minimal, until there is a new backup', async () => {
  const { cluster, backUp, dryRun, recover } = await archivingCluster();
  const restartWith = async (...changes: string[]) => {
    for (const change of changes) await cluster.sql(`ALTER SYSTEM ${change}`);
    await cluster.stop();
    await cluster.start();
  };
  await backUp();
  await restartWith('SET wal_level = minimal', 'SET max_wal_senders = 0', 'SET archive_mode = off');
  await note(cluster, 'barely logged');
  await restartWith('RESET ALL');
  await note(cluster, 'later');
  await archived(cluster);

  await expect(dryRun()).rejects.toMatchObject({ message: expect.stringContaining('wal_level = minimal') });

  await backUp();
  expect((await recover()).notes).toEqual(['barely logged', 'later']);
});
