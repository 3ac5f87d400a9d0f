import { readdirSync, readFileSync, statSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { beforeAll, describe, expect, test } from 'vitest';
import { extract } from '../../../src/index.js';
import { programsOf } from '../../server/story.js';
import { runCli } from '../../support/cli.js';
import { DEFAULT_VERSION } from '../../support/cluster.js';
import { MIB } from '../../support/trees.js';
import { newPath } from '../push/scenario.js';
import { BALLAST, expectDump, openShop, type Shop, sqlIn } from './scenario.js';

const byFileCopy = DEFAULT_VERSION >= 15 ? 'STRATEGY file_copy' : '';

describe('of one history', () => {
  let shop: Shop;
  let xid: string;
  const dumps: Record<string, string> = {};
  beforeAll(async () => {
    shop = await openShop(DEFAULT_VERSION, { archives: true });
    const { cluster, sql, dumpNow } = shop;
    await sql(
      BALLAST,
      'CREATE TABLE orders (id serial PRIMARY KEY, note text); INSERT INTO orders (note) SELECT generate_series(1, 2000)',
      'CREATE TABLE "Odd ""*"" Name" AS SELECT 1 AS id; CREATE UNLOGGED TABLE cache AS SELECT 1 AS id',
      "CREATE TABLE draft AS SELECT 'kept' AS note; SELECT lo_from_bytea(4242, 'large')",
      'CREATE SCHEMA a; CREATE SCHEMA b; CREATE TABLE a.twin (); CREATE TABLE b.twin (); CREATE TABLE a.orders ()',
      'VACUUM FULL pg_class, pg_proc',
    );
    await cluster.sql("CREATE DATABASE old ENCODING 'LATIN1' LOCALE 'C' TEMPLATE template0");
    await sqlIn(cluster, 'old', "SET client_encoding = 'UTF8'", "CREATE TABLE bücher AS SELECT 'Größe' AS title");
    await cluster.sql('CREATE ROLE nobody; ALTER DATABASE old ALLOW_CONNECTIONS false');
    await cluster.sql('ALTER DATABASE old SET role = nobody; ALTER DATABASE old SET statement_timeout = 1');
    await shop.backUp();
    await sql("ALTER TABLE draft RENAME TO final; INSERT INTO orders (note) VALUES ('after the backup')");
    await cluster.sql(`CREATE DATABASE twin TEMPLATE shop ${byFileCopy}`);
    dumps.orders = await dumpNow(['-t', 'orders']);
    dumps.inserts = await dumpNow(['-t', 'orders', '--inserts', '-b']);
    dumps.all = await dumpNow(['--exclude-table-data=cache']);
    [{ xid }] = await sql('DELETE FROM orders RETURNING pg_current_xact_id()::text AS xid');
  });

  test("the server's own user gets a table from before a DELETE that is not archived yet", async () => {
    const { cluster, repo } = shop;
    const home = await cluster.ownedDir();
    const args = ['--repo', repo, '--pg-bin', programsOf(DEFAULT_VERSION), '--scratch', home, '--dbname', 'shop'];
    const asked = ['extract', cluster.dir, ...args, '--table', 'Orders', '--before-xid', xid];

    const toFile = await runCli([...asked, '--output', 'back.sql', '--json'], { uid: cluster.owner.uid, cwd: home });

    expect(JSON.parse(toFile.stdout)).toMatchObject({
      tables: ['public.orders'],
      replays: 1,
      output: join(home, 'back.sql'),
    });
    expect(JSON.parse(toFile.stdout).bytesRestored).toBeLessThan(20 * MIB);
    expect(toFile.stderr).toContain('of a.orders, public.orders, the search_path makes Orders mean public.orders');
    expectDump(readFileSync(join(home, 'back.sql'), 'utf8'), dumps.orders);
    expect([readdirSync(home), statSync(join(home, 'back.sql')).mode & 0o777]).toEqual([['back.sql'], 0o600]);

    const toStream = await runCli([...asked, '--', '--inserts', '-b']);
    expectDump(toStream.stdout, dumps.inserts);
    expect(toStream.stderr).toContain('Extracted public.orders of shop');
  });

  test('a whole database comes with a warning of what no backup has', async () => {
    const { dump, warnings } = await shop.dumpOf({ beforeXid: xid, dumpArguments: ['--exclude-table-data=cache'] });
    expectDump(dump, dumps.all);
    expect(warnings).toEqual(['public.cache is UNLOGGED, so ITS ROWS ARE IN NO BACKUP']);
  });

  test('a table that was renamed, in a database that replay copies from holes, has its rows', async () => {
    const { dump, replays, tables } = await shop.dumpOf({ dbname: 'twin', table: ['final', '"Odd ""*"" Name"'] });
    expect([replays, tables]).toEqual([3, ['public.final', 'public."Odd ""*"" Name"']]);
    expect(dump).toMatch(/\n1\n\\\.\n.*\nkept\n/s);
  });

  test("neither a database's encoding nor its settings get in the way", async () => {
    expect((await shop.dumpOf({ dbname: 'old', table: 'b?cher' })).dump).toContain('\nGröße\n');
  });

  test.for([
    [{ table: 'order' }, 'TABLE_NOT_FOUND', /no table order in the database shop.*nearest name is orders/],
    [{ table: 'twin' }, 'USAGE', /could be any of a.twin, b.twin/],
    [{ dbname: 'shpo' }, 'DATABASE_NOT_FOUND', /no database "shpo".*old, postgres, shop/],
    [{ dbname: undefined }, 'USAGE', /several databases, such as old, shop/],
    [{ table: 'final', toBackupEnd: true }, 'TABLE_NOT_FOUND', /no table final/],
    [{ table: 'a.twin', dumpArguments: ['--no-such'] }, 'EXTRACT_FAILED', /unrecognized option/],
  ])('%j fails, and leaves the file that was there', async ([options, code, words]) => {
    const output = await newPath();
    writeFileSync(output, 'earlier');
    const error = await shop.extractWith({ output, ...options }).catch((thrown) => thrown);
    expect([error.code, `${error.message} ${error.hint}`]).toEqual([code, expect.stringMatching(words)]);
    expect([readFileSync(output, 'utf8'), readdirSync(dirname(output)).length, readdirSync(shop.scratch)]).toEqual([
      'earlier',
      1,
      [],
    ]);
  });
});

test.for([
  [{}, /one place/],
  [{ into: 'shop', output: 'x' }, /one place/],
  [{ into: 'shop', dumpArguments: ['-a'] }, /does not run pg_dump/],
  [{ output: 'x', dumpArguments: ['-hlive'] }, /cannot be given -h here/],
  [{ output: 'x', dumpArguments: ['--dbname=password=secret'] }, /cannot be given --dbname= here/],
  [{ output: 'x', dumpArguments: ['-at', 'other'] }, /cannot be given -at here/],
  [{ output: 'x', dumpArguments: ['--fil=y'] }, /cannot be given --fil= here/],
  [{ output: 'x', table: 'a', schema: 'b' }, /cannot go together/],
  [{ output: 'x', table: 'shop.public.orders' }, /not the name of a table/],
  [{ output: 'x', table: '"open' }, /not the name of a table/],
  [{ output: '/', table: 'a' }, /is a directory/],
])('%j is refused before the repository is read', async ([options, message]) => {
  await expect(extract({ repo: '/no/such', ...options })).rejects.toMatchObject({
    code: 'USAGE',
    message: expect.stringMatching(message),
  });
});
