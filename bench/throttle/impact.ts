import { rmSync } from 'node:fs';
import { statfs } from 'node:fs/promises';
import { ensureMinio, ensurePrograms } from '../../scripts/install.js';
import { makeOwnedScratch, makeScratch, removeScratch } from '../../test/support/servers/scratch.js';
import { copyContents, datasetCluster } from '../datasets/dataset.js';
import {
  BASELINE_CONTENDER,
  BUFFERED_CONTENDER,
  type Contender,
  OUR_CONTENDER,
  UNPACED_CONTENDER,
} from '../operations/push/contenders.js';
import { figure } from '../report/markdown.js';
import type { Suite, SuiteOptions } from '../suite.js';
import { dataFiles, totalBytes } from '../support/files.js';
import { median } from '../support/median.js';
import type { WorkloadName } from '../support/pgbench.js';
import { inTurn } from '../support/turns.js';
import { type ImpactFigures, NO_BACKUP, presentImpact, summarize, type WorkloadFigures } from './impact-report.js';
import { calibrate, type ImpactContext, type Observation, observe } from './impact-trial.js';
import { percentile } from './latency.js';

const CONTENDERS = [OUR_CONTENDER, BUFFERED_CONTENDER, UNPACED_CONTENDER, BASELINE_CONTENDER];
/** Nearer to saturation, p99 follows the machine's changing speed more than it follows the backup. */
const SHARE_OF_SUSTAINED_RATE = 0.25;
const MEMORY_DIR = '/dev/shm';

/** What a full backup does to the latency of a steady load. */
export const impact: Suite<ImpactFigures> = { measure, present: presentImpact };

async function measure(options: SuiteOptions): Promise<ImpactFigures> {
  const { scale, scratch, rounds, namedStore } = options;
  const contenders = CONTENDERS.filter(({ name }) => options.only.includes(name));
  ensurePrograms(contenders.flatMap(({ programs }) => programs));
  if (namedStore === 's3') ensureMinio();
  const clusterDir = await makeOwnedScratch('cluster', scratch);
  await copyContents(await datasetCluster('fresh', scale, scratch), clusterDir);
  const memory = await scratchInMemory(totalBytes(await dataFiles(clusterDir)) / 2);
  const logScratch = memory ?? scratch;
  const store = namedStore ?? 'directory';
  const context = { clusterDir, scratch, logScratch, store, storeScratch: namedStore ? scratch : logScratch };

  const workloads = [];
  for (const workload of options.workloads)
    workloads.push(await measureWorkload(workload, contenders, context, rounds));
  await removeScratch(clusterDir);
  return { rounds, store: context.storeScratch === memory ? 'memory' : store, workloads };
}

async function measureWorkload(
  workload: WorkloadName,
  contenders: Contender[],
  context: ImpactContext,
  rounds: number,
): Promise<WorkloadFigures> {
  const sustainedRate = await calibrate(context, workload);
  const rate = Number((sustainedRate * SHARE_OF_SUSTAINED_RATE).toPrecision(2));
  const none: Entry = { ...NO_BACKUP, observations: [] };
  const entries = [
    none,
    ...contenders.map(
      (contender): Entry => ({ name: contender.name, label: contender.label, contender, observations: [] }),
    ),
  ];
  const p99Of = ({ latenciesMs }: Observation): number => percentile(latenciesMs, 99);
  for (let round = 1; round <= rounds; round++) {
    for (const { label, contender, observations } of inTurn(round, entries)) {
      const observation = await observe(contender, context, { workload, rate });
      observations.push(observation);
      const seen = `p99 ${figure(p99Of(observation))} ms over ${figure(observation.seconds)} s`;
      console.error(`Round ${round} of ${rounds}: ${workload}, ${label}: ${seen}`);
    }
  }
  const slowMs = median(none.observations.map(p99Of));
  const setups = entries.map(({ name, label, observations }) => ({
    name,
    label,
    trials: observations.map((observation) => summarize(observation, slowMs)),
  }));
  return { workload, sustainedRate, rate, setups };
}

interface Entry {
  name: string;
  label: string;
  contender?: Contender;
  observations: Observation[];
}

/** Goes when the script ends. Undefined where there is not that much room, as in many containers. */
async function scratchInMemory(bytes: number): Promise<string | undefined> {
  const space = await statfs(MEMORY_DIR).catch(() => undefined);
  if (!space || space.bavail * space.bsize < bytes) return undefined;
  const dir = await makeScratch('direct-backup-bench', MEMORY_DIR);
  process.once('exit', () => rmSync(dir, { recursive: true, force: true, maxRetries: 5 }));
  return dir;
}
