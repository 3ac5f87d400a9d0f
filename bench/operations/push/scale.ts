import { statfs } from 'node:fs/promises';
import { join } from 'node:path';
import type { PushResult } from 'direct-backup';
import { ensureMinio } from '../../../scripts/install.js';
import { makeOwnedScratch, makeScratch, removeScratch } from '../../../test/support/servers/scratch.js';
import { copyContents, datasetCluster } from '../../datasets/dataset.js';
import { figure } from '../../report/markdown.js';
import { GIB, MIB } from '../../report/units.js';
import type { Suite, SuiteOptions } from '../../suite.js';
import { dataFiles, totalBytes } from '../../support/files.js';
import { medians } from '../../support/median.js';
import { evict } from '../../support/page-cache.js';
import { measureCommand } from '../../support/process-tree.js';
import { STORES } from '../../support/stores.js';
import { directBackupCommand } from './contenders.js';
import { COPIES, presentScaling, type ScaleRun, type Scaling, WIDE_ARGS, WIDE_READERS } from './scale-report.js';

/** The database `postgres`, which holds the data set, and an OID that nothing else has. */
const DATASET_DATABASE_OID = 5;
const FIRST_COPY_OID = 900_000;
/** The copies, and a backup of them that is at most half their size. */
const SPACE_PER_DATA_BYTE = 1.5;

/** Backs up the stopped cluster, one of ten times its size, and that one again with the readers of a large host. */
export const scale: Suite<Scaling> = { measure, present: presentScaling };

async function measure(options: SuiteOptions): Promise<Scaling> {
  const { scratch, rounds } = options;
  ensureMinio();
  const smallDir = await datasetCluster('fresh', options.scale, scratch);
  const largeDir = await enlargeCluster(smallDir, scratch);
  const runs: Record<keyof Scaling['runs'], ScaleRun[]> = { small: [], large: [], wide: [] };
  for (let round = 1; round <= rounds; round++) {
    console.error(`Round ${round} of ${rounds}: one copy, ${COPIES} copies, ${WIDE_READERS} readers`);
    runs.small.push(await measurePush(smallDir, [], scratch));
    runs.large.push(await measurePush(largeDir, [], scratch));
    runs.wide.push(await measurePush(largeDir, WIDE_ARGS, scratch));
  }
  await removeScratch(largeDir);
  return { runs, medians: { small: medians(runs.small), large: medians(runs.large), wide: medians(runs.wide) } };
}

/** Still a cluster to a backup, unlike a directory of clusters, so its pages get the same checks and the same codec. */
async function enlargeCluster(clusterDir: string, scratch: string): Promise<string> {
  const neededBytes = COPIES * SPACE_PER_DATA_BYTE * totalBytes(await dataFiles(clusterDir));
  const { bavail, bsize } = await statfs(scratch);
  if (bavail * bsize < neededBytes) {
    throw new Error(
      `The scale suite needs ${figure(neededBytes / GIB)} GiB in ${scratch}, which has ${figure((bavail * bsize) / GIB)}: ` +
        'lower --scale, or set DIRECT_BACKUP_BENCH_DIR',
    );
  }
  console.error(`Making ${COPIES} copies of the data set`);
  const dir = await makeOwnedScratch('large', scratch);
  await copyContents(clusterDir, dir);
  for (let copy = 1; copy < COPIES; copy++) {
    await copyContents(pathOfCopy(clusterDir, 0), pathOfCopy(dir, copy));
    // Otherwise the copies would push other programs' pages out of the cache.
    await evict([dir]);
  }
  return dir;
}

async function measurePush(dir: string, args: string[], parent: string): Promise<ScaleRun> {
  const workDir = await makeScratch('trial', parent);
  const store = await STORES.s3(workDir);
  try {
    const dataGiB = totalBytes(await dataFiles(dir)) / GIB;
    await evict([dir]);
    const command = directBackupCommand({ store, workDir }, ['push', dir, '--full', '--json', ...args]);
    const usage = await measureCommand(command, { threads: true });
    const result: PushResult = JSON.parse(usage.stdout);
    return {
      dataGiB,
      readers: result.io.readers,
      wallSeconds: usage.wallSeconds,
      cpuSecondsPerGiB: usage.cpuSeconds / dataGiB,
      mainThreadSecondsPerGiB: usage.mainThreadSeconds / dataGiB,
      busiestThreadShare: usage.busiestThreadSeconds / usage.cpuSeconds,
      peakMemoryMiB: usage.peakMemoryBytes / MIB,
      storedMiB: (await store.storedBytes()) / MIB,
    };
  } finally {
    await store.close();
    await removeScratch(workDir);
  }
}

/** Number 0 is the database itself. */
export function pathOfCopy(dir: string, copy: number): string {
  return join(dir, `base/${copy === 0 ? DATASET_DATABASE_OID : FIRST_COPY_OID + copy}`);
}
