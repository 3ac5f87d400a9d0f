import { rm } from 'node:fs/promises';
import { join } from 'node:path';
import { describe, expect, test } from 'vitest';
import { pin, prune } from '../../src/index.js';
import { createNumbers, expectNumbers, valueIn } from '../operations/push/scenario.js';
import { padUntil, SEGMENT_BYTES } from '../postgres/wal/samples.js';
import { archived, note } from '../recovery/story.js';
import { beginStory, closeSegment, waitingIn } from '../server/story.js';
import { forgetSeam, readArchived } from '../server/wal-edits.js';
import { DEFAULT_VERSION, OLDEST_VERSIONS } from '../support/cluster.js';
import { expectNoGap, faultsIn } from './gaps.js';

const CURRENT_SEGMENT = 'pg_walfile_name(pg_current_wal_insert_lsn())';

describe.each(OLDEST_VERSIONS)('in the archive of PostgreSQL %i', (version) => {
  test('a switch record that straddles two segments is no gap, nor is a last segment that is unfinished', async () => {
    const story = await beginStory(version);
    const { cluster, repo, backUp, shipWaiting, store, notesAt, objectOf } = story;
    await backUp();
    await note(cluster, 'a');
    await padUntil(cluster, 8, SEGMENT_BYTES);
    const straddled = await closeSegment(cluster);
    await note(cluster, 'b');
    await closeSegment(cluster);
    expect(await shipWaiting()).toEqual([]);
    expect((await readArchived(repo, await objectOf(straddled))).info.summary.seam.continuesBytes).toBe(16);
    await note(cluster, 'c');
    const unfinished = await valueIn(cluster, CURRENT_SEGMENT);
    await cluster.stop('immediate');

    expect((await store(unfinished)).warnings).toEqual([]);

    await expectNoGap(story);
    for (const noRecover of [false, true]) expect(await notesAt({ noRecover })).toEqual([...'abc']);
  });

  test('a crash in the middle of a record that straddles two segments is no gap', async () => {
    const story = await beginStory(version);
    const { cluster, repo, backUp, shipWaiting, notesAt, objectOf } = story;
    await backUp();
    await note(cluster, 'a');
    await padUntil(cluster, 1000, SEGMENT_BYTES);
    await cluster.sql("SELECT pg_logical_emit_message(true, 'p', repeat('x', 5000))");
    const lost = await valueIn(cluster, CURRENT_SEGMENT);
    await cluster.stop('immediate');
    await rm(join(cluster.dir, 'pg_wal', lost));
    expect(await shipWaiting()).toEqual([]);
    expect(await notesAt()).toEqual(['a']);
    await cluster.start();
    await note(cluster, 'b');
    await closeSegment(cluster);

    expect(await shipWaiting()).toEqual([]);

    expect((await readArchived(repo, await objectOf(lost))).info.summary.seam.abandons).toBe(true);
    await expectNoGap(story);
    for (const noRecover of [false, true]) expect(await notesAt({ noRecover })).toEqual(['a', 'b']);
  });

  test('segments that were stored without their seams restore, with newer ones after them', async () => {
    const story = await beginStory(version);
    const { cluster, repo, backUp, shipWaiting, recover, notesAt, objectOf } = story;
    await backUp();
    await note(cluster, 'a');
    for (const table of ['one', 'two']) await createNumbers(cluster, table);
    const { time } = await note(cluster, 'b');
    await note(cluster, 'c');
    await closeSegment(cluster);
    const names = (await waitingIn(cluster)).filter((name) => !name.endsWith('.backup'));
    await shipWaiting();
    for (const name of names) await forgetSeam(repo, await objectOf(name));
    await note(cluster, 'd');
    await closeSegment(cluster);

    expect(await shipWaiting()).toEqual([]);

    await expectNoGap(story);
    const { server, notes } = await recover();
    expect(notes).toEqual([...'abcd']);
    await expectNumbers(server, 'two');
    for (const noRecover of [false, true]) expect(await notesAt({ toTime: time, noRecover })).toEqual(['a', 'b']);
  });
});

describe.each([...new Set([OLDEST_VERSIONS[0], DEFAULT_VERSION])])('after pg_resetwal %i', (version) => {
  test.each([
    [1, 4],
    [4, 1],
  ])('each backup goes by its own size of segments, after a change from %i to %i MiB', async (fromMib, toMib) => {
    const story = await beginStory(version, {
      archives: true,
      settings: { min_wal_size: '80MB' },
      initdbArgs: [`--wal-segsize=${fromMib}`],
    });
    const { cluster, repo, backUp, notesAt } = story;
    await note(cluster, 'a');
    await archived(cluster);
    const old = await backUp();
    await pin({ repo, backup: old.id });
    const { time } = await note(cluster, 'b');
    await note(cluster, 'c');
    await archived(cluster);
    await cluster.stop();
    await cluster.run('pg_resetwal', [`--wal-segsize=${toMib}`, '-l', '000000010000000100000000', cluster.dir]);
    await cluster.start();
    await note(cluster, 'd');
    await archived(cluster);
    await backUp();
    await note(cluster, 'e');
    await archived(cluster);

    expect(await notesAt()).toEqual([...'abcde']);
    expect(await notesAt({ toTime: time })).toEqual(['a', 'b']);
    expect(await faultsIn(repo, false)).toEqual([]);
    await prune({ repo, keepLast: 1 });
    expect(await notesAt({ backup: old.id, toBackupEnd: true })).toEqual(['a']);
    expect(await faultsIn(repo, false)).toEqual([]);
  });
});
