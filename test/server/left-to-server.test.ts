import { readdir, readFile, rename } from 'node:fs/promises';
import { join } from 'node:path';
import { describe, expect, test } from 'vitest';
import { prune } from '../../src/index.js';
import { RECOVERY_PLAN_FILE } from '../../src/postgres/file-classes.js';
import { catchUp, valueIn, waitUntil } from '../operations/push/scenario.js';
import { note, notesIn } from '../recovery/story.js';
import { type Cluster, DEFAULT_VERSION, OLDEST_VERSIONS, startClusterAt } from '../support/cluster.js';
import { beginStory } from './story.js';

/** A standby keeps its restore_command, for pg_rewind. */
async function expectNoRecoverySettings(server: Cluster, wasStandby: boolean) {
  const settings = await readFile(join(server.dir, 'postgresql.auto.conf'), 'utf8');
  expect(settings.match(/^(recovery_|restore_command)/gm)).toEqual(wasStandby ? ['restore_command'] : null);
  expect(
    (await readdir(server.dir)).filter((name) => name === RECOVERY_PLAN_FILE || /signal|\.new/.test(name)),
  ).toEqual([]);
}

describe.each(OLDEST_VERSIONS)('on PostgreSQL %i', (version) => {
  test('WAL that goes missing after a restore stops a server that has yet to replay it', async () => {
    const { cluster, repo, backUp, ship, restoreTo, failToStart, objectOf } = await beginStory(version);
    await backUp();
    const names = [];
    for (const text of 'abcd') {
      await note(cluster, text);
      names.push(await ship());
    }
    const finished = await restoreTo();
    const [patient, late] = [await restoreTo({ noRecover: true }), await restoreTo({ noRecover: true })];
    expect(late).toMatchObject({ recovered: false, recovery: { leftToServer: '--no-recover was given' } });
    const loss = (name: string) => `${name} was in the archive when this restore was planned, and is not now`;

    const object = await objectOf(names[1]);
    const aside = join(await cluster.ownedDir(), 'aside');
    await rename(object, aside);
    expect(await failToStart(patient.dir)).toContain(loss(names[1]));
    await rename(aside, object);
    const server = await startClusterAt(patient.dir);
    await waitUntil(server, 'NOT pg_is_in_recovery()');
    expect(await notesIn(server)).toEqual([...'abcd']);

    await backUp();
    await prune({ repo, keepLast: 1 });
    const log = await failToStart(late.dir);
    expect(log).toMatch(new RegExp(loss('[0-9A-F]{24}')));
    expect(log).not.toContain('selected new timeline');
    expect(await notesIn(await startClusterAt(finished.dir))).toEqual([...'abcd']);
  });

  test('no recovery setting is left for a clone to promote itself with', async () => {
    const { cluster, backUp, ship, recover } = await beginStory(version);
    await backUp();
    const { time } = await note(cluster, 'a');
    await note(cluster, 'regretted');
    await ship();

    for (const method of [{}, { noRecover: true }, { standby: true }]) {
      const { server, recovery } = await recover({ toTime: time, ...method });
      if (recovery.standby) {
        await waitUntil(server, 'pg_is_wal_replay_paused()');
        // It writes the file anew, without comments.
        await server.sql("ALTER SYSTEM SET work_mem = '5MB'");
        await server.sql('SELECT pg_promote()');
        await waitUntil(server, `pg_stat_file('${RECOVERY_PLAN_FILE}', true) IS NOT DISTINCT FROM NULL`);
        expect(await readFile(join(server.dir, 'postgresql.auto.conf'), 'utf8')).toContain("work_mem = '5MB'");
      }
      await expectNoRecoverySettings(server, recovery.standby);

      const clone = await server.standby();
      await note(server, 'b');
      await catchUp(clone, server);
      expect(await notesIn(clone)).toEqual(['a', 'b']);
      expect(await valueIn(clone, 'pg_is_in_recovery() AND NOT pg_is_wal_replay_paused()')).toBe(true);
      await server.remove();
    }
  });
});

test('a standby follows an archive that begins only after it was restored', async () => {
  const story = await beginStory(DEFAULT_VERSION, { settings: { wal_keep_size: '64MB' } });
  await story.backUp();
  const { server } = await story.recover({ standby: true });
  await note(story.cluster, 'later');
  await story.ship();
  await waitUntil(server, 'EXISTS (TABLE notes)');
  expect(await notesIn(server)).toEqual(['later']);
});
