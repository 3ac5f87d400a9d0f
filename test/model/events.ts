import { setTimeout as sleep } from 'node:timers/promises';
import { expect } from 'vitest';
import { list, prune, push, restore } from '../../src/index.js';
import { catchUp, newPath, valueIn } from '../operations/push/scenario.js';
import { archived } from '../recovery/story.js';
import { startClusterAt } from '../support/cluster.js';
import { BIG } from './changes.js';
import { insertSql, recovered } from './contents.js';
import { expectLiveRows, hasChecksums, newTablespaces, prove } from './proof.js';
import { accept, backUp, MODES, pushAround } from './pushes.js';
import { type Backup, discard, drawPace, type World } from './world.js';

/** With a transaction open whose pages may have reached the disk. */
export async function crash(world: World): Promise<void> {
  const session = await world.server.connect();
  await session.query(`BEGIN; ${insertSql(BIG.name, 1_000_000, 1_000_500)}`);
  if (world.dice.oneIn(2)) await world.server.sql('CHECKPOINT');
  await world.server.stop('immediate');
  await restartAfterCrash(world);
}

/** Leaves uploads for the next push to resume from, unless the push gets to its end first. */
export async function interruptPush(world: World, by: 'crash' | 'abort'): Promise<void> {
  const { dice, server } = world;
  const delayMs = dice.between(0, 300);
  const outcome = await pushAround(world, dice.pick(MODES), server, async (interrupt) => {
    await sleep(delayMs);
    if (by === 'crash') await server.stop('immediate');
    else interrupt();
  });
  if (by === 'crash') await restartAfterCrash(world);
  if (!(outcome instanceof Error)) return accept(world, outcome);
  world.count('pushes cut short', outcome.message);
  expect(outcome).toMatchObject({ code: by === 'crash' ? 'POSTGRES_CONNECTION' : 'ABORTED' });
}

/** Backs the stopped cluster up, and may first switch its checksums, which rewrites pages without any WAL. */
export async function stopForAWhile(world: World): Promise<void> {
  const { dice, server } = world;
  const switchChecksums = (await hasChecksums(server)) ? '--disable' : '--enable';
  await server.stop();
  world.calmServer = null;
  if (dice.oneIn(2)) {
    world.count('switches of checksums', switchChecksums);
    await server.run('pg_checksums', [switchChecksums, '--no-sync', server.dir]);
  }
  const changes = dice.pick(MODES);
  const result = dice.oneIn(3)
    ? null
    : await push({ dir: server.dir, repos: [world.repo], changes, pace: drawPace(world) });
  await server.start();
  if (result) await accept(world, result);
}

/** A standby is made, is backed up, and takes over. */
export async function failOver(world: World): Promise<void> {
  const { dice, server: primary } = world;
  const standby = await primary.standby();
  for (let left = dice.between(1, 2); left > 0; left--) {
    await world.change('update big');
    await primary.sql('CHECKPOINT');
    await catchUp(standby, primary);
    await backUp(world, dice.pick(['auto', 'metadata', 'wal']), { isBusy: dice.oneIn(2), server: standby });
  }
  await world.change('update big');
  await archived(primary);
  // Otherwise the new timeline begins at the edge of a segment.
  if (dice.oneIn(2)) await primary.sql("SELECT pg_create_restore_point('unarchived'), txid_current()");
  await catchUp(standby, primary);
  await discard(primary);
  await standby.sql('SELECT pg_promote()');
  world.server = standby;
  await carryOn(world, 'promotions');
}

/** Goes back to an earlier moment, in a new directory or over the old one. Later backups are left on a dead branch. */
export async function goBack(world: World): Promise<void> {
  const { dice, repo, history, server: old } = world;
  const targetsOf = ({ moments }: Backup) => {
    const end = moments.at(-1);
    return history.includes(end) ? history.slice(history.indexOf(end) + 1) : [];
  };
  const bases = () => world.backups.filter((backup) => targetsOf(backup).length > 0);
  if (bases().length === 0) await backUp(world, 'auto');
  await world.change('update big');
  const base = dice.pick(bases());
  const target = dice.pick(targetsOf(base));
  await archived(old);
  const delta = dice.oneIn(2);
  await (delta ? old.stop() : discard(old));
  const place = delta
    ? { dir: old.dir, delta, discardWal: true }
    : { dir: await newPath(), tablespaceMap: await newTablespaces(base) };
  world.journal.push(`restore of ${base.result.id} to ${target.name} in ${place.dir} begins`);

  const { name: toName, timeline } = target;
  await restore({
    repo,
    backup: base.result.id,
    toName,
    timeline,
    keepArchiving: true,
    pace: drawPace(world),
    ...place,
  });

  world.server = await startClusterAt(place.dir);
  expect(await valueIn(world.server, 'pg_is_in_recovery()')).toBe(false);
  world.history = history.slice(0, history.indexOf(target) + 1);
  await carryOn(world, 'point-in-time restores');
}

export async function pruneSome(world: World): Promise<void> {
  const { dice, repo } = world;
  const keepLast = dice.between(1, 4);
  world.count('prunes', `--keep-last ${keepLast}`);
  await prune({ repo, keepLast });

  const left = (await list({ repo })).backups.map(({ id }) => id);
  expect(left).toEqual(world.backups.slice(-keepLast).map(({ result }) => result.id));
  for (const { result } of world.backups.slice(0, -keepLast)) world.count('backups pruned', result.id);
  world.backups = world.backups.slice(-keepLast);
  await prove(world, dice.pick(world.backups));
}

async function restartAfterCrash(world: World): Promise<void> {
  await world.server.start();
  await carryOn(world, 'crashes');
}

async function carryOn(world: World, what: string): Promise<void> {
  world.calmServer = null;
  await world.mark(recovered(world.contents));
  world.count(what, await valueIn(world.server, 'pg_walfile_name(pg_current_wal_lsn())'));
  await expectLiveRows(world);
}
