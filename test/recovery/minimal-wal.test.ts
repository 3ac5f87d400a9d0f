import { expect, test } from 'vitest';
import { parseTimestamp } from '../../src/common/time.js';
import { list, status, verify } from '../../src/index.js';
import { archived, archivingCluster, note } from './story.js';

test('a spell at wal_level = minimal is a gap to every command, until there is a new backup', async () => {
  const { cluster, repo, backUp, dryRun, recover } = await archivingCluster();
  const restartWith = async (...changes: string[]) => {
    for (const change of changes) await cluster.sql(`ALTER SYSTEM ${change}`);
    await cluster.stop();
    await cluster.start();
  };
  await backUp();
  const { time } = await note(cluster, 'logged');
  await restartWith('SET wal_level = minimal', 'SET max_wal_senders = 0', 'SET archive_mode = off');
  await note(cluster, 'barely logged');
  await restartWith('RESET ALL');
  await note(cluster, 'later');
  await archived(cluster);

  await expect(dryRun()).rejects.toMatchObject({ message: expect.stringContaining('wal_level = minimal') });
  const { gaps, recoverable } = await list({ repo });
  expect(gaps).toMatchObject([{ cause: 'minimal' }]);
  expect(parseTimestamp(recoverable[0].to)).toBeLessThan(parseTimestamp(time));
  expect((await status({ repo })).problems).toMatchObject([{ check: 'wal-gap' }]);
  expect((await verify({ repo, quick: true })).ok).toBe(false);
  for (const more of [{ allowGap: true }, { toTime: recoverable[0].to, noRecover: true }])
    expect((await recover(more)).notes).toEqual(['logged']);

  await backUp();
  expect((await recover()).notes).toEqual(['logged', 'barely logged', 'later']);
  expect((await status({ repo })).problems).toEqual([]);
});
