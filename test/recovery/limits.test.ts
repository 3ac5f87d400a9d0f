import { expect, test } from 'vitest';
import { valueIn } from '../operations/push/scenario.js';
import { startClusterAt } from '../support/cluster.js';
import { archived, archivingCluster, note } from './story.js';

const RAISED = {
  max_connections: '120',
  max_worker_processes: '9',
  max_wal_senders: '11',
  max_prepared_transactions: '3',
  max_locks_per_transaction: '70',
};

test('a server whose limits were raised on its command line recovers with them, and higher ones stay', async () => {
  const { cluster, backUp, recover } = await archivingCluster();
  await cluster.sql('ALTER SYSTEM SET max_connections = 130');
  await cluster.stop();
  const original = await startClusterAt(cluster.dir, { settings: RAISED });
  await backUp(original);
  await note(original, 'after');
  await archived(original);

  const { server, notes, warnings } = await recover();
  expect(notes).toEqual(['after']);
  for (const [name, value] of Object.entries({ ...RAISED, max_connections: '130' }))
    expect(await valueIn(server, `current_setting('${name}')`), name).toBe(value);
  expect(warnings).toContainEqual(expect.stringContaining('max_wal_senders = 11'));
});
