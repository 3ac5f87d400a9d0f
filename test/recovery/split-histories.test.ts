import { execFileSync } from 'node:child_process';
import { readFileSync, writeFileSync } from 'node:fs';
import { hostname } from 'node:os';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { adopt, forget, list, pin, prune, restore } from '../../src/index.js';
import { decodeManifest, encodeManifest } from '../../src/repository/format/manifest.js';
import { catchUp, newPath } from '../operations/push/scenario.js';
import { archivedFiles, ownedDir } from '../operations/push/source/wal/archive-push-scenario.js';
import { type Cluster, startClusterAt } from '../support/cluster.js';
import { archived, archivingCluster, note } from './story.js';

const idsIn = async (repo: string) => (await list({ repo })).backups.map(({ id }) => id);

/** A copy of the repository, for a step that must not affect the story. */
async function aside(repo: string) {
  const copy = await newPath();
  execFileSync('cp', ['-a', repo, copy]);
  return copy;
}

/** As its manifests would be without what tells copies apart. */
async function withoutOrigins(repo: string) {
  const copy = await aside(repo);
  for (const { source, id } of (await list({ repo })).backups) {
    const name = `backups/${source}/${id}`;
    const { summary, contents } = decodeManifest(name, null, readFileSync(join(copy, name)));
    const postgres = { ...summary.postgres, origin: undefined };
    writeFileSync(join(copy, name), encodeManifest({ summary: { ...summary, postgres }, contents }, null));
  }
  return copy;
}

async function cloneOf(cluster: Cluster) {
  await cluster.stop();
  const dir = await ownedDir();
  execFileSync('cp', ['-a', `${cluster.dir}/.`, dir]);
  return startClusterAt(dir, { settings: { archive_mode: 'off' } });
}

test('with no archive, a pushed test copy never takes the place of production, and a rewind asks nothing', async () => {
  const { cluster: production, repo, backUp, recover, dryRun } = await archivingCluster({ archives: false });
  const first = await backUp();
  const { server: copy } = await recover();
  const idle = await backUp(copy);
  expect((await dryRun()).id).toBe(first.id);

  await note(copy, 'test');
  const early = await backUp(copy);
  const quiet = await aside(repo);
  expect((await prune({ repo: quiet, keepLast: 1 })).removed).toMatchObject([{ id: idle.id }]);

  await expect(dryRun()).rejects.toMatchObject({
    code: 'TIMELINE_AMBIGUOUS',
    hint: expect.stringContaining(`adopt ${copy.dir}`),
  });

  // On the same host, the copy's push sees the commit before production's does.
  await note(production, 'production');
  const observer = await backUp(copy);
  await expect(dryRun()).rejects.toMatchObject({ code: 'TIMELINE_AMBIGUOUS' });
  const second = await backUp();
  const stray = await backUp(copy);
  const refusal = {
    code: 'TIMELINE_AMBIGUOUS',
    message: expect.stringMatching(`timeline 1, of ${production.dir} on ${hostname()}.*timeline 2, of ${copy.dir} on`),
    hint: expect.stringMatching(/--timeline 1 or --timeline 2.*forget --source \d+ --timeline 2/),
  };
  for (const more of [{}, { backup: 'latest' }, { toBackupEnd: true }, { repo: await withoutOrigins(repo) }])
    await expect(dryRun(more)).rejects.toMatchObject(refusal);
  await expect(pin({ repo, backup: 'latest' })).rejects.toMatchObject(refusal);
  expect((await dryRun({ timeline: 2 })).id).toBe(stray.id);

  const { removed, warnings } = await prune({ repo, keepDaily: 1 });
  expect(removed.map(({ id }) => id)).toEqual([first.id, idle.id, early.id, observer.id]);
  expect(warnings).toEqual([expect.stringContaining('2 histories')]);

  await forget({ repo, timeline: 2 });
  expect(await idsIn(repo)).toEqual([second.id]);
  const replacement = await recover();
  expect(replacement).toMatchObject({ notes: ['production'], recovery: { newTimeline: 3 } });

  await note(replacement.server, 'anew');
  await production.stop();
  const alone = await backUp(replacement.server);
  expect((await dryRun()).id).toBe(alone.id);

  // The old server is still pushed, but nobody writes to it.
  await production.start();
  await adopt({ dir: replacement.server.dir });
  const fresh = await backUp(replacement.server);
  await backUp();
  await prune({ repo, keepLast: 1 });
  expect((await dryRun()).id).toBe(fresh.id);
});

test('a promoted standby asks nothing until it has a commit, and either side can then be given up', async () => {
  const { cluster: production, repo, backUp, recover, dryRun } = await archivingCluster();
  const copy = await production.standby();
  await backUp();
  const shared = await note(production, 'shared');
  await catchUp(copy, production);
  await copy.sql('SELECT pg_promote()');
  await archived(copy);
  await note(production, 'production');
  await archived(production);
  expect((await dryRun()).recovery.timeline).toBe(1);

  const later = await note(copy, 'test');
  await archived(copy);
  await note(production, 'more');
  await backUp();
  await production.stop();
  await note(copy, 'last');
  await archived(copy);
  await copy.stop();
  for (const more of [{}, { toTime: later.time }])
    await expect(dryRun(more)).rejects.toMatchObject({ code: 'TIMELINE_AMBIGUOUS' });
  expect((await dryRun({ toTime: shared.time })).recovery.timeline).toBe(1);
  await prune({ repo, keepLast: 1 });

  const other = await aside(repo);
  await forget({ repo: other, timeline: 1 });
  expect((await recover({ repo: other })).notes).toEqual(['shared', 'test', 'last']);
  await expect(forget({ repo: other, timeline: 1 })).resolves.toMatchObject({ removed: [], walFiles: 0 });

  const foretold = await forget({ repo, timeline: 2, dryRun: true });
  expect(foretold.walFiles).toBeGreaterThan(0);
  expect((await forget({ repo, timeline: 2 })).walFiles).toBe(foretold.walFiles);
  await prune({ repo, keepLast: 1 });
  expect([...archivedFiles(repo).keys()].filter((name) => name.startsWith('00000002'))).toEqual([]);
  expect(await recover()).toMatchObject({ notes: ['shared', 'production', 'more'], recovery: { newTimeline: 3 } });

  // A standby that only streams knows nothing of the forgotten timeline, and takes its number.
  await production.start();
  const successor = await production.standby();
  await note(production, 'again');
  await archived(production);
  await catchUp(successor, production);
  await production.stop();
  await successor.sql('SELECT pg_promote()');
  await note(successor, 'real');
  await archived(successor);
  expect((await recover()).notes).toEqual(['shared', 'production', 'more', 'again', 'real']);
  await backUp(successor);
  await expect(forget({ repo, timeline: 2 })).rejects.toMatchObject({ code: 'BACKUP_NEEDED' });
});

test('a cluster that is moved is one history, and a copy under the same timeline number is another', async () => {
  const { cluster: old, repo, backUp, dryRun } = await archivingCluster({ archives: false });
  await backUp();
  await note(old, 'before the move');
  const moved = await cloneOf(old);
  await note(moved, 'after the move');
  const latest = await backUp(moved);
  await backUp(old);
  expect((await dryRun()).id).toBe(latest.id);
  await backUp(moved);

  const clone = await cloneOf(moved);
  await moved.start();
  await note(moved, 'production');
  await note(clone, 'test');
  await backUp(clone);
  await expect(dryRun()).rejects.toMatchObject({ code: 'BACKUP_AMBIGUOUS' });
  const production = await backUp(moved);
  const stray = await backUp(clone);
  await expect(dryRun()).rejects.toMatchObject({
    code: 'BACKUP_AMBIGUOUS',
    hint: expect.stringContaining(`--backup ${production.id} or --backup ${stray.id}`),
  });
  await prune({ repo, keepLast: 1 });
  expect(await idsIn(repo)).toEqual([production.id, stray.id]);
  await forget({ repo, backup: stray.id });
  expect((await restore({ dir: await newPath(), repo, dryRun: true })).id).toBe(production.id);
});

test("a clone that is ahead of its original's archive is not taken for the original", async () => {
  const { cluster: production, backUp, dryRun } = await archivingCluster();
  await backUp();
  const clone = await cloneOf(production);
  await production.start();
  await note(production, 'production');
  await archived(production);
  for (const text of ['a', 'b', 'c']) {
    await note(clone, text);
    await clone.sql('SELECT pg_switch_wal()');
  }
  await backUp(clone);
  await expect(dryRun()).rejects.toMatchObject({ code: 'BACKUP_AMBIGUOUS' });
});
