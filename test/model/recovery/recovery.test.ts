import { expect, test } from 'vitest';
import { DEFAULT_VERSION } from '../../support/cluster.js';
import { Dice } from '../../support/dice.js';
import { SEEDS, sized, tally } from '../../support/soak.js';
import { Estate } from './estate.js';
import {
  createTablespace,
  dropTablespace,
  HARMS,
  loseStreamingHost,
  raiseLimits,
  rollBackSnapshot,
  spoilWal,
} from './events.js';
import { type Request, requestsFor, TARGETS, type TargetKind, toCommit, toEnd } from './requests.js';
import { copy, rewind } from './restores.js';

type Step = (estate: Estate) => Promise<void>;

const COMMIT_TARGETS = ['time', 'xid', 'before xid', 'name', 'LSN'] as const;

const DECK: Step[] = [
  ...TARGETS.map((kind) => (estate) => rewindAndGoOn(estate, kind)),
  ...HARMS.map((harm) => (estate) => restoreAroundHarm(estate, harm)),
  (estate) => copy(estate, anyRequest(estate), { noRecover: true }),
  (estate) => copy(estate, anyRequest(estate)),
  (estate) => estate.backUp(),
  recoverFromStream,
  thenCopied(createTablespace),
  thenCopied(dropTablespace),
  thenCopied(raiseLimits),
  async (estate) => {
    await thenCopied(rollBackSnapshot)(estate);
    await copy(estate, toEnd(estate, estate.timeline, true));
    if (!estate.dice.oneIn(4)) await estate.backUp();
  },
];

const STEPS = Number(process.env.DIRECT_BACKUP_TEST_STEPS || sized({ slice: DECK.length, soak: 120 }));
const VERSION = DEFAULT_VERSION;
const STEP_TIMEOUT_MS = 30_000;
const JOURNAL_LINES = 150;

test.for(SEEDS)(
  `every restore has the rows of the moment that it printed, through ${STEPS} random steps on PostgreSQL ${VERSION}, seed %s`,
  { timeout: (STEPS + DECK.length) * STEP_TIMEOUT_MS },
  async (seed) => {
    const estate = await Estate.create(new Dice(`recovery ${seed}`), VERSION);
    try {
      await live(estate);
    } catch (error) {
      const story = estate.journal.slice(-JOURNAL_LINES).join('\n');
      console.error(`Seed ${seed} failed after:\n${story}\n\nThe server's log:\n${estate.server.log().slice(-2000)}`);
      throw error;
    }
    const { counts } = estate;
    console.info(`Seed ${seed}, PostgreSQL ${VERSION}, ${STEPS} steps:`, counts);
    const { restores, rewinds = 0, 'refusals for want of WAL': refusals = 0 } = counts;
    tally('recovery model', { steps: STEPS, restores, rewinds, 'refusals for want of WAL': refusals });
  },
);

async function live(estate: Estate): Promise<void> {
  await createTablespace(estate);
  await estate.backUp();
  await estate.write();
  const cards = estate.dice.deal(DECK);
  for (let step = 0; step < STEPS; step++) await cards.next().value(estate);

  // A copy that is refused is as correct as any, so each way has to be seen at work.
  await estate.backUp();
  await estate.write();
  for (const noRecover of [false, true]) {
    const sign = noRecover ? 'copies that the server recovered' : 'copies';
    if (!estate.counts[sign]) await copy(estate, toEnd(estate, estate.timeline, false), { noRecover });
    expect(estate.counts).toHaveProperty([sign]);
  }
}

async function rewindAndGoOn(estate: Estate, kind: TargetKind): Promise<void> {
  const possible = () => requestsFor(estate, kind).filter(({ backup }) => backup);
  if (possible().length === 0) {
    await estate.backUp();
    await estate.write();
  }
  await rewind(estate, pickRecent(estate, possible()));
  if (estate.dice.oneIn(2)) await estate.backUp();
}

/** The timeline that this abandons ends in pieces for good, where later steps come to it. */
async function recoverFromStream(estate: Estate): Promise<void> {
  const { dice } = estate;
  if (!toEnd(estate, estate.timeline, false).backup) await estate.backUp();
  const commits = await loseStreamingHost(estate);
  const inside = dice.oneIn(2) && toCommit(estate, dice.pick(commits), dice.pick(COMMIT_TARGETS));
  await rewind(estate, inside || toEnd(estate, estate.timeline, false));
}

async function restoreAroundHarm(estate: Estate, harm: (typeof HARMS)[number]): Promise<void> {
  const { dice } = estate;
  const commits = await spoilWal(estate, harm);
  const inside = toCommit(estate, dice.pick(commits), dice.pick(COMMIT_TARGETS));
  for (const request of [toEnd(estate, estate.timeline, false), toEnd(estate, estate.timeline, true), inside])
    if (request) await copy(estate, request, { noRecover: dice.oneIn(4) });
  if (!dice.oneIn(4)) await estate.backUp();
}

/** A step, and then a copy that has to replay through it, or to stop somewhere within it. */
function thenCopied(step: Step): Step {
  return async (estate) => {
    const { dice, past } = estate;
    const known = past.moments.length;
    await step(estate);
    const commit = dice.pick(past.moments.slice(known).filter((moment) => moment.kind === 'commit'));
    const request = toCommit(estate, commit, dice.pick(COMMIT_TARGETS)) ?? toEnd(estate, estate.timeline, false);
    await copy(estate, request, { noRecover: dice.oneIn(4) });
  };
}

function anyRequest(estate: Estate): Request {
  const requests = requestsFor(estate, estate.dice.pick(TARGETS));
  return requests.length > 0 ? pickRecent(estate, requests) : toEnd(estate, estate.timeline, true);
}

/** Half the time from the last few, so that timelines get long pasts. */
function pickRecent({ dice }: Estate, requests: Request[]): Request {
  return dice.pick(dice.oneIn(2) ? requests : requests.slice(-4));
}
