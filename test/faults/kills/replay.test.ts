import { existsSync } from 'node:fs';
import { join } from 'node:path';
import { beforeAll, expect, test } from 'vitest';
import { restore } from '../../../src/index.js';
import { valueIn } from '../../operations/push/scenario.js';
import { archived } from '../../recovery/story.js';
import { runCli } from '../../support/cli.js';
import { startClusterAt } from '../../support/cluster.js';
import { removeScratch } from '../../support/servers/scratch.js';
import { sized } from '../../support/soak.js';
import { runAgain, testKills } from './rounds.js';
import { filesOf, flagsOf, idsIn, type Place, Site } from './site.js';
import { trapLibrary } from './trap.js';

/** Each stretch of a restore, by the call after which it begins. It goes on to the end. */
const STRETCHES = {
  'from the start': undefined,
  'from replay on': 'rename global/pg_control',
  'after replay': 'unlink postmaster.opts',
};

/** A start that fails can clear away what a kill has left, such as postmaster.pid, so not every kill is followed by one. */
const KILLS = sized({
  slice: [
    { stretch: 'from the start', withServer: true, triesStart: true },
    { stretch: 'from replay on', withServer: false, triesStart: false },
    { stretch: 'from replay on', withServer: true, triesStart: true },
    { stretch: 'after replay', withServer: false, triesStart: true },
  ],
  soak: Object.keys(STRETCHES).flatMap((stretch) =>
    [false, true].flatMap((withServer) => [false, true].map((triesStart) => ({ stretch, withServer, triesStart }))),
  ),
});

/** What PostgreSQL says of too few files, of the restore's lock, and of a server that was killed or has not quite gone. */
const REFUSALS =
  /pg_control|PG_VERSION|postgresql\.conf|ENOENT|this restore has not finished|lock file "postmaster.pid" (already exists|is empty)|shared memory block .* is still in use/;

let site: Site;
let cloneHistory: Awaited<ReturnType<Site['makeHistory']>>;
/** A tablespace that only the WAL after the backups has. */
let added: string;
let finalRows: string;

beforeAll(async () => {
  site = await Site.open();
  added = await site.cluster.ownedDir();
  cloneHistory = await site.makeHistory(async () => {
    await site.cluster.sql(`CREATE TABLESPACE added LOCATION '${added}'`);
    await site.cluster.sql('ALTER TABLE notes SET TABLESPACE added');
    for (let segments = 0; segments < 3; segments++) {
      await site.change();
      await site.cluster.sql('CHECKPOINT');
      await archived(site.cluster);
    }
  });
  finalRows = await site.rows();
});

const title = 'a restore killed at any point cannot be started as a wrong database, and --delta finishes it';

const sizes = { kills: 180, sliceKind: 0, sliceKills: KILLS.length };

testKills('restore', title, sizes, async ({ killer, kind, goesOn, streak, count }) => {
  const place = await cloneHistory(kind);
  const [older] = await idsIn(place);
  const original = filesOf(site.cluster.dir);
  const kills = killer.dice.deal(KILLS);
  let next = kills.next().value;
  while (goesOn()) {
    const { parent, args, ...target } = await newRestore(place);
    const { dir } = target;
    const resuming = { args: [...args, '--delta'] };
    const isDelta = killer.dice.oneIn(3);
    if (isDelta) await restore({ ...place, ...target, backup: older, toBackupEnd: true, readers: 1 });
    const before = isDelta ? filesOf(dir) : null;

    let isWhole = false;
    for (const earlier of streak()) {
      const { stretch, withServer, triesStart } = next;
      const way = earlier > 0 ? 'resumed' : isDelta ? 'delta' : 'fresh';
      const from = STRETCHES[stretch];
      isWhole = !(await killer.kill(from ? stretch : way, way === 'fresh' ? { args } : resuming, { from, withServer }));
      if (isWhole) break;
      next = kills.next().value;
      if (existsSync(join(dir, 'postmaster.pid'))) count('kills during replay');
      // A delta restore may not have begun to change anything.
      const isUntouched = isDelta && !from && JSON.stringify(filesOf(dir)) === JSON.stringify(before);
      if (!triesStart || isUntouched) continue;
      isWhole = await startsAsPromised(dir);
      if (isWhole) break;
      count('half restores that PostgreSQL refused');
    }
    if (!isWhole) {
      await runAgain(resuming);
      expect(existsSync(join(dir, 'direct-backup.unfinished'))).toBe(false);
    }
    expect(await startsAsPromised(dir)).toBe(true);
    await removeScratch(parent);
  }
  expect(filesOf(site.cluster.dir), 'the files of the original').toEqual(original);
});

test.for(['rename data/postgresql.auto.conf', 'unlink data/direct-backup.unfinished'])(
  '--delta finishes a restore that was killed just after its %s',
  async (call) => {
    const { args, dir } = await newRestore(await cloneHistory({ store: 'directory', encrypted: false }));
    const env = { LD_PRELOAD: await trapLibrary(), TRAP_AFTER: call };
    expect(await runCli(args, { env, detached: true })).toMatchObject({ signal: 'SIGKILL' });

    await runAgain({ args: [...args, '--delta'] });
    expect(await startsAsPromised(dir)).toBe(true);
  },
);

async function newRestore(place: Place) {
  const target = await site.newTarget();
  const moves = Object.entries({ ...target.tablespaceMap, [added]: join(target.parent, 'added') });
  const map = moves.flatMap((move) => ['--tablespace-map', move.join('=')]);
  return { ...target, args: ['restore', target.dir, ...flagsOf(place), ...map] };
}

/** False if PostgreSQL refuses to start. If it starts, it must be at the target, with nothing left to replay. */
async function startsAsPromised(dir: string): Promise<boolean> {
  const server = await startClusterAt(dir, { version: site.cluster.version }).catch((error: Error) => {
    expect(error.message, error.message).toMatch(REFUSALS);
  });
  if (!server) return false;
  expect(server.log()).toContain('database system was shut down at');
  expect(await valueIn(server, 'pg_is_in_recovery()')).toBe(false);
  expect(await site.rows(server)).toBe(finalRows);
  await server.stop();
  return true;
}
