import { ensureMinio, ensurePrograms } from '../../../scripts/install.js';
import { datasetCluster } from '../../datasets/dataset.js';
import type { Suite, SuiteOptions } from '../../suite.js';
import { inTurn } from '../../support/turns.js';
import { BASELINE_CONTENDER } from '../push/contenders.js';
import { walBacklog } from './backlog.js';
import { measureDelta } from './delta.js';
import { ARCHIVER_NAMES, presentWal, type WalFigures } from './report.js';
import { runWalTrial } from './trial.js';

/** Real servers archive a backlog and replay it, with each tool in turn. Then one delta restore. */
export const wal: Suite<WalFigures> = { measure, present: presentWal };

async function measure({ scale, scratch, rounds }: SuiteOptions): Promise<WalFigures> {
  ensureMinio();
  ensurePrograms(BASELINE_CONTENDER.programs);
  const backlog = await walBacklog(scratch);
  const runs: WalFigures['runs'] = { ours: [], baseline: [] };
  for (let round = 1; round <= rounds; round++) {
    for (const name of inTurn(round, ARCHIVER_NAMES)) {
      console.error(`Round ${round} of ${rounds}: archive and replay, ${name}`);
      runs[name].push(await runWalTrial(name, backlog, scratch));
    }
  }
  console.error('Delta restore');
  const delta = await measureDelta(await datasetCluster('fresh', scale, scratch), scratch);
  const baselineVersion = (await BASELINE_CONTENDER.version?.()) ?? BASELINE_CONTENDER.label;
  return { segments: backlog.segments.length, baselineVersion, runs, delta };
}
