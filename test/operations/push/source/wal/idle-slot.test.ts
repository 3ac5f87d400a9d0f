import { expect, test } from 'vitest';
import { POSTGRES_VERSIONS, startCluster } from '../../../../support/cluster.js';
import { caughtUp, collect, leftovers, open, until } from '../copy-source.js';

const TIMEOUT = '6s';
const HAS_IDLE_TIMEOUT = Math.max(...POSTGRES_VERSIONS) >= 18;

test.runIf(HAS_IDLE_TIMEOUT)(
  'backups outlast idle_replication_slot_timeout, on a standby and while a primary spreads its checkpoint',
  async () => {
    const settings = { idle_replication_slot_timeout: TIMEOUT, checkpoint_timeout: '1h', wal_keep_size: '64MB' };
    const primary = await startCluster({ initdbArgs: ['--wal-segsize=1'], settings });
    const standby = await primary.standby();
    await primary.sql('CREATE TABLE t AS SELECT generate_series(1, 200000) n');
    const { source: onStandby } = await open(standby.dir);
    const { source: onPrimary } = await open(primary.dir, { checkpoint: 'spread' });
    await onStandby.begin();
    const begun = onPrimary.begin();
    await until(primary, `SELECT count(*) = 1 FROM pg_stat_activity WHERE wait_event = 'CheckpointDone'`);
    // These are younger than the backups' slots, so the checkpoints that end them would end those too.
    for (const server of [primary, standby])
      await server.sql(`SELECT pg_create_physical_replication_slot('idle', true)`);
    await until(
      standby,
      `SELECT bool_or(now() - inactive_since > '${TIMEOUT}') FROM pg_replication_slots WHERE slot_name = 'idle'`,
    );
    await primary.sql('CHECKPOINT');
    await begun;
    await primary.sql('INSERT INTO t VALUES (0)');
    await caughtUp(standby, primary);
    await standby.sql('CHECKPOINT');

    for (const [server, source] of [
      [standby, onStandby],
      [primary, onPrimary],
    ] as const) {
      const ended = await server.sql(
        `SELECT slot_name FROM pg_replication_slots WHERE invalidation_reason = 'idle_timeout'`,
      );
      expect(ended).toEqual([{ slot_name: 'idle' }]);
      await server.sql(`SELECT pg_drop_replication_slot('idle')`);
      await collect(source.closingEntries());
      await source.finish();
      await source.close();
      expect(await leftovers(server)).toEqual([]);
    }
  },
);
