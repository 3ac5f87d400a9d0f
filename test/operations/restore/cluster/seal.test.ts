import { existsSync } from 'node:fs';
import { readdir, readFile, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { expect, test, vi } from 'vitest';
import { adopt, push, restore, status } from '../../../../src/index.js';
import { checkSeal } from '../../../../src/operations/status/check-seal.js';
import { markedAsClone } from '../../../../src/postgres/config/clone-mark.js';
import { readSeal } from '../../../../src/postgres/config/seal.js';
import { notesIn } from '../../../recovery/story.js';
import { beginStory, closeSegment, restartWith, waitingIn } from '../../../server/story.js';
import { runCli } from '../../../support/cli.js';
import { type Cluster, POSTGRES_VERSIONS, startCluster, startClusterAt } from '../../../support/cluster.js';
import { newPath, restoreVerified, valueIn, waitUntil } from '../../push/scenario.js';

const VERSION = Math.max(...POSTGRES_VERSIONS);
const PATIENCE = { timeout: 60_000, interval: 50 };
const LAUNCHERS = "SELECT count(*) FROM pg_stat_activity WHERE backend_type LIKE 'logical replication%'";

const note = (server: Cluster, text: string) => server.sql('INSERT INTO notes (note) VALUES ($1)', [text]);

async function restart(server: Cluster) {
  await server.stop();
  await server.start();
}

/** Has the server's own archiver store all that it has written. */
async function drain(server: Cluster) {
  const done = join(server.dir, `pg_wal/archive_status/${await closeSegment(server)}.done`);
  await vi.waitFor(async () => expect([existsSync(done), await waitingIn(server)]).toEqual([true, []]), PATIENCE);
}

async function walIn(repo: string) {
  return (await readdir(join(repo, 'wal'), { recursive: true })).sort();
}

test("a subscriber's copy leaves the publisher's changes to the original, however it was made, until it is adopted", async () => {
  const [publisher, original] = await Promise.all([
    startCluster({ settings: { wal_level: 'logical' } }),
    startCluster({ initdbArgs: ['--wal-segsize=1'] }),
  ]);
  await publisher.sql('CREATE TABLE fed (n int); CREATE PUBLICATION feed FOR TABLE fed');
  await original.sql('CREATE TABLE fed (n int)');
  await original.sql(
    `CREATE SUBSCRIPTION feed CONNECTION '${publisher.conninfo}' PUBLICATION feed WITH (copy_data = false)`,
  );
  await original.sql('VACUUM FULL pg_subscription');
  await original.sql('ALTER SYSTEM SET max_logical_replication_workers = 3');
  const [running, stopped] = [await newPath(), await newPath()];
  await push({ dir: original.dir, repos: [running], checkpoint: 'fast' });
  await original.stop();
  await push({ dir: original.dir, repos: [stopped] });
  await publisher.sql('INSERT INTO fed VALUES (1)');

  const dir = await newPath();
  const { stdout, stderr } = await runCli(['restore', dir, '--repo', running]);
  expect(stdout).toContain(
    `sealed copy, with no archiving and no subscriptions. If it replaces the original:\n  direct-backup adopt ${dir}\n`,
  );
  expect(stderr).toContain('SUBSCRIPTIONS ARE OFF');
  for (const other of [
    await restoreVerified(original, running),
    await restore({ dir: await newPath(), repo: running, standby: true }),
    await restore({ dir: await newPath(), repo: stopped }),
  ]) {
    expect(other).toMatchObject({ sealed: true, adoptCommand: `direct-backup adopt ${other.dir}` });
    expect(await readSeal(other.dir)).toMatchObject({ holdsArchiving: false, holdsSubscriptions: true });
  }
  const kept = await restore({ dir: await newPath(), repo: stopped, keepArchiving: true });
  expect([kept.sealed, kept.adoptCommand, await readSeal(kept.dir)]).toEqual([false, null, null]);

  const copy = await startClusterAt(dir);
  expect(await valueIn(copy, LAUNCHERS)).toBe('0');
  await original.start();
  await waitUntil(original, 'SELECT count(*) = 1 FROM fed');
  await original.stop();
  expect(await valueIn(copy, 'SELECT count(*) FROM fed')).toBe('0');

  // A restore of a clone has its mark too, and must still be seen not to archive.
  const autoFile = join(dir, 'postgresql.auto.conf');
  const restored = await readFile(autoFile, 'utf8');
  await writeFile(autoFile, restored + markedAsClone('', '1.main'));
  expect(await checkSeal(dir, true)).toMatchObject({ holdsArchiving: true });
  await writeFile(autoFile, restored);

  // Archiving alone says nothing of who is to have the subscriptions.
  await copy.sql('ALTER SYSTEM SET archive_mode = on');
  expect(await readSeal(dir)).toEqual({ holdsArchiving: false, holdsSubscriptions: true, hasOwnWal: false });
  // A clone is healthy without them, and is not told to adopt.
  const sealed = await readFile(autoFile, 'utf8');
  expect(await checkSeal(dir, true)).toMatchObject({ finding: { check: 'sealed' } });
  await writeFile(autoFile, markedAsClone(sealed, '1.main'));
  expect(await checkSeal(dir, true)).toBeNull();
  await writeFile(autoFile, sealed);
  const settings = { archive_mode: 'on', max_logical_replication_workers: '3' };
  expect(await adopt({ dir })).toMatchObject({ wasSealed: true, settings, restartNeeded: true });
  const isSealed = async () => (await status({ dir, repo: stopped })).problems.some(({ check }) => check === 'sealed');
  expect(await isSealed()).toBe(true);
  await restart(copy);
  expect(await isSealed()).toBe(false);
  await publisher.sql('INSERT INTO fed VALUES (2)');
  await waitUntil(copy, 'SELECT count(*) = 1 FROM fed WHERE n = 2');
});

test('a copy that took over is adopted with the WAL that it still has, and WAL that it has lost is a gap', async () => {
  const story = await beginStory(VERSION, { archives: true, settings: { wal_keep_size: '64MB' } });
  await story.backUp();
  await note(story.cluster, 'original');
  await drain(story.cluster);
  await story.cluster.stop('immediate');

  const { server, dir } = await story.recover();
  await note(server, 'sealed');
  const first = await closeSegment(server);
  await server.sql("ALTER SYSTEM SET work_mem = '7MB'");
  await note(server, 'sealed still');
  expect(await readSeal(dir)).toEqual({ holdsArchiving: true, holdsSubscriptions: false, hasOwnWal: true });

  const asOwner = { uid: server.owner.uid };
  const adopted = JSON.parse((await runCli(['adopt', dir, '--json'], asOwner)).stdout);
  expect(adopted).toMatchObject({ wasSealed: true, restartNeeded: true, walQueued: ['00000002.history', first] });
  expect((await runCli(['adopt', dir], asOwner)).stdout).toMatch(
    /not a sealed copy.*needs a restart.* restart\n.* push /s,
  );
  await closeSegment(server);
  await note(server, 'before the restart');
  await restart(server);
  expect(await adopt({ dir })).toMatchObject({ wasSealed: false, restartNeeded: false, warnings: [] });
  expect(await valueIn(server, "current_setting('work_mem')")).toBe('7MB');
  await note(server, 'adopted');
  await drain(server);
  await server.stop('immediate');

  const second = await story.recover();
  expect(second.notes).toEqual(['original', 'sealed', 'sealed still', 'before the restart', 'adopted']);
  await restartWith(second.server, { wal_keep_size: '0' });
  await note(second.server, 'recycled');
  await closeSegment(second.server);
  await second.server.stop();
  expect(await adopt({ dir: second.dir })).toMatchObject({ running: false, restartNeeded: false });
  await second.server.start();
  await note(second.server, 'after the gap');
  await drain(second.server);
  await expect(story.restoreTo({ dryRun: true })).rejects.toMatchObject({ code: 'WAL_GAP' });
});

test('a copy without subscriptions is the original once ALTER SYSTEM turns archive_mode on', async () => {
  const story = await beginStory(VERSION, { archives: true });
  await story.backUp();
  await story.cluster.stop('immediate');
  const { server, dir } = await story.recover();

  await restartWith(server, { archive_mode: 'on' });

  expect(await readSeal(dir)).toBeNull();
  await waitUntil(server, `(${LAUNCHERS}) = 1`);
  await note(server, 'replacement');
  await drain(server);
  expect(await story.notesAt()).toEqual(['replacement']);
});

test("a second try over a copy needs a flag once a server has run on it, and nothing leads its WAL to the original's archive", async () => {
  const story = await beginStory(VERSION, { archives: true });
  const { cluster, repo } = story;
  await story.backUp();
  await note(cluster, 'original');
  await drain(cluster);
  const archived = await walIn(repo);
  const { dir } = await story.restoreTo();
  const tryAgain = (more = {}) => story.restoreTo({ dir, delta: true, ...more });
  await tryAgain();

  // The segment with the commit is recycled when the server stops.
  const server = await startClusterAt(dir);
  await note(server, 'copy');
  await closeSegment(server);
  await server.stop();
  const { code, hint } = await tryAgain().catch((error) => error);
  expect([code, hint]).toEqual(['WAL_UNARCHIVED', expect.stringMatching(/sealed copy.*--discard-wal/)]);
  expect(hint).not.toMatch(/wal-push|adopt/);

  await expect(story.store('00000002.history', server)).rejects.toThrow('is a sealed copy');
  const overridden = await startClusterAt(dir, { settings: { archive_mode: 'on' } });
  await note(overridden, 'overridden');
  await closeSegment(overridden);
  await vi.waitFor(() => expect(overridden.log()).toContain('is a sealed copy'), PATIENCE);
  await overridden.stop('immediate');
  expect(await walIn(repo)).toEqual(archived);

  await tryAgain({ discardWal: true, standby: true });
  await server.start();
  await server.sql('SELECT pg_promote()');
  expect(await notesIn(server)).toEqual(['original']);
  await note(server, 'promoted');
  await server.stop('immediate');
  expect((await tryAgain({ timeline: 1 }).catch((error) => error)).hint).toContain('this is a sealed copy');
});
