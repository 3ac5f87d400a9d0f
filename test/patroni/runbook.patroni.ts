import { readFile } from 'node:fs/promises';
import { join } from 'node:path';
import { expect, test, vi } from 'vitest';
import { PATRONI_VERSIONS } from '../support/servers/patroni-tools.js';
import { PATIENCE } from './node.js';
import {
  adoptLeader,
  archive,
  awaitOrders,
  EXAMPLE_TIME,
  newSite,
  order,
  restoredOrders,
  startLeader,
} from './scenario.js';

const OURS = /^direct-backup/;

test.each(PATRONI_VERSIONS)(
  'under Patroni %s, the runbook gets a table back, rewinds, rebuilds a replica and survives the loss of all hosts',
  async (patroni) => {
    const site = await newSite(patroni);
    const leader = await site.setUp(await site.host('db1'));
    await site.found(leader);
    await site.cli(leader, 'push data');
    const replica = await site.setUp(await site.host('db2'));
    await replica.start();
    await replica.becomes('replica');
    await leader.shell('patronictl edit-config --set postgresql.parameters.work_mem=7MB --force');
    await order(leader, 2);
    const examples = { [EXAMPLE_TIME]: await leader.sql('SELECT clock_timestamp()') };
    const xid = await leader.sql('WITH wrong AS (UPDATE orders SET id = -id) SELECT pg_current_xact_id()');
    // The replica ends up further ahead of the target than maximum_lag_on_failover.
    for (const id of [-3, -4, -5, -6]) await order(leader, id).then(() => archive(leader));
    await awaitOrders(replica, '-6,-5,-4,-3,-2,-1');

    await site.followRunbook(leader, 'Get a table back', { examples: { 90412: xid, shop: 'postgres' } });
    expect(await readFile(join(leader.root, 'orders.sql'), 'utf8')).toContain('FROM stdin;\n1\n2\n\\.');

    await site.followRunbook(leader, 'Rewind the whole cluster', {
      only: /^direct-backup (push|pin)|--dry-run/,
      examples,
    });
    await replica.stop();
    await site.follow(leader, 'Stop the cluster');
    await site.followRunbook(leader, 'Rewind the whole cluster', { only: /--delta/, examples });
    expect(await startLeader(site, leader)).toBe('1,2');
    await adoptLeader(site, leader);
    await vi.waitFor(async () => expect(await leader.sql('SHOW work_mem')).toBe('7MB'), PATIENCE);

    await site.follow(replica, 'Rebuild a replica');
    await replica.becomes('replica');
    await order(leader, 3);
    await awaitOrders(replica, '1,2,3');
    await site.cli(replica, 'push data');
    await leader.shell('patronictl switchover --leader db1 --candidate db2 --force');
    await replica.becomes('primary');
    await order(replica, 4);
    await archive(replica);

    await leader.crash();
    await replica.crash();
    const replacement = await site.setUp(await site.host('db3'));
    await site.follow(replacement, 'Stop the cluster');
    await site.followRunbook(replacement, 'The host is lost', { only: OURS });
    expect(await startLeader(site, replacement)).toBe('1,2,3,4');
    await adoptLeader(site, replacement);
    await order(replacement, 5);
    await archive(replacement);
    expect(await restoredOrders(site, replacement)).toBe('1,2,3,4,5');
  },
);
