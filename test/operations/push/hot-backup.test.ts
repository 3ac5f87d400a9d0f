import { expect, test } from 'vitest';
import { list, push, verify } from '../../../src/index.js';
import { POSTGRES_VERSIONS, SAMPLED_VERSIONS, startCluster } from '../../support/cluster.js';
import { s3Bucket } from '../../support/s3.js';
import { expectSoundBank, newPath, openBank, restoreAndStart, transfersIn, underLoad, valueIn } from './scenario.js';

// With so few buffers, pages are written out all the time while the backup reads them.
const CHURN = { shared_buffers: '1MB' };

test.each(POSTGRES_VERSIONS)('a backup of PostgreSQL %i under load, to S3, restores soundly', async (version) => {
  // With every file that initdb makes: three times as many.
  const isWhole = SAMPLED_VERSIONS.includes(version);
  const source = await startCluster({ version, templates: isWhole, distinct: isWhole, settings: CHURN });
  const { url: repo } = await s3Bucket();
  await openBank(source);

  const { result, transfersBefore } = await underLoad(source, () => push({ dir: source.dir, repos: [repo] }));

  expect(result).toMatchObject({ damagedPages: [], postgres: { version, role: 'primary', checksums: true } });
  expect(await valueIn(source, 'SELECT count(*) FROM pg_replication_slots')).toBe('0');
  expect((await list({ repo })).backups).toMatchObject([{ id: result.id, postgres: { version } }]);
  expect(await verify({ repo })).toMatchObject({ ok: true, problems: [] });
  const restored = await restoreAndStart(source, repo);
  expect(await transfersIn(restored)).toBeGreaterThanOrEqual(transfersBefore);
  await expectSoundBank(restored);
});

test('a cluster with 1 MiB WAL segments and no checksums restores soundly', async () => {
  const source = await startCluster({ checksums: false, initdbArgs: ['--wal-segsize=1'], settings: CHURN });
  const repo = await newPath();
  await openBank(source);

  const { result } = await underLoad(source, () => push({ dir: source.dir, repos: [repo] }));

  expect(result).toMatchObject({ damagedPages: [], postgres: { walSegmentSize: 2 ** 20, checksums: false } });
  await expectSoundBank(await restoreAndStart(source, repo));
});
