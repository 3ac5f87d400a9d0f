import { ensureMinio, ensurePrograms } from '../../../scripts/install.js';
import { findOnPath } from '../../../test/support/servers/tools.js';
import { datasetCluster } from '../../datasets/dataset.js';
import type { Suite, SuiteOptions } from '../../suite.js';
import { dataFiles, totalBytes } from '../../support/files.js';
import { medians } from '../../support/median.js';
import { inTurn } from '../../support/turns.js';
import { type Comparison, presentComparison } from './compare-report.js';
import type { Contender } from './contenders.js';
import { LIMIT_PROGRAMS, type Limits, measureLimits } from './limits.js';
import type { Result } from './targets.js';
import { type Metrics, OPERATIONS, type Operation, runTrial } from './trial.js';

/** Every contender backs up and restores the same running clusters. Rounds are interleaved, so that noise falls on all. */
export const compare: Suite<Comparison> = { measure, present: presentComparison };

async function measure(options: SuiteOptions): Promise<Comparison> {
  const { scale, scratch, stores, rounds } = options;
  const absent = options.contenders.filter(({ onlyIfOnPath }) => onlyIfOnPath && !findOnPath(onlyIfOnPath));
  const contenders = options.contenders.filter((contender) => !absent.includes(contender));
  ensurePrograms([...LIMIT_PROGRAMS, ...contenders.flatMap((contender) => contender.programs)]);
  if (stores.includes('s3')) ensureMinio();
  const tools = [];
  for (const { name, label, version } of contenders) tools.push({ name, label, version: (await version?.()) ?? null });

  const clusters = [];
  for (const name of options.clusters) {
    const dir = await datasetCluster(name, scale, scratch);
    const entries = stores.flatMap((store) =>
      contenders
        .filter((contender) => store === 'directory' || !contender.directoryOnly)
        .map((contender): Entry => ({ contender, store, trials: [] })),
    );
    clusters.push({ name, dir, entries, dataBytes: totalBytes(await dataFiles(dir)), limits: [] as Limits[] });
  }

  for (let round = 1; round <= rounds; round++) {
    for (const { name, dir, entries, dataBytes, limits } of clusters) {
      limits.push(await measureLimits(dir));
      for (const { contender, store, trials } of inTurn(round, entries)) {
        console.error(`Round ${round} of ${rounds}: ${name}, ${store}, ${contender.name}`);
        trials.push(await runTrial(contender, { clusterDir: dir, dataBytes, store, scratch }));
      }
    }
  }

  return {
    rounds,
    tools,
    notOnPath: absent.map(({ label }) => label),
    clusters: clusters.map(({ name, dataBytes, limits }) => ({ name, dataBytes, limits: medians(limits) })),
    results: clusters.flatMap(({ name, entries }) =>
      entries.flatMap(({ contender, store, trials }) =>
        OPERATIONS.map((operation): Result => {
          const rounds = trials.map((trial) => trial[operation]);
          return { contender: contender.name, cluster: name, store, operation, median: medians(rounds), rounds };
        }),
      ),
    ),
  };
}

interface Entry {
  contender: Contender;
  store: Result['store'];
  trials: Record<Operation, Metrics>[];
}
