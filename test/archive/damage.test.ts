import { spawn } from 'node:child_process';
import { readFile, rm, truncate, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { describe, expect, test } from 'vitest';
import { list, status, verify } from '../../src/index.js';
import { createNumbers, newPath } from '../operations/push/scenario.js';
import { PAGE_BYTES } from '../postgres/wal/samples.js';
import { archived, note } from '../recovery/story.js';
import { beginStory, closeSegment, markDone } from '../server/story.js';
import { editCommit, editSegment, forgetSeam } from '../server/wal-edits.js';
import { type Cluster, NEWEST_VERSIONS, startClusterAt } from '../support/cluster.js';
import { successOf } from '../support/servers/processes.js';
import { expectGap, faultsIn } from './gaps.js';

const loseAPage = (cluster: Cluster, name: string) =>
  editSegment(cluster, name, (content) => content.fill(0, 10 * PAGE_BYTES, 11 * PAGE_BYTES));
const flipABit = (cluster: Cluster, name: string, xid: string) =>
  editCommit(cluster, name, xid, (bytes) => bytes.writeUInt8(bytes.at(-1) ^ 1, bytes.length - 1));

describe.each(NEWEST_VERSIONS)('in the archive of PostgreSQL %i', (version) => {
  /** The segment has `b`, many pages of other records, and `c`. */
  async function withSpoiledSegment(spoil: typeof flipABit) {
    const story = await beginStory(version);
    const { cluster } = story;
    await story.backUp();
    await note(cluster, 'a');
    const before = await story.ship();
    await note(cluster, 'b');
    await createNumbers(cluster, 'filler');
    const { xid } = await note(cluster, 'c');
    const name = await closeSegment(cluster);
    await spoil(cluster, name, xid);
    const warnings = await story.shipWaiting();
    const { time } = await note(cluster, 'd');
    await note(cluster, 'e');
    return { story, name, warnings, later: time, names: [before, name, await story.ship()] };
  }

  test.each([
    ['lost a page', loseAPage],
    ['had a bit flipped', flipABit],
  ])('a segment that %s in pg_wal is stored with a warning, and is a gap', async (_, spoil) => {
    const { story, name, warnings, later } = await withSpoiledSegment(spoil);

    expect(warnings).toEqual([expect.stringContaining(`${name} is TORN in pg_wal`)]);
    await expectGap(story, name, 'torn');
    await expect(story.restoreTo({ toTime: later })).rejects.toMatchObject({ code: 'TARGET_UNREACHABLE' });
    expect(await story.notesAt({ allowGap: true })).toEqual(['a', 'b']);
  });

  test('a torn segment that was stored without its seam fails the restore, and the directory does not start', async () => {
    const { story, name, names } = await withSpoiledSegment(loseAPage);
    for (const one of names) await forgetSeam(story.repo, await story.objectOf(one));

    expect(await faultsIn(story.repo, false)).toEqual([name]);
    const dir = await newPath();
    await expect(story.restoreTo({ dir })).rejects.toMatchObject({ code: 'RECOVERY_FAILED' });
    expect(await story.failToStart(dir)).toContain('this restore has not finished');
    const left = await story.restoreTo({ noRecover: true });
    expect(await story.failToStart(left.dir)).toContain('recovery ended before configured recovery target was reached');
  });

  test('an empty object is a gap', async () => {
    const story = await beginStory(version);
    await story.backUp();
    await note(story.cluster, 'a');
    await story.ship();
    await note(story.cluster, 'b');
    const name = await story.ship();
    await truncate(await story.objectOf(name));
    await note(story.cluster, 'c');
    await closeSegment(story.cluster);

    expect(await story.shipWaiting()).toEqual([expect.stringMatching(new RegExp(`${name}.*take a new backup now`))]);
    await expectGap(story, name, 'damaged');
    expect(await story.notesAt({ allowGap: true })).toEqual(['a']);
  });

  test('an empty object that a backup needs ruins it, even to a quick verify', async () => {
    const { cluster, repo, backUp, restoreTo, objectOf } = await beginStory(version, { archives: true });
    await archived(cluster);
    const { id, postgres } = await backUp();
    const [{ name }] = await cluster.sql('SELECT pg_walfile_name($1) AS name', [postgres.stopLsn]);
    await truncate(await objectOf(name));

    expect(await verify({ repo, quick: true })).toMatchObject({ ok: false, backups: [{ id, ok: false }] });
    expect((await list({ repo })).warnings).toEqual([expect.stringContaining(`the backup ${id} cannot be used`)]);
    expect((await status({ repo })).problems).toMatchObject([{ check: 'wal-gap' }]);
    await expect(restoreTo()).rejects.toMatchObject({ code: 'OBJECT_DAMAGED' });
  });

  test('a missing history file is a gap until it is stored', async () => {
    const story = await beginStory(version);
    const history = '00000002.history';
    await story.backUp();
    await note(story.cluster, 'a');
    await story.ship();
    const { server } = await story.recover({ keepArchiving: true });
    const path = join(server.dir, 'pg_wal', history);
    const content = await readFile(path);
    await rm(path);
    await markDone(server, history);
    await note(server, 'b');
    await closeSegment(server);

    expect(await story.shipWaiting(server)).toEqual([expect.stringContaining(`${history} is missing`)]);
    await expectGap(story, history, 'missing');
    expect(await story.notesAt({ allowGap: true })).toEqual(['a']);
    await writeFile(path, content);
    await story.store(history, server);
    expect(await story.notesAt()).toEqual(['a', 'b']);
  });

  test('a second history under one timeline number is a gap, which a new backup gets past', async () => {
    const story = await beginStory(version, { templates: true, settings: { wal_keep_size: '1GB' } });
    const { cluster, backUp, ship, shipWaiting, store, restoreTo, notesAt } = story;
    await note(cluster, 'a');
    await backUp();
    await cluster.stop();
    await shipWaiting();
    const snapshot = await newPath();
    await successOf(spawn('cp', ['-a', cluster.dir, snapshot]));
    await cluster.start();
    for (const text of 'xy') {
      await note(cluster, text);
      await ship();
    }
    await cluster.stop('immediate');
    const server = await startClusterAt(snapshot);
    for (const text of 'bc') {
      await note(server, text);
      const name = await closeSegment(server);
      await expect(store(name, server)).rejects.toMatchObject({ code: 'WAL_CONFLICT' });
      // As someone would who wants the archiver to go on.
      await markDone(server, name);
    }
    const { time } = await note(server, 'd');
    const name = await closeSegment(server);

    expect(await shipWaiting(server)).toEqual([expect.stringContaining(`${name} does not follow on from`)]);
    await note(server, 'e');
    await ship(server);
    await expectGap(story, name, 'diverged');
    await expect(restoreTo({ toTime: time })).rejects.toMatchObject({ code: 'TARGET_UNREACHABLE' });
    expect(await story.drill()).toMatchObject({ ok: false, problem: expect.stringContaining(name) });
    await backUp(server);
    expect(await notesAt()).toEqual([...'abcde']);
  });
});
