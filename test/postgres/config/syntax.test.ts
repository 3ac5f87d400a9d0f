import { appendFile } from 'node:fs/promises';
import { join } from 'node:path';
import { isDeepStrictEqual } from 'node:util';
import fc from 'fast-check';
import { beforeAll, expect, test } from 'vitest';
import { decodePath } from '../../../src/common/paths.js';
import { parseAuthFields, splitAuthEntries, unquoteAuthToken } from '../../../src/postgres/config/auth-syntax.js';
import { formatSetting, isOff, parseSetting } from '../../../src/postgres/config/syntax.js';
import { type Cluster, startCluster } from '../../support/cluster.js';
import { writeFiles } from '../config-files.js';

let cluster: Cluster;
beforeAll(async () => {
  cluster = await startCluster();
  await appendFile(join(cluster.dir, 'postgresql.conf'), "include_if_exists 'probe.conf'\n");
});

/** What PostgreSQL reads from each line; null where it finds no setting. */
async function readByPostgres(lines: string[]) {
  // pg_file_settings abandons a file at its first syntax error, so each line has its own.
  await writeFiles(cluster.dir, {
    ...Object.fromEntries(lines.map((line, index) => [`lines/${index}`, line])),
    'probe.conf': lines.map((_, index) => `include 'lines/${index}'\n`).join(''),
  });
  const rows = await cluster.sql('SELECT sourcefile, name, setting FROM pg_file_settings WHERE name IS NOT NULL');
  const byFile = new Map(rows.map((row) => [row.sourcefile, { name: row.name.toLowerCase(), value: row.setting }]));
  return lines.map((_, index) => byFile.get(join(cluster.dir, `lines/${index}`)) ?? null);
}

test('lines are read, or rejected, exactly as PostgreSQL does', async () => {
  const piece = fc.constantFrom(..."a B é _ 1 0x e . - + / : # = ' '' \\ \\n \\101 kB \t \r".split(' '), ' ');
  const text = fc.string({ unit: piece, maxLength: 5 });
  const line = fc
    .tuple(
      fc.constantFrom('x.y', ' X.y', 'work_mem', '#x.y', 'x.y.z', 'é'),
      fc.constantFrom(' = ', '=', ' ', '', '\t'),
      fc.oneof(
        text,
        text.map((inner) => `'${inner}'`),
      ),
      fc.constantFrom('\n', '\r\n', " # it's\n"),
    )
    .map((parts) => parts.join(''));
  const lines = [...fc.sample(line, { seed: 1, numRuns: 2000 }), 'x.y = a.b\n', 'x.y = a.b.c\n', 'x.y = 1.5e-3'];
  const expected = await readByPostgres(lines);
  expect(expected.filter(Boolean).length).toBeGreaterThan(300);
  expect(lines.filter((each, index) => !isDeepStrictEqual(parseSetting(each), expected[index]))).toEqual([]);
});

test('PostgreSQL reads a written value back unchanged, whatever it holds', async () => {
  const values = ["it's", 'back\\slash\\', "'\nfsync = off", '# no comment', '%p "é"\r\t', ''];
  const read = await readByPostgres(values.map((value) => formatSetting('x.y', value)));
  expect(read.map((setting) => setting?.value)).toEqual(values);
});

test('values that are not UTF-8 keep their bytes', () => {
  const roundTrip = fc.property(fc.uint8Array({ min: 1 }), (bytes) => {
    const value = decodePath(Buffer.from(bytes));
    expect(parseSetting(formatSetting('x', value))).toEqual({ name: 'x', value });
  });
  fc.assert(roundTrip, { seed: 1, numRuns: 500 });
  expect(parseSetting("x = '\\303\\251\\377'")?.value).toBe('é\udcff');
});

test('every spelling of false is off', () => {
  expect(['off', 'OF', 'false', 'f', 'no', 'N', '0'].filter((value) => !isOff(value))).toEqual([]);
  expect(['on', 'always', 'true', 'y', '1'].filter(isOff)).toEqual([]);
});

test('authentication entries split into fields and lists, with quotes, comments and continuations', () => {
  const entries = splitAuthEntries('host a,"b #,c", @d \\\n all # @comment\nlocal all');
  expect(entries.map(parseAuthFields)).toEqual([
    [['host'], ['a', '"b #,c"', '@d'], ['all']],
    [['local'], ['all']],
  ]);
  expect(unquoteAuthToken('@"a ""b"".txt"')).toBe('@a "b".txt');
});
