import { spawn } from 'node:child_process';
import { chownSync, renameSync, rmSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { expect, test } from 'vitest';
import { list, prune, push, restore, status, verify } from '../../../src/index.js';
import { type Cluster, DEFAULT_VERSION, POSTGRES_VERSIONS, startClusterAt } from '../../support/cluster.js';
import { initDataDirectory } from '../../support/servers/data-directory.js';
import { successOf } from '../../support/servers/processes.js';
import { postgresProgram } from '../../support/servers/tools.js';
import { createNumbers, expectNumbers, newPath, restoreAndStart, valueIn } from './scenario.js';
import {
  archiveSegment,
  newRepository,
  ownedDir,
  startArchiving,
  walPush,
} from './source/wal/archive-push-scenario.js';

const [OLDEST, NEWEST] = [Math.min(...POSTGRES_VERSIONS), DEFAULT_VERSION];

/** pg_upgrade goes back to timeline 1, so after this the old cluster's WAL names sort after the new one's. */
async function moveToSecondTimeline(cluster: Cluster) {
  await cluster.stop();
  writeFileSync(join(cluster.dir, 'standby.signal'), '');
  chownSync(join(cluster.dir, 'standby.signal'), cluster.owner.uid, cluster.owner.gid);
  await cluster.start();
  await cluster.sql('SELECT pg_promote()');
}

/** The new cluster takes the old one's path, and its tables keep their inodes and times. */
async function upgradeInPlace(old: Cluster) {
  const [dir, cwd] = [await ownedDir(), await ownedDir()];
  await initDataDirectory(dir, { version: NEWEST, initdbArgs: ['--wal-segsize=1'] });
  await old.stop();
  const program = postgresProgram(NEWEST, 'pg_upgrade');
  const oldPrograms = dirname(postgresProgram(old.version, 'postgres'));
  const args = ['--link', '-U', old.user, '-b', oldPrograms, '-d', old.dir, '-D', dir, '-O', '-c fsync=off'];
  if (NEWEST >= 15) args.push('--no-sync');
  await successOf(spawn(program, args, { uid: old.owner.uid, gid: old.owner.gid, cwd }));
  rmSync(old.dir, { recursive: true });
  renameSync(dir, old.dir);
}

test('after pg_upgrade no incremental builds on the old cluster, and prune keeps the backups and WAL of each', async () => {
  const places = [{ repo: await newRepository() }, { repo: await newRepository(), source: 'main' }];
  const command = `${walPush(places[0].repo)} && ${walPush(places[1].repo, '--source main')}`;
  const backUp = async ({ dir }: Cluster) => {
    const results = [];
    for (const { repo, source } of places) results.push(await push({ dir, repos: [repo], source }));
    return results;
  };
  const old = await startArchiving(command, { version: OLDEST, templates: true });
  await createNumbers(old, 'numbers');
  await moveToSecondTimeline(old);
  const [oldFirst, oldLast] = [await backUp(old), await backUp(old)];

  await upgradeInPlace(old);
  const upgraded = await startClusterAt(old.dir, { settings: { archive_mode: 'on', archive_command: command } });
  const [newFirst, newLast] = [await backUp(upgraded), await backUp(upgraded)];
  await createNumbers(upgraded, 'later');
  await archiveSegment(upgraded);

  for (const [i, { repo, source }] of places.entries()) {
    const idsOf = (...rounds) => rounds.map((results) => results[i].id).sort();
    expect(oldLast[i]).toMatchObject({ parent: oldFirst[i].id, postgres: { version: OLDEST, timeline: 2 } });
    expect(newFirst[i]).toMatchObject({ kind: 'full', parent: null, postgres: { version: NEWEST, timeline: 1 } });
    expect(newLast[i]).toMatchObject({ parent: newFirst[i].id, wal: 'archive' });

    const { removed } = await prune({ repo, source, keepLast: 1 });

    expect(removed.map(({ id }) => id).sort()).toEqual(idsOf(oldFirst, newFirst));
    expect((await list({ repo })).backups.map(({ id }) => id).sort()).toEqual(idsOf(oldLast, newLast));
    const planned = restore({ dir: await newPath(), repo, source, dryRun: true });
    if (source) expect((await planned).id).toBe(newLast[i].id);
    else await expect(planned).rejects.toMatchObject({ code: 'SOURCE_AMBIGUOUS' });
    const judged = (await status({ repo, source, dir: upgraded.dir })).repos[0].sources;
    expect(judged).toMatchObject([{ source: newLast[i].source, ok: true }]);
    expect(await verify({ repo })).toMatchObject({ ok: true, problems: [] });
  }
  const before = await restoreAndStart(old, places[0].repo, { source: oldLast[0].source });
  await expectNumbers(before, 'numbers');
  expect(await valueIn(before, "to_regclass('later')")).toBeNull();
  const after = await restoreAndStart(upgraded, places[1].repo, { source: 'main' });
  for (const table of ['numbers', 'later']) await expectNumbers(after, table);
});
