import type { PushResult } from 'direct-backup';
import { ensureMinio } from '../../scripts/install.js';
import { createBucket } from '../../test/support/servers/minio-server.js';
import { PostgresServer } from '../../test/support/servers/postgres-server.js';
import { makeScratch, removeScratch } from '../../test/support/servers/scratch.js';
import { datasetCluster } from '../datasets/dataset.js';
import { directBackupCommand, makeKeyFile } from '../operations/push/contenders.js';
import { MIB } from '../report/units.js';
import type { Suite, SuiteOptions } from '../suite.js';
import { evict } from '../support/page-cache.js';
import { kernelIoBytes, measureCommand } from '../support/process-tree.js';
import { STORES } from '../support/stores.js';
import { inTurn } from '../support/turns.js';
import { type PushRun, presentRepositories, type RepositoriesFigures, SETUPS, type SetupName } from './report.js';

/** What a second repository, and what encryption, add to a full backup. */
export const repositories: Suite<RepositoriesFigures> = { measure, present: presentRepositories };

async function measure({ scale, scratch, rounds }: SuiteOptions): Promise<RepositoriesFigures> {
  ensureMinio();
  const clusterDir = await datasetCluster('fresh', scale, scratch);
  const figures: RepositoriesFigures = { one: [], two: [], encrypted: [] };
  const names = Object.keys(SETUPS) as SetupName[];
  const server = await PostgresServer.start(clusterDir, { scratch, settings: { autovacuum: 'off' } });
  try {
    for (let round = 1; round <= rounds; round++) {
      for (const name of inTurn(round, names)) {
        console.error(`Round ${round} of ${rounds}: ${SETUPS[name].label}`);
        figures[name].push(await measurePush(name, clusterDir, scratch));
      }
    }
  } finally {
    await server.stop();
  }
  return figures;
}

async function measurePush(name: SetupName, clusterDir: string, scratch: string): Promise<PushRun> {
  const workDir = await makeScratch('trial', scratch);
  const store = await STORES.s3(workDir);
  try {
    const args = ['push', clusterDir, '--json'];
    if (SETUPS[name].repositories === 2 && store.bucket) args.push('--repo', (await createBucket(store.bucket)).url);
    if (SETUPS[name].encrypted) args.push('--key-file', await makeKeyFile(workDir));
    await evict([clusterDir]);
    const readBefore = kernelIoBytes('read_bytes');
    const usage = await measureCommand(directBackupCommand({ store, workDir }, args));
    const readMiB = (kernelIoBytes('read_bytes') - readBefore) / MIB;
    const { repos }: PushResult = JSON.parse(usage.stdout);
    if (repos.filter(({ ok }) => ok).length !== SETUPS[name].repositories) throw new Error('A repository was left out');
    const { wallSeconds, cpuSeconds, peakMemoryBytes } = usage;
    const storedMiB = (await store.storedBytes()) / MIB;
    return { wallSeconds, cpuSeconds, readMiB, storedMiB, peakMemoryMiB: peakMemoryBytes / MIB };
  } finally {
    await store.close();
    await removeScratch(workDir);
  }
}
