import { expect, test } from 'vitest';
import { verify } from '../../src/index.js';
import { DEFAULT_VERSION } from '../support/cluster.js';
import { Dice } from '../support/dice.js';
import { SEEDS, sized, tally } from '../support/soak.js';
import { CHANGES, type ChangeName } from './changes.js';
import { crash, failOver, goBack, interruptPush, pruneSome, stopForAWhile } from './events.js';
import { expectLiveRows, proveRecovered } from './proof.js';
import { backUp, MODES, methodsOf } from './pushes.js';
import { proveFilled, proveServed } from './served.js';
import { World } from './world.js';

const COMMON_CHANGES: ChangeName[] = ['update big', 'update big', 'update big', 'update', 'insert', 'vacuum', 'vacuum'];
const DECK: ((world: World) => Promise<void>)[] = [
  ...[...Object.keys(CHANGES), ...COMMON_CHANGES].map((name) => (world) => world.change(name)),
  ...MODES.map((mode) => (world) => backUp(world, mode, { isBusy: !world.dice.oneIn(3) })),
  (world) => backUp(world, 'wal', { isBusy: true }),
  (world) => interruptPush(world, world.dice.pick(['crash', 'abort'])),
  crash,
  stopForAWhile,
  failOver,
  goBack,
  pruneSome,
];

const STEPS = Number(process.env.DIRECT_BACKUP_TEST_STEPS || sized({ slice: DECK.length, soak: 200 }));
const VERSION = DEFAULT_VERSION;
const STEP_TIMEOUT_MS = 10_000;
const FILLED_EVERY = sized({ slice: 20, soak: 5 });
const JOURNAL_LINES = 80;

if (!Number.isInteger(STEPS) || STEPS < 1) throw new Error('DIRECT_BACKUP_TEST_STEPS must be a whole number above 0');

test.for(SEEDS)(
  `every backup restores to the right rows through ${STEPS} random steps on PostgreSQL ${VERSION}, seed %s`,
  { timeout: (STEPS + DECK.length) * STEP_TIMEOUT_MS },
  async (seed) => {
    const world = await World.create(new Dice(String(seed)), VERSION);
    try {
      await live(world);
    } catch (error) {
      const story = world.journal.slice(-JOURNAL_LINES).join('\n');
      console.error(`Seed ${seed} failed after:\n${story}\n\nThe server's log:\n${world.server.log().slice(-2000)}`);
      throw error;
    }
    console.info(`Seed ${seed}, PostgreSQL ${VERSION}, ${STEPS} steps:`, world.counts);
    tally('model', { steps: STEPS, restores: world.counts.restores });
  },
);

async function live(world: World): Promise<void> {
  await backUp(world, 'auto');
  const cards = world.dice.deal(DECK);
  for (let step = 0; step < STEPS; step++) await cards.next().value(world);

  // A push that falls back is as correct as any, so each method has to be seen at work.
  for (const method of methodsOf(VERSION)) {
    const sign = method === 'content' ? 'pushes by content' : `pushes by ${method} that read under half`;
    for (let tries = 0; tries < 3 && !world.counts[sign]; tries++) {
      await world.change('update');
      await backUp(world, method);
    }
    expect(world.counts).toHaveProperty([sign]);
  }
  await expectLiveRows(world);
  // Each was restored when it was taken. Now they take the other ways to a server.
  for (const [i, backup] of world.backups.toReversed().entries())
    await (i % FILLED_EVERY === 0 ? proveFilled : i % 2 === 1 ? proveServed : proveRecovered)(world, backup);
  expect((await verify({ repo: world.repo })).problems).toEqual([]);
}
