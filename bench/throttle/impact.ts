import { rmSync } from 'node:fs';
import { statfs } from 'node:fs/promises';
import { ensureMinio, ensurePrograms } from '../../scripts/install.js';
import { makeOwnedScratch, makeScratch, removeScratch } from '../../test/support/servers/scratch.js';
import { findOnPath } from '../../test/support/servers/tools.js';
import { copyContents, datasetCluster } from '../datasets/dataset.js';
import { BASELINE, CONTENDERS, type Contender, OUR_CONTENDER, OURS, WAL_G } from '../operations/push/contenders.js';
import { figure } from '../report/markdown.js';
import type { Suite, SuiteOptions } from '../suite.js';
import { dataFiles, totalBytes } from '../support/files.js';
import { inTurn } from '../support/turns.js';
import { casesOf, type ImpactCase, RATES, SIZES } from './impact-cases.js';
import { type CaseFigures, type ImpactFigures, NO_BACKUP, presentImpact, type Setup } from './impact-report.js';
import { addSpareSegments, calibrate, type ImpactContext, observe, timeIdlePush } from './impact-trial.js';

const COMPARED = [OURS, BASELINE, WAL_G];
const MEMORY_DIR = '/dev/shm';

/** What a full backup does to the latency of a steady load. */
export const impact: Suite<ImpactFigures> = { measure, present: presentImpact };

async function measure(options: SuiteOptions): Promise<ImpactFigures> {
  const { scale, scratch, rounds, workloads, caseWords } = options;
  const contenders = CONTENDERS.filter(({ name }) => COMPARED.includes(name) && options.only.includes(name)).filter(
    ({ onlyIfOnPath }) => !onlyIfOnPath || findOnPath(onlyIfOnPath),
  );
  ensurePrograms(contenders.flatMap(({ programs }) => programs));
  if (caseWords.includes('s3')) ensureMinio();
  const fresh = await datasetCluster('fresh', scale, scratch);
  const memoryScratch = await scratchInMemory(totalBytes(await dataFiles(fresh)) / 2);

  const cases = [];
  let copy: { readonly load: string; readonly dir: string } | undefined;
  for (const each of casesOf(workloads, caseWords)) {
    if (copy?.load !== each.load) {
      if (copy) await removeScratch(copy.dir);
      copy = { load: each.load, dir: await makeOwnedScratch('cluster', scratch) };
      await copyContents(await datasetCluster('fresh', Math.ceil(scale * SIZES[each.load]), scratch), copy.dir);
      await addSpareSegments(copy.dir, scratch);
    }
    cases.push(await measureCase(contenders, { ...each, clusterDir: copy.dir, scratch, memoryScratch }, rounds));
  }
  if (copy) await removeScratch(copy.dir);
  return { rounds, caseWords, cases };
}

async function measureCase(contenders: Contender[], context: ImpactContext, rounds: number): Promise<CaseFigures> {
  const { workload, load, tables, place }: ImpactCase = context;
  const isLight = load === 'light';
  const rate = Number(RATES[load](isLight ? 0 : await calibrate(context)).toPrecision(2));
  const entries: { setup: Setup; contender?: Contender }[] = [
    { setup: { ...NO_BACKUP, trials: [] } },
    ...contenders.map((contender) => ({
      setup: { name: contender.name, label: contender.label, trials: [] },
      contender,
    })),
  ];
  const idleSeconds = [];
  for (let round = 1; round <= rounds; round++) {
    if (isLight && contenders.includes(OUR_CONTENDER)) idleSeconds.push(await timeIdlePush(OUR_CONTENDER, context));
    for (const { setup, contender } of inTurn(round, entries)) {
      const trial = await observe(contender, context, rate);
      setup.trials.push(trial);
      const seen = `p99 ${figure(trial.p99Ms)} ms over ${figure(trial.seconds)} s`;
      console.error(`Round ${round} of ${rounds}: ${workload}, ${load}, ${tables}, ${place}, ${setup.label}: ${seen}`);
    }
  }
  return { workload, load, tables, place, rate, idleSeconds, setups: entries.map(({ setup }) => setup) };
}

/** Goes when the script ends. */
async function scratchInMemory(bytes: number): Promise<string> {
  const { bavail, bsize } = await statfs(MEMORY_DIR);
  if (bavail * bsize < bytes) throw new Error(`${MEMORY_DIR} lacks room for a backup: enlarge it, or lower --scale`);
  const dir = await makeScratch('direct-backup-bench', MEMORY_DIR);
  process.once('exit', () => rmSync(dir, { recursive: true, force: true, maxRetries: 5 }));
  return dir;
}
