import fc from 'fast-check';
import { describe, expect, test } from 'vitest';
import { findPassword } from '../../src/postgres/client/connect.js';
import { parseConninfo } from '../../src/postgres/client/conninfo.js';
import { firstBlockOf, namesToBackUp } from '../../src/postgres/file-classes.js';
import { parsePostmaster } from '../../src/postgres/postmaster-pid.js';
import { formatLsn, parseLsn } from '../../src/postgres/wal/lsn.js';
import { parseSegmentName, segmentName, segmentsBetween } from '../../src/postgres/wal/segment.js';

fc.configureGlobal({ seed: 20_240_611, numRuns: 300 });

const MIB = 2 ** 20;
const lsns = fc.bigInt(0n, 2n ** 64n - 1n);
const segmentSizes = fc.integer({ min: 20, max: 30 }).map((bits) => 2 ** bits);
const awkwardText = fc.string({ unit: fc.constantFrom(...'aZ9 \'"\\=:@/?&%#*é\t'), minLength: 1 });

describe('WAL positions and names', () => {
  test('an LSN survives being written and read', () => {
    expect(formatLsn(0x16_b374_d848n)).toBe('16/B374D848');
    fc.assert(fc.property(lsns, (lsn) => parseLsn(formatLsn(lsn)) === lsn));
  });

  test.each(['', '1', '1/', 'g/1', '1/123456789', ' 1/1', '1/1/1'])('%j is not an LSN', (text) => {
    expect(() => parseLsn(text)).toThrow('not a WAL position');
  });

  test('the last field of a name wraps at 4 GiB, whatever the segment size', () => {
    const names = (size: number) =>
      segmentsBetween(26, 2n ** 32n - 1n, 2n ** 32n + 1n, size).map((segment) => segmentName(segment, size));
    expect(names(16 * MIB)).toEqual(['0000001A00000000000000FF', '0000001A0000000100000000']);
    expect(names(1024 * MIB)).toEqual(['0000001A0000000000000003', '0000001A0000000100000000']);
    expect(parseSegmentName('000000010000000000000100', 16 * MIB)).toBeNull();
    expect(parseSegmentName('000000010000000000000001.partial', 16 * MIB)).toBeNull();
  });

  test('the segments of a range cover it exactly, and their names lead back to them', () => {
    fc.assert(
      fc.property(
        fc.bigInt(0n, 2n ** 63n),
        fc.integer({ min: 1, max: 5 }),
        fc.boolean(),
        segmentSizes,
        (start, count, atBoundary, size) => {
          const first = start - (start % BigInt(size));
          const stop = first + BigInt(count * size) + (atBoundary ? 0n : 1n);
          const segments = segmentsBetween(3, start, stop, size);
          expect(segments).toHaveLength(atBoundary ? count : count + 1);
          expect(segments[0].startLsn).toBe(first);
          expect(segments.map((segment) => parseSegmentName(segmentName(segment, size), size))).toEqual(segments);
        },
      ),
    );
  });
});

describe('file classes', () => {
  const names = [
    '1',
    '1.1',
    '1_fsm',
    '1_init',
    '1_vm',
    '10',
    '11_fsm',
    'PG_VERSION',
    'pg_internal.init.77',
    't3_9',
    't3_9_fsm.1',
    'tx',
  ];

  test('temporary relations are left out, and unlogged ones while the server runs', () => {
    expect(namesToBackUp('base/5', names, { isRunning: true })).toEqual(['1_init', '10', '11_fsm', 'PG_VERSION', 'tx']);
    expect(namesToBackUp('pg_tblspc/7/PG_18_1/5', names, { isRunning: false })).toEqual([...names.slice(0, 8), 'tx']);
  });

  test('names that only look special are kept elsewhere', () => {
    const lookalikes = ['1', '1_init', 't3_9', 'backup_label'];
    expect(namesToBackUp('notes', lookalikes, { isRunning: true })).toEqual(lookalikes);
    expect(namesToBackUp('', ['backup_label', 'standby.signal', 'notes'], { isRunning: true })).toEqual(['notes']);
    expect(namesToBackUp('base', ['5', 'pgsql_tmp'], { isRunning: true })).toEqual(['5']);
  });

  test.each([
    ['global/1262', 0],
    ['base/5/16384_vm', 0],
    ['pg_tblspc/7/PG_18_1/5/16384.3', 3 * 131072],
    ['base/5/16384.20240611', null],
    ['base/5/pg_filenode.map', null],
    ['pg_xact/1000', null],
    ['1234', null],
  ])('%s starts at block %s', (path, block) => {
    expect(firstBlockOf(path, 131072)).toBe(block);
  });
});

describe('postmaster.pid', () => {
  test.each([
    ['42\n/pg\n1\n5433\n/run/pg\n*\n', { pid: 42, dataDirectory: '/pg', port: 5433, host: '/run/pg' }],
    ['42\n/pg\n1\n5433\n\n0.0.0.0\n', { host: '127.0.0.1' }],
    ['42\n/pg\n1\n5433\n@pg\n*\n', { host: 'localhost' }],
    ['42\n/pg\n1\n5433\n.\n\n', { host: '/data' }],
    ['-42\n/pg\n', { pid: 42, port: null, host: null }],
    ['', { pid: null, dataDirectory: null }],
  ])('%j is understood', (text, expected) => {
    expect(parsePostmaster(text, '/data')).toMatchObject(expected);
  });
});

describe('connection settings', () => {
  test('any password survives quoting, escaping and percent-encoding', () => {
    fc.assert(
      fc.property(awkwardText, (password) => {
        const spellings = [
          `user = u password='${password.replace(/['\\]/g, '\\$&')}' `,
          `password=${password.replace(/['\\\s]/g, '\\$&')} user=u`,
          `postgresql://u:${encodeURIComponent(password)}@`,
          `postgres://?user=u&password=${encodeURIComponent(password)}`,
        ];
        for (const text of spellings) expect(parseConninfo(text, {})).toEqual({ user: 'u', password });
      }),
    );
  });

  test('the string beats the environment, and a bare word is a database', () => {
    const env = { PGHOST: '/env', PGPORT: '1', PGUSER: 'env' };
    expect(parseConninfo('shop', env)).toEqual({ host: '/env', port: '1', user: 'env', dbname: 'shop' });
    expect(parseConninfo('postgres://[::1]:2/shop', env)).toEqual({
      host: '::1',
      port: '2',
      user: 'env',
      dbname: 'shop',
    });
    expect(parseConninfo('postgres://%2Frun%2Fpg/', env).host).toBe('/run/pg');
  });

  test.each([
    "password='s3cret",
    'password=a s3cret',
    'password=a s3cret=b',
    'postgres://u:s3cret%@h',
    'postgres://u:s3cret/x@h',
    'host=a,b',
    'port=70000',
    'service=x',
  ])('%s is refused without echoing a password', (text) => {
    expect(() => parseConninfo(text, {})).toThrow(/^cannot use the connection settings(?!.*s3cret)/);
  });

  test('the first matching line of a password file wins', () => {
    fc.assert(
      fc.property(awkwardText, awkwardText, (user, password) => {
        const [name, secret] = [user, password].map((text) => text.replace(/[:\\]/g, '\\$&'));
        const text = `#*:*:*:*:comment\nlocalhost:1:*:*:port\nlocalhost:5432:*:${name}:${secret}\r\n*:*:*:*:later`;
        expect(findPassword(text, { host: '/run/pg', port: 5432, database: 'd', user })).toBe(password);
      }),
    );
  });
});
