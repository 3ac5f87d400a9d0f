import { describe, expect, test } from 'vitest';
import { push } from '../../../../src/index.js';
import { SAMPLED_VERSIONS, startCluster } from '../../../support/cluster.js';
import {
  catchUp,
  createNumbers,
  expectNumbers,
  expectSoundBank,
  newPath,
  openBank,
  restoreAndStart,
  underLoad,
  valueIn,
} from '../scenario.js';

describe.each(SAMPLED_VERSIONS)('a standby of PostgreSQL %i', (version) => {
  test('backed up while it replays, restores to a sound server of its own', async () => {
    const primary = await startCluster({ version, settings: { shared_buffers: '1MB' } });
    await openBank(primary);
    const standby = await primary.standby();
    const repo = await newPath();

    const { result } = await underLoad(primary, () => push({ dir: standby.dir, repos: [repo] }));

    expect(result).toMatchObject({ damagedPages: [], postgres: { role: 'standby' } });
    const restored = await restoreAndStart(standby, repo);
    expect(await valueIn(restored, "current_setting('primary_conninfo')")).toBe('');
    await expectSoundBank(restored);
  });

  test('backed up while idle, with its primary gone, restores what it had replayed', async () => {
    const primary = await startCluster({ version });
    const standby = await primary.standby();
    await createNumbers(primary, 'numbers');
    await primary.sql('CHECKPOINT');
    await catchUp(standby, primary);
    await primary.stop();
    const repo = await newPath();

    await push({ dir: standby.dir, repos: [repo] });

    await expectNumbers(await restoreAndStart(standby, repo), 'numbers');
  });
});

test('a promoted standby restores on its new timeline', async () => {
  const primary = await startCluster();
  const promoted = await primary.standby();
  await promoted.sql('SELECT pg_promote()');
  await createNumbers(promoted, 'numbers');
  const repo = await newPath();

  expect(await push({ dir: promoted.dir, repos: [repo] })).toMatchObject({ postgres: { timeline: 2 } });

  await expectNumbers(await restoreAndStart(promoted, repo), 'numbers');
});
