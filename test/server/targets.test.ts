import { setTimeout as sleep } from 'node:timers/promises';
import { describe, expect, test } from 'vitest';
import { catchUp, createNumbers, expectNumbers, newPath, valueIn, waitUntil } from '../operations/push/scenario.js';
import { note } from '../recovery/story.js';
import { type Cluster, NEWEST_VERSIONS } from '../support/cluster.js';
import { beginStory, closeSegment, restartWith } from './story.js';
import { misdateCommit } from './wal-edits.js';

const HOUR_SECONDS = 3600;

async function inShop(cluster: Cluster, statement: string) {
  const session = await cluster.connect('shop');
  return (await session.query(statement).finally(() => session.end())).rows;
}

/** Runs a statement that cannot be in a transaction block, and returns its transaction id. */
async function xidOf(cluster: Cluster, statement: string): Promise<string> {
  const xid = await valueIn(cluster, 'txid_snapshot_xmax(txid_current_snapshot())');
  await cluster.sql(statement);
  return xid;
}

describe.each(NEWEST_VERSIONS)('on PostgreSQL %i', (version) => {
  test('what was dropped is whole just before that, by the time or by the transaction', async () => {
    const { cluster, backUp, ship, recover } = await beginStory(version, { templates: true });
    const location = await cluster.ownedDir();
    await cluster.sql(`CREATE TABLESPACE spare LOCATION '${location}'`);
    await cluster.sql('CREATE DATABASE shop');
    await inShop(cluster, 'CREATE TABLE orders AS SELECT 1 AS n');
    await createNumbers(cluster, 'numbers');
    await backUp();
    await inShop(cluster, 'INSERT INTO orders VALUES (2)');
    const dropping = await cluster.connect();
    await dropping.query('BEGIN; DROP TABLE numbers');
    const [{ xid: tableXid }] = (await dropping.query('SELECT txid_current() AS xid')).rows;
    await note(cluster, 'amid the table');
    await dropping.query('COMMIT');
    const { time } = await note(cluster, 'before the database');
    const databaseXid = await xidOf(cluster, 'DROP DATABASE shop');
    await note(cluster, 'before the tablespace');
    const tablespaceXid = await xidOf(cluster, 'DROP TABLESPACE spare');
    await note(cluster, 'last');
    await ship();
    const recoverBeside = async (more) => recover({ tablespaceMap: { [location]: await newPath() }, ...more });

    const table = await recoverBeside({ beforeXid: tableXid });
    expect(table.notes).toEqual(['amid the table']);
    await expectNumbers(table.server, 'numbers');

    for (const more of [{ toTime: time }, { toTime: time, noRecover: true }, { beforeXid: databaseXid }]) {
      const { server, notes } = await recoverBeside(more);
      expect(notes).toEqual(['amid the table', 'before the database']);
      expect(await inShop(server, 'TABLE orders')).toEqual([{ n: 1 }, { n: 2 }]);
    }

    const { server, notes } = await recoverBeside({ beforeXid: tablespaceXid });
    expect(notes).toEqual(['amid the table', 'before the database', 'before the tablespace']);
    await createNumbers(server, 'again', { tablespace: 'spare' });
    await expectNumbers(server, 'again');
  });

  async function withWrongClock(bySeconds: number) {
    const story = await beginStory(version);
    await story.backUp();
    const commits = {};
    for (const text of 'abcde') commits[text] = await note(story.cluster, text);
    await misdateCommit(story.cluster, await closeSegment(story.cluster), commits.c.xid, bySeconds);
    await story.shipWaiting();
    return { ...story, ...commits };
  }

  test('a commit whose clock was ahead does not end recovery early', async () => {
    const { recover, notesAt, a, d } = await withWrongClock(HOUR_SECONDS);

    const { notes, warnings } = await recover({ toTime: d.time });

    expect(notes).toEqual([...'abcd']);
    expect(warnings).toContainEqual(expect.stringContaining("the server's clock was wrong and it is kept"));
    expect(await notesAt({ toTime: d.time, noRecover: true })).toEqual([...'abcd']);
    expect(await notesAt({ toTime: a.time })).toEqual(['a']);
  });

  test('a commit whose clock was behind does not draw recovery past its target', async () => {
    const { restoreTo, notesAt, a, d } = await withWrongClock(-HOUR_SECONDS);

    expect(await notesAt({ toTime: d.time })).toEqual([...'abcd']);
    const refusal = await restoreTo({ toTime: a.time }).catch((error) => error);
    expect(refusal).toMatchObject({ code: 'TARGET_UNREACHABLE', message: expect.stringContaining('clock went back') });
    const [, toLsn] = /the first time with --to-lsn (\S+)/.exec(refusal.hint);
    expect(await notesAt({ toLsn })).toEqual(['a']);
  });

  test('after repeated rewinds, a time is on the timeline that was live then', async () => {
    const { cluster, backUp, ship, recover, notesAt } = await beginStory(version);
    await backUp();
    const live = async (server: Cluster, texts: string) => {
      const times = [];
      for (const text of texts) times.push((await note(server, text)).time);
      await ship(server);
      await server.stop('immediate');
      return times;
    };
    const rewind = async (toTime: string) => (await recover({ toTime, keepArchiving: true })).server;
    const [a, b] = await live(cluster, 'abc');
    const [d, e] = await live(await rewind(a), 'def');
    const third = await rewind(d);
    await backUp(third);
    const [g] = await live(third, 'gh');
    await live(await rewind(b), 'i');

    expect(await notesAt({ toTime: b })).toEqual([...'ab']);
    expect(await notesAt({ toTime: e })).toEqual([...'ade']);
    expect(await notesAt({ toTime: g, noRecover: true })).toEqual([...'adg']);
    expect(await notesAt()).toEqual([...'abi']);
  });

  test('a failover leaves a gap until the last WAL is stored, and then every time on either side is found', async () => {
    const { cluster, backUp, ship, shipWaiting, store, restoreTo, notesAt } = await beginStory(version);
    await backUp();
    await note(cluster, 'a');
    await ship();
    const standby = await cluster.standby();
    await ship();
    await note(cluster, 'b');
    const lost = await closeSegment(cluster);
    const c = await note(cluster, 'c');
    const d = await note(cluster, 'd');
    await catchUp(standby, cluster);
    await cluster.stop('immediate');
    await standby.sql('SELECT pg_promote()');
    // It recycles the segment, which the new primary would otherwise archive along with its history.
    await standby.sql('CHECKPOINT');
    expect(await shipWaiting(standby)).toEqual([]);

    await expect(restoreTo()).rejects.toMatchObject({ code: 'WAL_GAP', message: expect.stringContaining(lost) });
    await store(lost);
    // The new timeline has no segment yet, so the last two are only in the .partial file.
    expect(await notesAt()).toEqual([...'abcd']);
    expect(await notesAt({ noRecover: true })).toEqual([...'abcd']);

    const e = await note(standby, 'e');
    await note(standby, 'f');
    await ship(standby);
    expect(await notesAt({ toTime: c.time })).toEqual([...'abc']);
    expect(await notesAt({ toTime: d.time })).toEqual([...'abcd']);
    expect(await notesAt({ toTime: e.time })).toEqual([...'abcde']);
  });

  test('the backup of a standby that fell behind does not pass for a time that it never reached', async () => {
    const { cluster, backUp, restoreTo, notesAt } = await beginStory(version);
    const standby = await cluster.standby();
    await note(cluster, 'a');
    await catchUp(standby, cluster);
    await restartWith(standby, { primary_conninfo: '' });
    await waitUntil(standby, 'SELECT count(*) = 1 FROM notes');
    // Past the second in which pg_control gives a checkpoint's time.
    await sleep(1000);
    const { time } = await note(cluster, 'b');
    await backUp(standby);

    await expect(restoreTo({ toTime: time })).rejects.toMatchObject({ code: 'TARGET_UNREACHABLE' });
    expect(await notesAt()).toEqual(['a']);
  });
});
