import { ensureMinio, ensurePrograms } from '../../../scripts/install.js';
import { findOnPath } from '../../../test/support/servers/tools.js';
import { datasetCluster } from '../../datasets/dataset.js';
import type { Suite, SuiteOptions } from '../../suite.js';
import { inTurn } from '../../support/turns.js';
import { BASELINE_CONTENDER, OURS, WAL_G_CONTENDER } from '../push/contenders.js';
import { walBacklog } from './backlog.js';
import { measureDelta } from './delta.js';
import { type ArchiverName, presentWal, type WalFigures } from './report.js';
import { measureSteadyCpu } from './steady.js';
import { runWalTrial } from './trial.js';

/** Real servers archive a backlog and replay it, with each tool in turn. Then a delta restore. */
export const wal: Suite<WalFigures> = { measure, present: presentWal };

async function measure({ scale, scratch, rounds }: SuiteOptions): Promise<WalFigures> {
  ensureMinio();
  ensurePrograms(BASELINE_CONTENDER.programs);
  const backlog = await walBacklog(scratch);
  const peers = { baseline: BASELINE_CONTENDER, ...(findOnPath('wal-g') && { walG: WAL_G_CONTENDER }) };
  const archivers: WalFigures['archivers'] = [{ name: 'ours', label: OURS, runs: [] }];
  for (const [name, { label, version }] of Object.entries(peers))
    archivers.push({ name: name as ArchiverName, label: (await version?.()) ?? label, runs: [] });
  const deltas = [];
  for (let round = 1; round <= rounds; round++) {
    for (const { name, label, runs } of inTurn(round, archivers)) {
      console.error(`Round ${round} of ${rounds}: archive and replay, ${label}`);
      const run = await runWalTrial(name, backlog, scratch);
      runs.push({ ...run, steadyCpuMs: await measureSteadyCpu(name, backlog, scratch) });
    }
    console.error(`Round ${round} of ${rounds}: delta restore`);
    deltas.push(await measureDelta(await datasetCluster('fresh', scale, scratch), scratch));
  }
  return { segments: backlog.segments.length, archivers, deltas };
}
