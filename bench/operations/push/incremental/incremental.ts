import { ensureMinio, ensurePostgres } from '../../../../scripts/install.js';
import { initDataDirectory } from '../../../../test/support/servers/data-directory.js';
import { PostgresServer } from '../../../../test/support/servers/postgres-server.js';
import { makeOwnedScratch, makeScratch, removeScratch } from '../../../../test/support/servers/scratch.js';
import { NEWEST_PACKAGED_POSTGRES } from '../../../../test/support/servers/tools.js';
import { datasetCluster, runDatasetScript } from '../../../datasets/dataset.js';
import type { Suite, SuiteOptions } from '../../../suite.js';
import { STORES } from '../../../support/stores.js';
import { measureHistory, measureSmallChange } from './history.js';
import { type IncrementalFigures, presentIncremental } from './report.js';
import { measureSizes } from './sizes.js';

/** A hundred backups of the full data set would take a quarter of an hour. */
const HISTORY_SCALE_DIVISOR = 4;
const HISTORY_SETTINGS = { summarize_wal: 'on', autovacuum: 'off', fsync: 'off', shared_buffers: '512MB' };

/** What one incremental stores and reads, and what a hundred of them do to a restore. */
export const incremental: Suite<IncrementalFigures> = { measure, present: presentIncremental };

async function measure({ scale, scratch, rounds }: SuiteOptions): Promise<IncrementalFigures> {
  ensureMinio();
  ensurePostgres([NEWEST_PACKAGED_POSTGRES]);
  const clusterDir = await datasetCluster('fresh', scale, scratch);
  console.error('An unchanged cluster, and scattered updates');
  const sizes = await measureSizes(clusterDir, scratch);

  const smaller = { version: NEWEST_PACKAGED_POSTGRES, scale: Math.ceil(scale / HISTORY_SCALE_DIVISOR) };
  console.error(`Loading PostgreSQL ${smaller.version} at scale ${smaller.scale}`);
  const workDir = await makeScratch('trial', scratch);
  const dir = await makeOwnedScratch('cluster', workDir);
  await initDataDirectory(dir, smaller);
  const server = await PostgresServer.start(dir, { scratch: workDir, settings: HISTORY_SETTINGS });
  const arena = { server, workDir, store: await STORES.s3(workDir) };
  try {
    await runDatasetScript(server, 'fresh', smaller.scale);
    const smallChange = await measureSmallChange(arena);
    return { sizes, smaller, smallChange, history: await measureHistory(arena, rounds) };
  } finally {
    await server.remove();
    await arena.store.close();
    await removeScratch(workDir);
  }
}
