import { expect, test } from 'vitest';
import { NEWEST_VERSIONS, POSTGRES_VERSIONS } from '../../support/cluster.js';
import { openShop } from './scenario.js';

const TABLES = `
  CREATE TYPE mood AS ENUM ('calm', 'cross');
  CREATE TABLE orders (id int PRIMARY KEY, mood mood, note text, twice int GENERATED ALWAYS AS (id * 2) STORED) PARTITION BY RANGE (id);
  CREATE TABLE low PARTITION OF orders FOR VALUES FROM (0) TO (100);
  CREATE TABLE high (note text, mood mood, twice int GENERATED ALWAYS AS (id * 2) STORED, id int NOT NULL);
  ALTER TABLE orders ATTACH PARTITION high DEFAULT;
  INSERT INTO orders SELECT n, 'cross', E'\\\\.\\n' || (SELECT string_agg(md5(i || '' || n), '') FROM generate_series(1, n) i) FROM generate_series(1, 200) n;
  CREATE TABLE "pa'rent :x" (at timestamptz, share float8); CREATE TABLE heir (more interval) INHERITS ("pa'rent :x");
  INSERT INTO heir VALUES ('2026-03-04 05:06+00', 0.1::float8 + 0.2, '-1 day 2 hours')`;

test.for(POSTGRES_VERSIONS)(
  'PostgreSQL %i gets the rows in a new schema, and nothing else changes',
  async (version) => {
    const { cluster, sql, backUp, ship, mark, extractWith } = await openShop(version);
    await sql(TABLES);
    await cluster.sql(
      "ALTER DATABASE shop SET datestyle = 'SQL, DMY'; ALTER DATABASE shop SET extra_float_digits = -3",
    );
    await backUp();
    await sql('CREATE TABLE kept AS TABLE orders');
    await mark('before');
    await sql(
      'DELETE FROM orders WHERE id > 50; CREATE ROLE reader; ALTER DEFAULT PRIVILEGES GRANT USAGE ON SCHEMAS TO reader',
    );
    await ship();
    const options = { table: ['orders', `"pa'rent :x"`], toName: 'before', into: `${cluster.conninfo} dbname=shop` };

    const { into, warnings, replays } = await extractWith(options);

    expect([warnings, replays]).toEqual([[], 1]);
    expect(into.tables).toEqual([
      { name: 'orders', from: 'public.orders', rows: 200 },
      { name: "pa'rent :x", from: `public."pa'rent :x"`, rows: 0 },
      { name: 'heir', from: 'public.heir', rows: 1 },
    ]);
    const counts = (schema) => `SELECT (SELECT count(*) FROM orders) AS live,
    (SELECT count(*) FROM (TABLE ${schema}.orders INTERSECT TABLE kept) t) AS same,
    (SELECT count(*) FROM (TABLE ${schema}."pa'rent :x" INTERSECT TABLE "pa'rent :x") t) AS inherited,
    has_schema_privilege('reader', '${schema}', 'USAGE') AS open`;
    expect(await sql(counts(into.schema))).toEqual([{ live: '50', same: '200', inherited: '1', open: false }]);
    if (!NEWEST_VERSIONS.includes(version)) return;

    await sql("ALTER TYPE mood RENAME VALUE 'cross' TO 'angry'; CREATE PUBLICATION everything FOR ALL TABLES");
    const again = await extractWith(options);
    expect(again.into.schema).toBe(`${into.schema}_2`);
    expect(again.warnings).toEqual([
      expect.stringContaining('UNLOGGED'),
      expect.stringMatching(/of type text.*invalid input value for enum/),
    ]);
    expect(await sql(`SELECT DISTINCT mood FROM ${again.into.schema}.orders`)).toEqual([{ mood: 'cross' }]);
    expect(await sql(`SELECT FROM pg_publication_tables WHERE schemaname = '${again.into.schema}'`)).toEqual([]);

    const asReader = extractWith({ ...options, into: `${options.into} options='-c role=reader'` });
    await expect(asReader).rejects.toMatchObject({ code: 'POSTGRES_PRIVILEGE' });
  },
);
