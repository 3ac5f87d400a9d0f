import { existsSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, test } from 'vitest';
import { valueIn, waitUntil } from '../operations/push/scenario.js';
import { note, notesIn } from '../recovery/story.js';
import { NEWEST_VERSIONS, startClusterAt } from '../support/cluster.js';
import { beginStory, restartWith } from './story.js';
import { forgetSeam } from './wal-edits.js';

describe.each(NEWEST_VERSIONS)('the server with which a restore of PostgreSQL %i replays', (version) => {
  test('loads the libraries that this host has, runs none of their workers, and keeps the times of commits', async () => {
    const libraries = 'pg_stat_statements,pg_prewarm';
    const { cluster, backUp, ship, restoreTo } = await beginStory(version, {
      settings: {
        shared_preload_libraries: libraries,
        'pg_prewarm.autoprewarm_interval': 0,
        track_commit_timestamp: 'on',
      },
    });
    await cluster.sql('ALTER SYSTEM SET shared_preload_libraries = pg_stat_statements, elsewhere, pg_prewarm');
    await note(cluster, 'a');
    await backUp();
    await note(cluster, 'b');
    await ship();
    const times = 'SELECT array_agg(pg_xact_commit_timestamp(xmin)::text ORDER BY id) FROM notes';

    const { dir, recovered, warnings } = await restoreTo();

    expect(recovered).toBe(true);
    expect(warnings.filter((warning) => warning.includes('shared_preload_libraries'))).toEqual([
      expect.stringMatching(/^recovery does without elsewhere, but a server .* will not start until/),
    ]);
    // At a shutdown the postmaster writes the first for its library, and a background worker the second.
    const written = () =>
      ['pg_stat/pg_stat_statements.stat', 'autoprewarm.blocks'].map((path) => existsSync(join(dir, path)));
    expect(written()).toEqual([true, false]);
    const server = await startClusterAt(dir, { settings: { shared_preload_libraries: libraries } });
    expect(await notesIn(server)).toEqual(['a', 'b']);
    expect(await valueIn(server, times)).toEqual(await valueIn(cluster, times));
    await server.stop();
    expect(written()).toEqual([true, true]);
  });

  test('gets past limits that were raised after the backup, and so does any other', async () => {
    const { cluster, repo, backUp, ship, recover, drill, objectOf } = await beginStory(version, {
      templates: true,
    });
    await backUp();
    await restartWith(cluster, { max_connections: 200, max_prepared_transactions: 3, max_locks_per_transaction: 100 });
    await note(cluster, 'a');
    for (const text of 'bcd')
      await cluster.sql(`BEGIN; INSERT INTO notes (note) VALUES ('${text}'); PREPARE TRANSACTION '${text}'`);
    await cluster.sql("COMMIT PREPARED 'b'");
    const name = await ship();
    const expectAllThere = async (more = {}) => {
      const { server, notes } = await recover(more);
      expect(notes).toEqual(['a', 'b']);
      for (const text of 'cd') await server.sql(`COMMIT PREPARED '${text}'`);
      expect(await notesIn(server)).toEqual([...'abcd']);
      await server.stop('immediate');
    };

    await expectAllThere();
    await expectAllThere({ noRecover: true });
    expect(await drill()).toMatchObject({ ok: true, problem: null });
    const { server, recovery } = await recover({ standby: true });
    await waitUntil(server, `pg_last_wal_replay_lsn() >= '${recovery.endLsn}'`);
    expect(await notesIn(server)).toEqual(['a', 'b']);

    await forgetSeam(repo, await objectOf(name));
    await expectAllThere();
    await expectAllThere({ noRecover: true });
  });
});
