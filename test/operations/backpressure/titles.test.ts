import fc from 'fast-check';
import { expect, test } from 'vitest';
import { parseTitle, prefixOf } from '../../../src/operations/backpressure/cgroups/titles.js';

const AWKWARD = [
  'writer',
  'archiver',
  'checkpointer',
  'background',
  'autovacuum',
  'logger',
  'a b',
  'x [local]',
  'a: b',
];
const name = fc.oneof(fc.constantFrom(...AWKWARD), fc.string({ minLength: 1 }));

test.each([
  ['archiver ', 'archiver', true],
  ['archiver failed on 000000010000000000000001', 'archiver', true],
  ['checkpointer performing shutdown checkpoint', 'checkpointer', true],
  ['background writer ', 'background writer', true],
  ['walwriter ', 'walwriter', true],
  ['logger ', 'logger', true],
  ['stats collector ', 'stats collector', true],
  ['walsummarizer ', 'walsummarizer', true],
  ['io worker 2', 'io worker', true],
  ['startup recovering 000000010000000000000003 waiting', 'startup', true],
  ['walreceiver streaming 0/3000148', 'walreceiver', true],
  ['slotsync worker ', 'slotsync worker', true],
  ['autovacuum launcher ', 'autovacuum launcher', false],
  ['autovacuum worker checkpointer', 'autovacuum worker', false],
  ['logical replication worker for subscription 16390 sync 16384 ', 'background worker', false],
  ['logical replication parallel apply worker for subscription 16390 ', 'background worker', false],
  ['pg_cron launcher ', 'background worker', false],
])('"%s" is the %s', (text, role, isImmune) => {
  expect(parseTitle(`postgres: 15/main: ${text}`, 'postgres: 15/main: ')).toEqual({ kind: 'server', role, isImmune });
});

test('a client is a client, whatever its user, database and cluster are called', () => {
  const host = fc.constantFrom(['[local]', null], ['10.0.0.7(5100)', 5100], ['::1(61)', 61], ['db.example(9)', 9]);
  const activity = fc.constantFrom('', 'idle', 'idle in transaction (aborted)', 'COMMIT waiting for 0/3000148');
  fc.assert(
    fc.property(name, name, name, host, activity, (cluster, user, database, [from, port], doing) => {
      const prefix = `postgres: ${cluster}: `;
      const title = parseTitle(`${prefix}${user} ${database} ${from} ${doing}`, prefix);
      expect(title).toEqual({ kind: 'connection', who: `${user} ${database}`, port });
    }),
    { seed: 8 },
  );
});

test("the cluster's name is learnt from its own processes, and not from a database that imitates one", () => {
  fc.assert(
    fc.property(fc.option(name), (cluster) => {
      const prefix = cluster === null ? 'postgres: ' : `postgres: ${cluster}: `;
      const titles = [
        'autovacuum worker a: checkpointer',
        'a: checkpointer b [local] ',
        'checkpointer',
        'background writer',
      ];
      expect(prefixOf(titles.map((title) => prefix + title))).toBe(prefix);
    }),
    { seed: 8 },
  );
});
