import { execFileSync } from 'node:child_process';
import { existsSync, readFileSync, rmSync, symlinkSync } from 'node:fs';
import { Socket } from 'node:net';
import { join } from 'node:path';
import { afterEach, beforeAll, expect, test, vi } from 'vitest';
import { push } from '../../../../src/index.js';
import { Session } from '../../../../src/postgres/client/session.js';
import { readControlFile } from '../../../../src/postgres/control-file.js';
import { formatLsn } from '../../../../src/postgres/wal/lsn.js';
import { type Cluster, startCluster } from '../../../support/cluster.js';
import { newPath, valueIn } from '../scenario.js';
import { collect, copySource, open } from './copy-source.js';
import { archiveSegment, newRepository, startArchiving, walPush } from './wal/archive-push-scenario.js';

let cluster: Cluster;
beforeAll(async () => {
  cluster = await startCluster({ initdbArgs: ['--wal-segsize=1'] });
});
afterEach(() => vi.restoreAllMocks());

/** Opens the cluster as a source, and also gives the connection that it made. */
async function openWithSession(options = {}) {
  const opening = vi.spyOn(Session, 'open');
  const { source } = await open(cluster.dir, options);
  return { source, session: await opening.mock.results.at(-1).value };
}

test("the connection is kept alive, and has neither its role's timeouts nor its search path", async () => {
  const timeouts = await cluster.sql(
    "SELECT name FROM pg_settings WHERE name ~ '^(statement|lock|transaction|idle_.*session)_timeout' ORDER BY 1",
  );
  await cluster.sql('CREATE ROLE hasty SUPERUSER LOGIN; ALTER ROLE hasty SET search_path = public, pg_catalog');
  for (const { name } of timeouts) await cluster.sql(`ALTER ROLE hasty SET ${name} = '1h'`);
  const keepAlive = vi.spyOn(Socket.prototype, 'setKeepAlive');

  const { session } = await openWithSession({ dbname: 'user=hasty' });

  expect(keepAlive).toHaveBeenCalledWith(true, expect.any(Number));
  expect(timeouts.length).toBeGreaterThanOrEqual(3);
  for (const { name } of timeouts) expect(await session.query(`SHOW ${name}`)).toEqual([{ [name]: '0' }]);
  expect(await session.query('SHOW search_path')).toEqual([{ search_path: 'pg_catalog' }]);
});

test('files are listed only once the backup has started, whatever was surveyed before', async () => {
  const { source } = await open(cluster.dir);
  await source.scan();
  expect(() => source.entries()).toThrow('before the backup started');
  await cluster.sql('CREATE TABLE recent AS SELECT 1 n');
  const path = await valueIn(cluster, "pg_relation_filepath('recent')");

  await source.begin();

  expect(await collect(source.entries())).toContainEqual(expect.objectContaining({ path, size: 8192 }));
});

test('pg_control is read after the tree and before the stop, whose label is stored as it came and only there', async () => {
  const checkpoint = async () => {
    await cluster.sql('CHECKPOINT');
    return valueIn(cluster, 'SELECT checkpoint_lsn FROM pg_control_checkpoint()');
  };
  const { query } = Session.prototype;
  const seen = { afterTree: '', label: '' };
  vi.spyOn(Session.prototype, 'query').mockImplementation(async function (...args) {
    const rows = await query.apply(this, args);
    if (rows[0]?.label) {
      seen.label = rows[0].label;
      await checkpoint();
    }
    return rows;
  });

  const { copy } = await copySource(cluster.dir, { meanwhile: async () => (seen.afterTree = await checkpoint()) });

  expect(formatLsn((await readControlFile(copy)).checkpointLsn)).toBe(seen.afterTree);
  expect(readFileSync(join(copy, 'backup_label'), 'hex')).toBe(seen.label);
  expect(existsSync(join(copy, 'tablespace_map'))).toBe(false);
  expect(existsSync(join(cluster.dir, 'backup_label'))).toBe(false);
});

test('a slot that an SQL error has released fails the backup, even after its WAL was read', async () => {
  const { source, session } = await openWithSession();
  await source.begin();
  await collect(source.closingEntries());

  await expect(session.query('SELECT 1 / 0')).rejects.toMatchObject({ code: 'POSTGRES_FAILED' });

  await expect(source.finish()).rejects.toMatchObject({ code: 'WAL_MISSING' });
});

test('a data directory that is a link is backed up as the cluster behind it', async () => {
  const link = await newPath();
  symlinkSync(cluster.dir, link);
  const { info, entries, start } = await copySource(link);
  expect([info.role, entries.get('').type]).toEqual(['primary', 'directory']);
  expect(await valueIn(await start(), 'pg_is_in_recovery()')).toBe(false);
});

test('a pg_control that goes missing during the backup fails it', async () => {
  const stopped = await startCluster({ initdbArgs: ['--wal-segsize=1'] });
  await stopped.stop();
  const meanwhile = async () => rmSync(join(stopped.dir, 'global/pg_control'));
  await expect(copySource(stopped.dir, { meanwhile })).rejects.toThrow('pg_control');
});

test("a copy of a primary that needs no slot is the wrong directory, since it lacks the backup's checkpoint", async () => {
  const repo = await newRepository();
  const primary = await startArchiving(walPush(repo));
  await archiveSegment(primary);
  const copy = await newPath();
  execFileSync('cp', ['-a', primary.dir, copy]);

  await expect(push({ dir: copy, repos: [repo] })).rejects.toMatchObject({
    code: 'WRONG_SERVER',
    message: expect.stringContaining('checkpoint did not appear'),
  });
});
