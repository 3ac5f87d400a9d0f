import { describe, expect, test } from 'vitest';
import { note } from '../recovery/story.js';
import { SAMPLED_VERSIONS } from '../support/cluster.js';
import { beginStory } from './story.js';

describe.each(SAMPLED_VERSIONS)('PostgreSQL %i', (version) => {
  test("a subtransaction's id stands for its transaction, and an unknown one is offered no moment before it", async () => {
    const { cluster, backUp, ship, notesAt, restoreTo } = await beginStory(version);
    await backUp();
    await note(cluster, 'good');
    await cluster.sql("BEGIN; SAVEPOINT s; INSERT INTO notes (note) VALUES ('mistake'); RELEASE s; COMMIT");
    const [{ xid }] = await cluster.sql("SELECT xmin::text AS xid FROM notes WHERE note = 'mistake'");
    await ship();
    await note(cluster, 'later');
    await ship();

    expect(await notesAt({ beforeXid: xid })).toEqual(['good']);
    expect(await notesAt({ toXid: xid })).toEqual(['good', 'mistake']);
    await expect(restoreTo({ beforeXid: Number(xid) + 100 })).rejects.toMatchObject({
      code: 'TARGET_UNREACHABLE',
      hint: expect.stringMatching(/^what can be recovered ends at/),
    });
  });
});
