// One afternoon of mistakes, and of all that only looks like one.
import { expect } from 'vitest';
import { begin, commit, type Expected, filled, startScenario } from './scenario.js';

export const MIN_ROWS = 100;

// Between them, the majors have every method. A build that lacks one has PostgreSQL's own.
const COMPRESSION: Record<number, string> = { 14: 'off', 15: 'lz4', 17: 'lz4', 18: 'zstd' };

export async function playHistory(version: number) {
  const wal_level = version === 14 || version === 17 ? 'logical' : 'replica';
  const settings = { wal_level, wal_compression: 'on', max_prepared_transactions: 2 };
  const scenario = await startScenario({ version, templates: true, settings });
  const { cluster } = scenario;
  const [main, other] = [await cluster.connect(), await cluster.connect()];
  await main.query(
    "SELECT set_config(name, $1, false) FROM pg_settings WHERE name = 'wal_compression' AND ($1 = 'off' OR $1 = ANY (enumvals))",
    [COMPRESSION[version] ?? 'on'],
  );
  const expected: Expected[] = [];
  type Listed = [kind: Expected['kind'], table: string, rows?: number];
  const note = (xid: number, listed: Listed[], database = 'postgres') =>
    expected.push(...listed.map(([kind, table, rows = null]) => ({ xid, database, kind, table, rows })));
  const step = async (sql: string, ...listed: Listed[]) => note(await commit(main, sql), listed);
  const each = async (...statements: string[]) => {
    for (const sql of statements) await main.query(sql);
  };

  await each(
    `${filled('orders', 9000)}; ${filled('refunds', 10)}; ${filled('carts', 900)}; ${filled('doomed', 1)}`,
    `CREATE SCHEMA "Old Sales"; ${filled('"Old Sales"."Order ""Lines"""', 400)}`,
    'CREATE TABLE parted (id int, part int) PARTITION BY LIST (part)',
    ...[0, 1, 2, 3].map((n) => `CREATE TABLE parted_${n} PARTITION OF parted FOR VALUES IN (${n})`),
    'INSERT INTO parted SELECT id, id % 4 FROM generate_series(0, 799) id',
    `CREATE TABLESPACE elsewhere LOCATION '${await cluster.ownedDir()}'`,
    'VACUUM FULL pg_inherits',
    // Nothing reads these versions before the backup, so only pg_xact says which of them count.
    'ALTER SCHEMA "Old Sales" RENAME TO "Sales"',
    'BEGIN; ALTER TABLE orders RENAME TO never; ROLLBACK',
  );
  const spanning = await begin(other, 'DROP TABLE doomed');
  await scenario.push();
  await other.query('COMMIT');
  note(spanning, [['drop-table', 'public.doomed']]);

  const [{ file, lsn: fromLsn }] = (
    await main.query("SELECT pg_relation_filenode('orders') AS file, pg_current_wal_insert_lsn() AS lsn")
  ).rows;
  await step('DELETE FROM orders WHERE id > 3000', ['delete', 'public.orders', 6000]);
  await step("UPDATE orders SET note = 'private' WHERE id <= 1500", ['update', 'public.orders', 1500]);
  const [{ lsn: toLsn }] = (await main.query('SELECT pg_current_wal_insert_lsn() AS lsn')).rows;
  await step('DELETE FROM orders WHERE id > 2901');
  await each('BEGIN; DELETE FROM orders; DROP TABLE refunds; TRUNCATE carts; ROLLBACK');
  await step(
    `SAVEPOINT a; DELETE FROM orders WHERE id <= 60; RELEASE a;
     SAVEPOINT b; DELETE FROM orders; DROP TABLE refunds; ROLLBACK TO b;
     DO $$ BEGIN FOR n IN 61..130 LOOP BEGIN DELETE FROM orders WHERE id = n; EXCEPTION WHEN others THEN END; END LOOP; END $$`,
    ['delete', 'public.orders', 130],
  );
  await main.query("SELECT pg_create_restore_point('before the migration')");
  expected.push({ xid: null, database: null, kind: 'restore-point', table: null, rows: null });

  await each(
    'VACUUM FULL orders',
    'CREATE INDEX by_id ON orders (id); CLUSTER orders USING by_id; DROP INDEX by_id',
    'ALTER TABLE orders ALTER id TYPE bigint',
    'BEGIN; ALTER TABLE carts SET TABLESPACE elsewhere; ALTER TABLE carts SET TABLESPACE pg_default; COMMIT',
    'ALTER TABLE carts SET TABLESPACE elsewhere',
    'ALTER TABLE refunds SET UNLOGGED',
    'CREATE MATERIALIZED VIEW totals AS SELECT id FROM carts; CREATE UNIQUE INDEX ON totals (id)',
    'REFRESH MATERIALIZED VIEW totals',
    'CREATE TEMP TABLE mine AS SELECT * FROM carts',
    'TRUNCATE mine',
    'DROP TABLE mine',
    `BEGIN; ${filled('brief', 300)}; DELETE FROM brief; DROP TABLE brief; COMMIT`,
    `CREATE TABLE wide (${Array.from({ length: 150 }, (_, n) => `c${n} text`)}); ALTER TABLE wide ALTER c0 SET STORAGE EXTERNAL`,
    "INSERT INTO wide VALUES (repeat('x', 300000))",
    'DELETE FROM wide',
  );
  await step('DELETE FROM carts WHERE id > 700', ['delete', 'public.carts', 200]);
  await each('REFRESH MATERIALIZED VIEW CONCURRENTLY totals', 'DROP MATERIALIZED VIEW totals');
  await each('ALTER TABLE orders RENAME TO sales', 'CHECKPOINT', 'ALTER TABLE sales SET SCHEMA "Sales"');
  await step('DELETE FROM "Sales".sales WHERE id <= 330', ['delete', '"Sales".sales', 200]);

  await each(...['class', 'namespace', 'database', 'attribute'].map((name) => `VACUUM FULL pg_${name}`));
  await step('DROP TABLE wide', ['drop-table', 'public.wide']);
  await each('CREATE SCHEMA late', filled('late.born', 500));
  await step(
    'DELETE FROM late.born WHERE id <= 70; ALTER TABLE late.born ALTER id TYPE bigint; DELETE FROM late.born WHERE id <= 140',
    ['delete', 'late.born', 140],
  );
  await step('TRUNCATE late.born; ALTER TABLE late.born ALTER id TYPE int', ['truncate', 'late.born']);
  await step(
    'DELETE FROM "Sales"."Order ""Lines"""; ALTER SCHEMA "Sales" RENAME TO gone; DROP TABLE gone."Order ""Lines"""',
    ['delete', '"Sales"."Order ""Lines"""', 400],
    ['drop-table', '"Sales"."Order ""Lines"""'],
  );
  await step('DELETE FROM parted WHERE id < 200', ['delete', 'public.parted', 200]);
  await step('UPDATE parted SET part = 1 WHERE part = 0', ['update', 'public.parted_0', 150]);

  const prepared = await begin(main, 'SAVEPOINT a; DELETE FROM carts WHERE id > 500; DROP TABLE refunds');
  await each(
    "PREPARE TRANSACTION 'kept'",
    "BEGIN; TRUNCATE parted; PREPARE TRANSACTION 'undone'",
    "ROLLBACK PREPARED 'undone'",
  );
  await step('TRUNCATE parted_3', ['truncate', 'public.parted_3']);
  await main.query("COMMIT PREPARED 'kept'");
  note(prepared, [
    ['delete', 'public.carts', 200],
    ['drop-table', 'public.refunds'],
  ]);

  await other.end();
  await each(`CREATE DATABASE first TEMPLATE postgres ${version >= 15 ? 'STRATEGY wal_log' : ''}`);
  await each(`CREATE DATABASE second TEMPLATE first ${version >= 15 ? 'STRATEGY file_copy' : ''}`);
  await each('ALTER DATABASE second RENAME TO shop');
  for (const database of ['first', 'shop']) {
    const session = await cluster.connect(database);
    note(await commit(session, 'DELETE FROM gone.sales WHERE id > 2500'), [['delete', 'gone.sales', 401]], database);
    await session.end();
  }
  await main.query('DROP DATABASE shop');
  expected.push({ xid: expect.any(Number), database: 'shop', kind: 'drop-database', table: null, rows: null });
  await main.end();
  await scenario.archive();
  return { ...scenario, expected, spanning, orders: { file, fromLsn, toLsn } };
}
