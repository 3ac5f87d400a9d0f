import { isDeepStrictEqual } from 'node:util';
import { expect } from 'vitest';
import { restore } from '../../src/index.js';
import { newPath, restoreAndStart, valueIn } from '../operations/push/scenario.js';
import { type Cluster, startClusterAt } from '../support/cluster.js';
import { digestsIn, expectedDigests, recovered, sqlIn } from './contents.js';
import { type Backup, discard, drawPace, type World } from './world.js';

const RELATIONS = "SELECT oid::regclass AS relation FROM pg_class WHERE relkind IN ('r', 't')";
const VISIBILITY_FAULTS = `
  SELECT relation, t_ctid::text AS place FROM (${RELATIONS}) r, pg_check_visible(relation)
  UNION ALL SELECT relation, t_ctid::text FROM (${RELATIONS}) r, pg_check_frozen(relation)
  UNION ALL SELECT relation, blkno::text FROM (${RELATIONS}) r, pg_visibility(relation)
    WHERE all_visible AND NOT pd_all_visible`;

/** Restores a backup by itself, and checks its rows, indexes, visibility maps and page checksums. */
export async function prove(world: World, backup: Backup): Promise<void> {
  const { id } = backup.result;
  world.count('restores', id);
  const options = { backup: id, toBackupEnd: true, pace: drawPace(world), tablespaceMap: await newTablespaces(backup) };
  const server = await restoreAndStart(world.server, world.repo, options);
  await examine(world, backup, server);
}

/** The same when the restore replays the WAL itself, which leaves nothing for pg_verifybackup to check. */
export async function proveRecovered(world: World, backup: Backup): Promise<void> {
  const { id } = backup.result;
  world.count('restores', id);
  const options = { backup: id, toBackupEnd: true, pace: drawPace(world), tablespaceMap: await newTablespaces(backup) };
  const { dir, recovered } = await restore({ dir: await newPath(), repo: world.repo, ...options });
  expect(recovered).toBe(true);
  await examine(world, backup, await startClusterAt(dir));
}

export async function examine(world: World, backup: Backup, server: Cluster): Promise<void> {
  await checkRows(backup, server);
  if (await hasChecksums(server)) {
    await server.stop();
    await server.run('pg_checksums', ['--check', server.dir]);
    world.count('runs of pg_checksums');
  }
  await discard(server);
}

export async function checkRows(backup: Backup, server: Cluster): Promise<void> {
  const { id, postgres } = backup.result;
  // Before the rows are read, since reading prunes pages.
  for (const { datname } of await server.sql(
    'SELECT datname FROM pg_database WHERE datallowconn AND datconnlimit <> -2',
  )) {
    expect(await sqlIn(server, datname, VISIBILITY_FAULTS), `visibility maps of ${datname}`).toEqual([]);
    // The pg_amcheck program came with PostgreSQL 14.
    if (server.version >= 14) await server.run('pg_amcheck', ['--heapallindexed', datname]);
    else await sqlIn(server, datname, "SELECT bt_index_check(oid, true) FROM pg_class WHERE relkind = 'i'");
  }
  const found = await digestsIn(server);
  const allowed = backup.moments.map(({ contents }) =>
    expectedDigests(postgres.role === 'stopped' ? contents : recovered(contents)),
  );
  expect(found, `the rows of ${id}`).toEqual(allowed.find((each) => isDeepStrictEqual(each, found)) ?? allowed[0]);
}

export async function expectLiveRows({ server, contents }: World): Promise<void> {
  expect(await digestsIn(server), "the live server's rows").toEqual(expectedDigests(contents));
}

export async function hasChecksums(server: Cluster): Promise<boolean> {
  return (await valueIn(server, "current_setting('data_checksums')")) === 'on';
}

export async function newTablespaces({ result }: Backup): Promise<Record<string, string>> {
  const moves = result.postgres.tablespaces.map(async ({ oid }) => [oid, await newPath()]);
  return Object.fromEntries(await Promise.all(moves));
}
