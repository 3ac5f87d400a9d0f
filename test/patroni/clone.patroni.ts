import { expect, test, vi } from 'vitest';
import { PATRONI_VERSIONS } from '../support/servers/patroni-tools.js';
import { PATIENCE } from './node.js';
import { archive, awaitOrders, EXAMPLE_TIME, filesIn, newSite, order, ordersOn, restoredOrders } from './scenario.js';

test.each(PATRONI_VERSIONS)('Patroni %s bootstraps a clone that keeps to its own source', async (patroni) => {
  const site = await newSite(patroni);
  const original = await site.host('db1');
  await site.follow(original, 'Set up a node');
  await original.install();
  await site.found(original);
  // Both reach the clone with the data, and the first would beat its own configuration.
  await original.sql(`SELECT format('ALTER SYSTEM SET archive_command = %L', current_setting('archive_command')) \\gexec
    CREATE SUBSCRIPTION feed CONNECTION 'host=${original.root} port=1' PUBLICATION feed WITH (connect = false)`);
  const { source } = await site.cli(original, 'push data --source main');
  await order(original, 2);
  const examples = { [EXAMPLE_TIME]: await original.sql('SELECT clock_timestamp()') };
  await order(original, 3);
  await archive(original);
  await original.stop();
  const originalsFiles = async () => (await filesIn(site.repo)).filter((path) => path.includes(`/${source}/`));
  const before = await originalsFiles();
  expect(before).not.toEqual([]);

  async function bootstrap(scope: string) {
    const node = await site.host('db1', { scope });
    await site.follow(node, 'Clone a cluster', { only: /setup/, examples });
    await node.install();
    await node.start();
    return node;
  }
  const clone = await bootstrap('staging');
  await clone.becomes('primary');
  expect(await ordersOn(clone)).toBe('1,2');
  expect(await clone.sql('SHOW archive_mode; SHOW max_logical_replication_workers')).toBe('on\n0');
  await site.follow(clone, 'Clone a cluster', { only: /push/ });
  await order(clone, 10);
  const segment = await archive(clone);
  const astray = await clone.attempt(
    `cd data && direct-backup wal-push pg_wal/${segment} --repo ${site.repo} --source main`,
  );
  expect(astray.stderr).toContain('is a clone of');

  const replica = await site.setUp(await site.host('db2', { scope: 'staging' }), '--source staging');
  await replica.start();
  const namesake = await bootstrap('again');
  await replica.becomes('replica');
  await awaitOrders(replica, '1,2,10');
  expect(replica.log()).toContain('replica has been created using direct_backup');
  const clonesSource = source.replace(/main$/, 'staging');
  for (const node of [clone, replica])
    expect(await site.cli(node, 'push data')).toMatchObject({ source: clonesSource });
  await vi.waitFor(() => expect(namesake.hasExited()).toBe(true), PATIENCE);
  expect(namesake.log()).toContain('a clone cannot be named staging');

  // The one was never restored, so only its archive_command names its source.
  await replica.stop();
  const rebuild = 'restore data --standby --keep-archiving --delta --discard-wal --dry-run';
  expect(await site.cli(original, rebuild)).toMatchObject({ source });
  expect(await site.cli(replica, rebuild)).toMatchObject({ source: clonesSource });

  expect(await originalsFiles()).toEqual(before);
  expect(await restoredOrders(site, clone, '--source staging')).toBe('1,2,10');
  expect(await restoredOrders(site, original, '--source main')).toBe('1,2,3');
  expect(await site.cli(clone, 'verify')).toMatchObject({ ok: true });
});
