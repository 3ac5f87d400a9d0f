import { spawn } from 'node:child_process';
import { existsSync } from 'node:fs';
import { chown, mkdir, readFile, rename, rm, rmdir } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import { describe, expect, test } from 'vitest';
import { list } from '../../src/index.js';
import { parseLsn } from '../../src/postgres/wal/lsn.js';
import { createNumbers, expectNumbers, newPath, valueIn, waitUntil } from '../operations/push/scenario.js';
import { padUntil, SEGMENT_BYTES } from '../postgres/wal/samples.js';
import { note, notesIn } from '../recovery/story.js';
import { type Cluster, OLDEST_VERSIONS, startClusterAt } from '../support/cluster.js';
import { successOf } from '../support/servers/processes.js';
import { describeTree } from '../support/trees.js';
import { beginStory } from './story.js';
import { readArchived } from './wal-edits.js';

async function makeOwned({ owner }: Cluster, path: string): Promise<string> {
  await mkdir(path, { recursive: true, mode: 0o755 });
  await chown(path, owner.uid, owner.gid);
  return path;
}

/** The same path, on the host of another server. */
async function vacate(cluster: Cluster, location: string): Promise<void> {
  await rename(location, `${location}.original`);
  await makeOwned(cluster, location);
}

const locationOf = (server: Cluster, name: string) =>
  valueIn(server, `SELECT pg_tablespace_location(oid) FROM pg_tablespace WHERE spcname = '${name}'`);

describe.each(OLDEST_VERSIONS)('on PostgreSQL %i', (version) => {
  test.each([
    ['within a segment', false],
    ['that straddles two segments', true],
  ])('no restored server follows a later CREATE TABLESPACE %s into the original', async (_, straddles) => {
    const { cluster, backUp, ship, restoreTo, failToStart } = await beginStory(version, {
      settings: { allow_in_place_tablespaces: 'on' },
    });
    const location = await makeOwned(cluster, join(await cluster.ownedDir(), ...Array(3).fill('x'.repeat(220))));
    await backUp();
    await note(cluster, 'a');
    await ship();
    const [writable, standby] = [await restoreTo({ noRecover: true }), await restoreTo({ standby: true })];
    // The first changes to a catalog's pages log all of them, which would push the record past its place.
    await cluster.sql("CREATE TABLESPACE earlier LOCATION ''");
    if (straddles) await padUntil(cluster, 640, SEGMENT_BYTES);
    const first = await valueIn(cluster, 'pg_walfile_name(pg_current_wal_insert_lsn())');
    await cluster.sql(`CREATE TABLESPACE spare LOCATION '${location}'`);
    await createNumbers(cluster, 'numbers', { tablespace: 'spare' });
    await ship();
    const wal = await readFile(join(cluster.dir, 'pg_wal', first));
    expect(wal.subarray(-640).includes(location.slice(0, 30)) && !wal.includes(location)).toBe(straddles);
    await cluster.sql('UPDATE numbers SET n = 0');
    await cluster.stop();
    const original = describeTree(location);

    const server = await startClusterAt(writable.dir);
    await waitUntil(server, 'NOT pg_is_in_recovery()');
    const log = await failToStart(standby.dir);

    expect(await notesIn(server)).toEqual(['a']);
    expect(await locationOf(server, 'spare')).toBeNull();
    expect(log).toContain(`at ${location}, which the restore was not given`);
    expect(describeTree(location)).toEqual(original);

    await vacate(cluster, location);
    await successOf(spawn('sh', ['-c', /run `(ln -s .*?)`/.exec(log)[1]], cluster.owner));
    const resumed = await startClusterAt(standby.dir);
    await waitUntil(resumed, "to_regclass('numbers') IS NOT NULL");
    await expectNumbers(resumed, 'numbers');
  });

  test('tablespaceMap moves those that replay creates, and the WAL that is archived afterwards is unchanged', async () => {
    const { cluster, repo, backUp, ship, restoreTo, recover, objectOf } = await beginStory(version);
    const [kept, reused] = [await cluster.ownedDir(), await cluster.ownedDir()];
    await backUp();
    await cluster.sql(`CREATE TABLESPACE gone LOCATION '${reused}'`);
    await createNumbers(cluster, 'brief', { tablespace: 'gone' });
    await ship();
    await cluster.sql('DROP TABLE brief');
    await cluster.sql('DROP TABLESPACE gone');
    for (const [name, location] of Object.entries({ kept, reused })) {
      await cluster.sql(`CREATE TABLESPACE ${name} LOCATION '${location}'`);
      await cluster.sql(`CREATE TABLE in_${name} TABLESPACE ${name} AS SELECT '${name}' AS name`);
    }
    const { time } = await note(cluster, 'a');
    await note(cluster, 'regretted');
    const name = await ship();
    await cluster.stop();
    const originals = [kept, reused].map(describeTree);
    const recoverElsewhere = async (more = {}) => {
      const tablespaceMap = { [kept]: await newPath(), [reused]: await newPath() };
      const result = await recover({ tablespaceMap, ...more });
      const { server, tablespaces } = result;
      expect(tablespaces.map(({ location }) => location)).toEqual(Object.values(tablespaceMap));
      expect([await locationOf(server, 'kept'), await locationOf(server, 'reused')]).toEqual(
        Object.values(tablespaceMap),
      );
      expect(await server.sql('TABLE in_kept UNION ALL TABLE in_reused')).toEqual([
        { name: 'kept' },
        { name: 'reused' },
      ]);
      return result;
    };

    await expect(restoreTo()).rejects.toMatchObject({ code: 'TARGET_NOT_EMPTY' });
    const tablespaceMap = { [kept]: await newPath(), [reused]: await newPath() };
    await expect(restoreTo({ tablespaceMap, noRecover: true })).rejects.toMatchObject({
      code: 'USAGE',
      hint: expect.stringContaining('let restore do the recovery'),
    });
    const { server, recovery } = await recoverElsewhere({ toTime: time, keepArchiving: true });
    await note(server, 'b');
    await ship(server);

    const shared = async (segment: string) =>
      (await readArchived(repo, await objectOf(segment))).content.subarray(
        0,
        Number(parseLsn(recovery.endLsn)) % SEGMENT_BYTES,
      );
    const branched = `00000002${name.slice(8)}`;
    expect((await shared(branched)).includes(kept)).toBe(true);
    expect((await shared(branched)).equals(await shared(name))).toBe(true);
    expect((await list({ repo })).gaps).toEqual([]);
    expect((await recoverElsewhere()).notes).toEqual(['a', 'b']);
    expect([kept, reused].map(describeTree)).toEqual(originals);
  });

  test("a tablespace made since a stopped standby's last restartpoint is not replayed into the live one", async () => {
    const { cluster, backUp, restoreTo, recover, drill } = await beginStory(version, { templates: true });
    const standby = await cluster.standby();
    await standby.stop();
    const location = await cluster.ownedDir();
    await cluster.sql(`CREATE TABLESPACE spare LOCATION '${location}'`);
    await createNumbers(cluster, 'numbers', { tablespace: 'spare' });
    await cluster.stop('immediate');
    await vacate(cluster, location);
    await successOf(spawn('sh', ['-c', 'cp "$0"/pg_wal/0* "$1"/pg_wal/', cluster.dir, standby.dir], cluster.owner));
    await standby.start();
    await waitUntil(standby, "to_regclass('numbers') IS NOT NULL");
    await standby.stop();
    await backUp(standby);
    await standby.start();
    await standby.sql('SELECT pg_promote()');
    await standby.sql('UPDATE numbers SET n = 0');
    await standby.stop();
    const live = describeTree(location);

    expect(await drill()).toMatchObject({ ok: true, problem: null });
    await expect(restoreTo()).rejects.toMatchObject({ code: 'TARGET_NOT_EMPTY' });
    const tablespaceMap = { [location]: await newPath() };
    await expect(restoreTo({ tablespaceMap, noRecover: true })).rejects.toMatchObject({ code: 'USAGE' });
    await expectNumbers((await recover({ tablespaceMap })).server, 'numbers');
    expect(describeTree(location)).toEqual(live);
  });

  test.each([
    ['inside the data directory, or in place', ['pg_tblspc', 'pg_tblspc/fast', '.', null]],
    ['above the data directory', ['..']],
  ])('tablespaces %s are drilled, and restored beside it, over it and on a new host', async (_, places) => {
    const { cluster, backUp, ship, recover, drill } = await beginStory(version, {
      templates: true,
      settings: { allow_in_place_tablespaces: 'on' },
    });
    const dir = join(await cluster.ownedDir(), 'data');
    await cluster.stop();
    await rename(cluster.dir, dir);
    const source = await startClusterAt(dir);
    for (const [index, place] of places.entries()) {
      const location = place === null ? '' : await makeOwned(source, join(dir, place));
      await source.sql(`CREATE TABLESPACE odd${index} LOCATION '${location}'`);
      await source.sql(`CREATE TABLE odd${index} TABLESPACE odd${index} AS SELECT 1 AS n`);
    }
    await backUp(source);
    for (const index of places.keys()) await source.sql(`INSERT INTO odd${index} VALUES (2)`);
    await ship(source);
    await source.stop();
    const expectRows = async (more) => {
      const { server } = await recover(more);
      for (const index of places.keys()) expect(await server.sql(`TABLE odd${index}`)).toEqual([{ n: 1 }, { n: 2 }]);
      await server.stop();
    };
    const original = describeTree(dirname(dir));

    expect(await drill()).toMatchObject({ ok: true, problem: null });
    await expectRows(places.includes('..') ? { tablespaceMap: { [dirname(dir)]: await newPath() } } : {});
    expect(describeTree(dirname(dir))).toEqual(original);
    await expectRows({ dir, delta: true, discardWal: true });
    await rm(dirname(dir), { recursive: true });
    await makeOwned(source, dirname(dir));
    await expectRows({ dir });
  });

  test('a tablespace that replay creates and drops leaves no directory behind', async () => {
    const { cluster, backUp, ship, restoreTo } = await beginStory(version);
    await backUp();
    const location = await cluster.ownedDir();
    await cluster.sql(`CREATE TABLESPACE brief LOCATION '${location}'`);
    await cluster.sql('DROP TABLESPACE brief');
    await ship();
    await rmdir(location);

    expect(await restoreTo()).toMatchObject({ recovered: true, tablespaces: [] });
    expect(existsSync(location)).toBe(false);
  });
});
