// Whatever has happened to tables since the backup, `extract` gives the dump that pg_dump gave at that moment.
import { expect, test } from 'vitest';
import { CLIENT_VERSIONS } from '../../support/cluster.js';
import { Dice } from '../../support/dice.js';
import { SEEDS, sized, tally } from '../../support/soak.js';
import { MIB } from '../../support/trees.js';
import { BALLAST, expectDump, openShop } from './scenario.js';

const STEPS = 12;
const MOMENTS = sized({ slice: 2, soak: 12 });
const VERSIONS = sized({ slice: [...new Set([CLIENT_VERSIONS[0], CLIENT_VERSIONS.at(-1)])], soak: CLIENT_VERSIONS });
const COLUMNS =
  "id serial, mood mood DEFAULT 'calm', tags hstore DEFAULT 'a=>1', at timestamptz DEFAULT now(), body text";
const TOASTED = "(SELECT string_agg(md5(i || '' || n), '') FROM generate_series(1, 200) i)";
const fill = (table, rows) =>
  `INSERT INTO ${table} (body) SELECT CASE WHEN n % 50 = 1 THEN ${TOASTED} ELSE n::text END FROM generate_series(1, ${rows}) n`;

test.for(VERSIONS.flatMap((version) => SEEDS.map((seed) => [version, seed])))(
  'PostgreSQL %i, seed %i',
  async ([version, seed]) => {
    const dice = new Dice(`extract ${version} ${seed}`);
    // Without full-page images, replay meets pages that are not there.
    const settings = { full_page_writes: version === VERSIONS[0] ? 'off' : 'on', timezone: 'Asia/Tokyo' };
    const { cluster, sql, backUp, ship, mark, dumpNow, dumpOf } = await openShop(version, { settings });
    await cluster.sql(`CREATE TABLESPACE spare LOCATION '${await cluster.ownedDir()}'`);
    await sql(
      "CREATE EXTENSION hstore; CREATE TYPE mood AS ENUM ('calm'); CREATE SCHEMA sales",
      `${BALLAST}; CREATE INDEX ON ballast (id)`,
      `CREATE TABLE sales.parted (${COLUMNS}) PARTITION BY RANGE (id); CREATE TABLE sales.rest PARTITION OF sales.parted DEFAULT`,
      `CREATE TABLE sales.parent (${COLUMNS}); CREATE TABLE sales.heir (more int) INHERITS (sales.parent)`,
      `CREATE TABLE sales.t0 (${COLUMNS}, PRIMARY KEY (id)) TABLESPACE spare; CREATE TABLE sales.t1 (${COLUMNS})`,
      ...['parted', 'parent', 'heir', 't0', 't1'].map((name) => fill(`sales.${name}`, 600)),
    );
    const plain = ['t0', 't1'];
    let made = 1;
    const any = () => `sales.${dice.pick([...plain, 'parted', 'parent', 'heir'])}`;
    const one = () => `sales.${dice.pick(plain)}`;
    const create = () => `sales.${plain[plain.push(`t${++made}`) - 1]}`;
    const steps = dice.deal([
      () => [fill(any(), dice.between(1, 400))],
      () => [
        `UPDATE ${any()} SET body = body || '!' WHERE id % 7 = 1`,
        'UPDATE ballast SET id = -id WHERE id % 900 = 0',
      ],
      (table = any()) => [
        `DELETE FROM ${table} WHERE id > ${dice.between(1, 300)}`,
        `VACUUM ${table}`,
        fill(table, 20),
      ],
      (table = any()) => [`TRUNCATE ${table}`, fill(table, 60)],
      () => [
        `VACUUM FULL ${one()}`,
        `VACUUM FULL ${dice.pick(['pg_class', 'pg_attribute', 'pg_enum', 'pg_namespace'])}`,
      ],
      () => [`ALTER TABLE ${one()} ADD COLUMN c${++made} float8 DEFAULT random()`],
      () => [`ALTER TABLE ${one()} SET TABLESPACE ${dice.pick(['spare', 'pg_default'])}`],
      (table = create()) => [`CREATE TABLE ${table} (${COLUMNS})`, fill(table, 100)],
      () => [`ALTER TABLE sales.${plain.shift()} RENAME TO ${create().slice('sales.'.length)}`],
      () => [`ALTER TYPE mood ADD VALUE 'm${++made}'`, `UPDATE ${any()} SET mood = 'm${made}' WHERE id % 5 = 0`],
      () => [
        `CREATE TABLE sales.p${++made} PARTITION OF sales.parted FOR VALUES FROM (${-made}) TO (${1 - made})`,
        `INSERT INTO sales.parted (id) VALUES (${-made})`,
      ],
      () => ['BEGIN', `TRUNCATE ${any()}`, 'ROLLBACK', 'CHECKPOINT'],
    ]);
    const live = async () => {
      for (let step = 0; step < STEPS; step++) await sql(...steps.next().value());
    };

    await live();
    await backUp();
    const moments = [];
    for (let moment = 0; moment < MOMENTS; moment++) {
      await live();
      const tables = [one(), 'sales.parted', 'sales.parent'];
      const withMembers = [...tables, 'sales.rest', 'sales.p[0-9]*', 'sales.heir'];
      const [asked, args] =
        moment % 2
          ? [{ schema: 'sales' }, ['--schema=sales']]
          : [{ table: tables }, withMembers.map((name) => `--table=${name}`)];
      moments.push({ options: { ...asked, toName: `moment ${moment}` }, expected: await dumpNow(args) });
      await mark(`moment ${moment}`);
    }
    await sql('DROP SCHEMA sales CASCADE');
    await ship();

    for (const { options, expected } of moments) {
      const { dump, bytesRestored, replays, warnings } = await dumpOf(options);
      expectDump(dump, expected);
      expect(warnings).toEqual([]);
      expect(bytesRestored / replays).toBeLessThan(20 * MIB);
    }
    tally('extract', { dumps: MOMENTS });
  },
);
