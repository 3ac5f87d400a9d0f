import { readdirSync } from 'node:fs';
import { expect, test } from 'vitest';
import { DEFAULT_VERSION, OLDEST_VERSIONS, SAMPLED_VERSIONS, startClusterAt } from '../../support/cluster.js';
import { MIB } from '../../support/trees.js';
import { BALLAST, openShop, sqlIn } from '../extract/scenario.js';

const namesIn = async (server) =>
  (await server.sql('SELECT datname FROM pg_database ORDER BY 1')).map((row) => row.datname);

test.for(SAMPLED_VERSIONS)('PostgreSQL %i has only the databases that were asked for', async (version) => {
  const settings = { max_prepared_transactions: 2, full_page_writes: 'off' };
  const { cluster, sql, backUp, ship, recover, restoreTo } = await openShop(version, { settings });
  const spare = await cluster.ownedDir();
  await cluster.sql(`CREATE TABLESPACE spare LOCATION '${spare}'`);
  await cluster.sql('CREATE DATABASE "big \\one" IS_TEMPLATE true');
  await sqlIn(cluster, 'big \\one', `${BALLAST}; CREATE TABLE placed TABLESPACE spare AS SELECT 1 AS id`);
  await sqlIn(
    cluster,
    'big \\one',
    "CREATE SUBSCRIPTION feed CONNECTION 'host=/none' PUBLICATION p WITH (connect = false)",
  );
  await sql('CREATE TABLE orders TABLESPACE spare AS SELECT generate_series(1, 1000) AS id');
  await backUp();
  await sqlIn(
    cluster,
    'big \\one',
    'UPDATE ballast SET id = 0 WHERE id % 1000 = 0',
    "BEGIN; DELETE FROM placed; PREPARE TRANSACTION 'theirs'",
  );
  await sql('DELETE FROM orders WHERE id > 10', "BEGIN; DELETE FROM orders; PREPARE TRANSACTION 'ours'");
  await cluster.sql('CREATE DATABASE later');
  await ship();
  const elsewhere = async () => ({ [spare]: await cluster.ownedDir() });

  const { server, dir, droppedDatabases, bytesWritten } = await recover({
    database: 'shop',
    tablespaceMap: await elsewhere(),
  });

  expect(droppedDatabases).toEqual(['big \\one', 'later']);
  expect(readdirSync(`${dir}/pg_wal`).filter((name) => name.length === 24).length).toBeLessThan(4);
  expect(bytesWritten).toBeLessThan(45 * MIB);
  expect(await namesIn(server)).toEqual(['postgres', 'shop', 'template0', 'template1']);
  expect(await sqlIn(server, 'shop', 'SELECT count(*) FROM orders')).toEqual([{ count: '10' }]);
  expect(await server.sql('SELECT gid FROM pg_prepared_xacts UNION ALL SELECT subname FROM pg_subscription')).toEqual([
    { gid: 'ours' },
  ]);
  expect(readdirSync(`${dir}/base`).length).toBe(4);
  await server.stop();
  await expect(restoreTo({ dir, database: 'shop', delta: true })).rejects.toThrow('would destroy the other databases');
});

test.for(OLDEST_VERSIONS)(
  'on PostgreSQL %i, one that was copied from another after the backup is whole',
  async (version) => {
    const { cluster, sql, backUp, ship, recover, restoreTo } = await openShop(version);
    await sql('CREATE TABLE orders AS SELECT generate_series(1, 1000) AS id');
    await backUp();
    await cluster.sql(`CREATE DATABASE twin TEMPLATE shop ${version >= 15 ? 'STRATEGY file_copy' : ''}`);
    await ship();

    const { server, droppedDatabases, warnings } = await recover({ database: ['twin'] });

    expect(await sqlIn(server, 'twin', 'SELECT count(*) FROM orders')).toEqual([{ count: '1000' }]);
    expect(droppedDatabases).toEqual(['shop']);
    expect(warnings).toContainEqual(expect.stringContaining(`"twin" was renamed or copied from the backup's "shop"`));
    await expect(restoreTo({ database: 'shpo' })).rejects.toMatchObject({
      code: 'DATABASE_NOT_FOUND',
      hint: expect.stringContaining('shop, twin'),
    });
  },
);

test('a backup of a stopped cluster, which needs no replay, loses the others too', async () => {
  const { cluster, backUp, restoreTo } = await openShop(DEFAULT_VERSION, { settings: { archive_mode: 'off' } });
  await cluster.stop();
  await backUp();

  const { dir, droppedDatabases } = await restoreTo({ database: 'postgres' });

  expect([droppedDatabases, await namesIn(await startClusterAt(dir))]).toEqual([
    ['shop'],
    ['postgres', 'template0', 'template1'],
  ]);
  await expect(restoreTo({ database: 'shpo' })).rejects.toMatchObject({ code: 'DATABASE_NOT_FOUND' });
  await expect(restoreTo({ database: 'shop', standby: true })).rejects.toThrow('cannot go with --standby');
});
