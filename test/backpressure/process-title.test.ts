import fc from 'fast-check';
import { expect, test } from 'vitest';
import { parseTitle, titlePrefix } from '../../src/backpressure/process-title.js';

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
  ['archiver ', 'archiver', 'drains'],
  ['archiver failed on 000000010000000000000001', 'archiver', 'drains'],
  ['checkpointer performing shutdown checkpoint', 'checkpointer', 'drains'],
  ['background writer ', 'background writer', 'drains'],
  ['walwriter ', 'WAL writer', 'drains'],
  ['logger ', 'logger', 'drains'],
  ['stats collector ', 'stats collector', 'serves'],
  ['walsummarizer ', 'WAL summarizer', 'serves'],
  ['io worker 2', 'io worker', 'serves'],
  ['startup recovering 000000010000000000000003 waiting', 'startup', 'replicates'],
  ['walreceiver streaming 0/3000148', 'WAL receiver', 'replicates'],
  ['slotsync worker ', 'slotsync worker', 'replicates'],
  ['autovacuum launcher ', 'autovacuum launcher', 'writes'],
  ['autovacuum worker checkpointer', 'autovacuum worker', 'writes'],
  ['logical replication worker for subscription 16390 sync 16384 ', 'logical replication worker', 'writes'],
  ['logical replication parallel apply worker for subscription 16390 ', 'logical replication worker', 'writes'],
  ['pg_cron launcher ', 'background worker', 'writes'],
])('"%s" is the %s', (text, role, duty) => {
  expect(parseTitle(`postgres: 15/main: ${text}`, 'postgres: 15/main: ')).toEqual({ kind: 'server', role, duty });
});

test('a client is a client, whatever its user, database and cluster are called', () => {
  const host = fc.constantFrom(['[local]', null], ['10.0.0.7(5100)', 5100], ['::1(61)', 61], ['db.example(9)', 9]);
  const activity = fc.constantFrom('', 'idle', 'idle in transaction (aborted)', 'COMMIT waiting for 0/3000148');
  fc.assert(
    fc.property(name, name, name, host, activity, (cluster, user, database, [from, port], doing) => {
      const prefix = `postgres: ${cluster}: `;
      const title = parseTitle(`${prefix}${user} ${database} ${from} ${doing}`, prefix);
      expect(title).toEqual({ kind: 'connection', names: `${user} ${database}`, port });
    }),
    { seed: 8 },
  );
});

test("the cluster's name is learnt from its own processes, and not from a database that imitates one", () => {
  fc.assert(
    fc.property(fc.option(name), (cluster) => {
      const prefix = cluster === null ? 'postgres: ' : `postgres: ${cluster}: `;
      const titles = ['autovacuum worker a: checkpointer', 'a: checkpointer b [local] ', 'checkpointer '];
      expect(titlePrefix(titles.map((title) => prefix + title))).toBe(prefix);
    }),
    { seed: 8 },
  );
});
