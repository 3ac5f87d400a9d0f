import type { Dice } from '../support/dice.js';
import { type Contents, createTableSql, insertSql, padOf, type Table, TEMPLATE } from './contents.js';

export const TABLESPACES = ['near', 'far'];
/** Longer than a span, and never emptied, so that its layers pile up. */
export const BIG: Table = { database: 'postgres', name: 'big', isUnlogged: false, rows: ones(50_000) };
/** In the template, and so in every new database. */
export const INHERITED: Table = { database: TEMPLATE, name: 'inherited', isUnlogged: false, rows: ones(2000) };

const TABLES_MAX = 8;
const DATABASES_MAX = 3;

/** One transaction, so that a backup holds either all of it or none. */
export interface Change {
  readonly database: string;
  readonly sql: string;
  readonly after: Contents;
}

interface Situation {
  readonly contents: Contents;
  readonly dice: Dice;
  readonly version: number;
  /** Used by nothing so far. */
  readonly freshName: string;
}

export const CHANGES = {
  insert: onTable(anyTable, ({ name, rows }, dice) => {
    const longer = ones(rows.length + dice.between(1, 2000));
    longer.set(rows);
    return [insertSql(name, rows.length, longer.length), { rows: longer }];
  }),
  update: onTable(anyTable, updateSome),
  'update big': onTable(({ contents }) => contents.tables.find(({ name }) => name === BIG.name), updateSome),
  delete: onTable(anyTable, ({ name, rows }, dice) => {
    const [where, isHit] = someRows(rows, dice);
    return [`DELETE FROM ${name} WHERE ${where}`, { rows: rows.map((n, id) => (isHit(id) ? 0 : n)) }];
  }),
  // Leaves empty pages at the end, for VACUUM to cut off and inserts to bring back.
  'delete the end': onTable(anyTable, ({ name, rows }, dice) => {
    const from = Math.max(0, rows.length - dice.between(500, 4000));
    return [`DELETE FROM ${name} WHERE id >= ${from}`, { rows: rows.slice(0, from) }];
  }),
  // Sets hint bits and prunes, which without checksums leaves little or no WAL.
  scan: onTable(anyTable, ({ name }) => [`SELECT count(pad) FROM ${name}`]),
  'roll back': onTable(anyTable, (table, dice) => [`BEGIN; ${updateSome(table, dice)[0]}; ROLLBACK`]),
  vacuum: ({ contents, dice }) => ({
    database: dice.oneIn(3) ? dice.pick(contents.databases) : 'postgres',
    sql: `VACUUM (FREEZE ${dice.oneIn(3)})`,
    after: contents,
  }),
  'vacuum full': onTable(anyTable, ({ name }, dice) => [`VACUUM FULL ${dice.pick([name, name, 'pg_class'])}`]),
  truncate: onTable(smallTable, ({ name }) => [`TRUNCATE ${name}`, { rows: ones(0) }]),
  'move table': onTable(movableTable, ({ name }, dice) => [
    `ALTER ${dice.pick([`TABLE ${name}`, `INDEX ${name}_pkey`])} SET TABLESPACE ${anyTablespace(dice)}`,
  ]),
  'switch logging': onTable(smallTable, ({ name, isUnlogged }) => [
    `ALTER TABLE ${name} SET ${isUnlogged ? 'LOGGED' : 'UNLOGGED'}`,
    { isUnlogged: !isUnlogged },
  ]),
  'create table': (situation) => createTable(situation, false),
  'create unlogged table': (situation) => createTable(situation, true),
  'drop table': dropTable,
  'create database by file_copy': (situation) => createDatabase(situation, 'file_copy'),
  'create database by wal_log': (situation) => createDatabase(situation, 'wal_log'),
  'drop database': dropDatabase,
  'move database': (situation) => {
    const { contents, dice } = situation;
    if (contents.databases.length === 1) return createDatabase(situation, 'file_copy');
    const sql = `ALTER DATABASE ${dice.pick(contents.databases.slice(1))} SET TABLESPACE ${anyTablespace(dice)}`;
    return { database: 'postgres', sql, after: contents };
  },
} satisfies Record<string, (situation: Situation) => Change>;

export type ChangeName = keyof typeof CHANGES;

function onTable(
  choose: (situation: Situation) => Table | undefined,
  change: (table: Table, dice: Dice) => [sql: string, effect?: Partial<Table>],
) {
  return (situation: Situation): Change => {
    const { contents, dice } = situation;
    const table = choose(situation);
    if (!table) return createTable(situation, false);
    const [sql, effect] = change(table, dice);
    const tables = contents.tables.map((each) => (each === table ? { ...table, ...effect } : each));
    return { database: table.database, sql, after: { ...contents, tables } };
  };
}

function anyTable({ contents, dice }: Situation) {
  return dice.pick(contents.tables);
}

function smallTable({ contents, dice }: Situation) {
  return dice.pick(contents.tables.filter(({ name }) => name !== BIG.name));
}

/** The server refuses to move a database to where it already has a table, so only `postgres` spreads its tables. */
function movableTable({ contents, dice }: Situation) {
  return dice.pick(contents.tables.filter(({ database }) => database === 'postgres'));
}

function anyTablespace(dice: Dice) {
  return dice.pick(['pg_default', ...TABLESPACES]);
}

function ones(count: number) {
  return new Uint16Array(count).fill(1);
}

/** Scattered rows or a run of them, found through the index so that no other page is touched. */
function someRows(rows: Uint16Array, dice: Dice): [string, (id: number) => boolean] {
  const step = dice.pick([1, 150, 1500]);
  const first = dice.between(0, step === 1 ? rows.length : step);
  const last = step === 1 ? first + dice.between(0, 600) : rows.length;
  const isHit = (id: number) => id >= first && id <= last && (id - first) % step === 0;
  return [`id = ANY (ARRAY(SELECT generate_series(${first}, ${last}, ${step})))`, isHit];
}

function updateSome({ name, rows }: Table, dice: Dice): [string, Partial<Table>] {
  const [where, isHit] = someRows(rows, dice);
  const sql = `UPDATE ${name} SET n = n + 1, pad = ${padOf('id', '(n + 1)')} WHERE ${where}`;
  return [sql, { rows: rows.map((n, id) => (n > 0 && isHit(id) ? n + 1 : n)) }];
}

function createTable(situation: Situation, isUnlogged: boolean): Change {
  const { contents, dice, freshName } = situation;
  if (contents.tables.length >= TABLES_MAX) return dropTable(situation);
  const database = dice.pick(contents.databases);
  const table = { database, name: freshName, isUnlogged, rows: ones(dice.between(0, 6000)) };
  const sql = createTableSql(table, database === 'postgres' ? anyTablespace(dice) : '');
  return { database, sql, after: { ...contents, tables: [...contents.tables, table] } };
}

function dropTable(situation: Situation): Change {
  const { contents } = situation;
  const table = smallTable(situation);
  if (!table) return createTable(situation, false);
  const tables = contents.tables.filter((each) => each !== table);
  return { database: table.database, sql: `DROP TABLE ${table.name}`, after: { ...contents, tables } };
}

/** From PostgreSQL 15 on it takes a dropped database's OID, so that the same paths come to hold other pages. */
function createDatabase(situation: Situation, strategy: string): Change {
  const { contents, dice, version } = situation;
  if (contents.databases.length >= DATABASES_MAX) return dropDatabase(situation);
  const oid = [900_001, 900_002].find((each) => !contents.databases.includes(`d${each}`));
  const name = `d${oid}`;
  const options = version >= 15 ? `STRATEGY ${strategy} OID ${oid}` : '';
  const tablespace = dice.oneIn(3) ? anyTablespace(dice) : 'pg_default';
  const inherited = { ...INHERITED, database: name };
  return {
    database: 'postgres',
    sql: `CREATE DATABASE ${name} TEMPLATE ${TEMPLATE} TABLESPACE ${tablespace} ${options}`,
    after: { databases: [...contents.databases, name], tables: [...contents.tables, inherited] },
  };
}

function dropDatabase(situation: Situation): Change {
  const { contents, dice } = situation;
  if (contents.databases.length === 1) return createDatabase(situation, 'wal_log');
  const name = dice.pick(contents.databases.slice(1));
  const databases = contents.databases.filter((each) => each !== name);
  const tables = contents.tables.filter(({ database }) => database !== name);
  return { database: 'postgres', sql: `DROP DATABASE ${name}`, after: { databases, tables } };
}
