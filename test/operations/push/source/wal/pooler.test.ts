import { beforeEach, expect, test } from 'vitest';
import { push } from '../../../../../src/index.js';
import { startCluster } from '../../../../support/cluster.js';
import { HAS_PGBOUNCER, startPgBouncer } from '../../../../support/servers/pgbouncer.js';
import { newPath, restoreVerified, valueIn } from '../../scenario.js';

const initdbArgs = ['--wal-segsize=1'];
const IGNORING = 'ignore_startup_parameters = options';

beforeEach(({ skip }) => skip(!HAS_PGBOUNCER && !process.env.CI, 'PgBouncer is not installed'));

test.each([
  ['refuses start-up settings', ['pool_mode = session']],
  ['pools sessions', ['pool_mode = session', IGNORING]],
  ['pools transactions', ['pool_mode = transaction', IGNORING]],
])('a push goes round a pooler that %s, and leaves no slot', async (_, settings) => {
  const cluster = await startCluster({ initdbArgs });
  const repo = await newPath();
  const { warnings } = await push({ dir: cluster.dir, repo, dbname: await startPgBouncer(cluster, settings) });
  expect(warnings).toContainEqual(expect.stringContaining('is a connection pooler'));
  expect(await valueIn(cluster, 'SELECT count(*) FROM pg_replication_slots')).toBe('0');
  await restoreVerified(cluster, repo);
});

test('where only the pooler would let it in, a push fails and says so', async () => {
  const cluster = await startCluster({ initdbArgs });
  const dbname = `${await startPgBouncer(cluster, [IGNORING])} dbname=alias`;
  await expect(push({ dir: cluster.dir, repo: await newPath(), dbname })).rejects.toMatchObject({
    code: 'POSTGRES_CONNECTION',
    message: expect.stringMatching(/is a connection pooler.*"alias" does not exist/),
  });
  expect(await valueIn(cluster, 'SELECT count(*) FROM pg_replication_slots')).toBe('0');
});
