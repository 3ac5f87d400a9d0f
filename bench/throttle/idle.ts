import { ensureMinio } from '../../scripts/install.js';
import { PostgresServer } from '../../test/support/servers/postgres-server.js';
import { makeOwnedScratch, makeScratch, removeScratch } from '../../test/support/servers/scratch.js';
import { datasetCluster } from '../datasets/dataset.js';
import { type Contender, OUR_CONTENDER, UNPACED_CONTENDER } from '../operations/push/contenders.js';
import { timePush } from '../operations/push/timed-push.js';
import { figure } from '../report/markdown.js';
import type { Suite, SuiteOptions } from '../suite.js';
import { evict } from '../support/page-cache.js';
import { STORES, type StoreName } from '../support/stores.js';
import { inTurn } from '../support/turns.js';
import { type IdleFigures, type Pair, presentIdle } from './idle-report.js';

/** Two runs of one command often differ by more than the 5% that is judged. */
const PAIRS_PER_ROUND = 3;
const PACES = { auto: OUR_CONTENDER, off: UNPACED_CONTENDER };

/** What pacing costs when there is nobody to yield to. */
export const idle: Suite<IdleFigures> = { measure, present: presentIdle };

async function measure({ scale, scratch, rounds, stores }: SuiteOptions): Promise<IdleFigures> {
  if (stores.includes('s3')) ensureMinio();
  const clusterDir = await datasetCluster('fresh', scale, scratch);
  const figures = { rounds, stores: stores.map((store) => ({ store, pairs: [] as Pair[] })) };
  const paces = Object.keys(PACES) as (keyof Pair)[];
  const turns = rounds * PAIRS_PER_ROUND;
  const server = await PostgresServer.start(clusterDir, { scratch, settings: { autovacuum: 'off' } });
  try {
    for (const { store, pairs } of figures.stores) {
      for (let turn = 1; turn <= turns; turn++) {
        const pair = { auto: 0, off: 0 };
        for (const pace of inTurn(turn, paces)) {
          pair[pace] = await timeColdPush(PACES[pace], server, store, scratch);
        }
        pairs.push(pair);
        console.error(`Pair ${turn} of ${turns}: ${store}, auto ${figure(pair.auto)} s, off ${figure(pair.off)} s`);
      }
    }
  } finally {
    await server.stop();
  }
  return figures;
}

async function timeColdPush(
  contender: Contender,
  server: PostgresServer,
  name: StoreName,
  parent: string,
): Promise<number> {
  const scratch = await makeScratch('trial', parent);
  const store = await STORES[name](scratch);
  try {
    const workDir = await makeOwnedScratch('work', scratch);
    await evict([server.dir]);
    return await timePush(contender, { server, store, workDir });
  } finally {
    await store.close();
    await removeScratch(scratch);
  }
}
