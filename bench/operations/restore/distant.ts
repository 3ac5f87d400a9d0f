import { ensureMinio } from '../../../scripts/install.js';
import { PostgresServer } from '../../../test/support/servers/postgres-server.js';
import { makeOwnedScratch } from '../../../test/support/servers/scratch.js';
import { copyContents, datasetCluster } from '../../datasets/dataset.js';
import { paragraphs, table } from '../../report/markdown.js';
import { judge, verdictTable } from '../../report/verdicts.js';
import type { Presentation, Report, Suite, SuiteOptions } from '../../suite.js';
import { DISTANCE } from '../../support/distance.js';
import { provenance } from '../../support/machine.js';
import { medians } from '../../support/median.js';
import { STORES, seenFromAfar } from '../../support/stores.js';
import { inTurn } from '../../support/turns.js';
import { FINGERPRINT, measureRestore } from '../push/incremental/history.js';
import type { RestoreRun } from '../push/incremental/report.js';
import { runPush, scatteredUpdate } from '../push/incremental/sizes.js';

const INCREMENTALS = 30;
const INCREMENTAL_RATIO_MAX = 1.3;
const SLOW_TAIL_RATIO_MAX = 1.2;
const CASES = {
  full: 'a full backup',
  incremental: `the last of ${INCREMENTALS} incrementals`,
  slow: 'the same, with 1% of requests taking 2 s',
};
const CASE_NAMES = Object.keys(CASES) as (keyof typeof CASES)[];

type DistantFigures = Record<keyof typeof CASES, RestoreRun[]>;

/** Restores from the distant store: of a full backup, and of one whose pages lie in the packs of many. */
export const distant: Suite<DistantFigures> = { measure, present };

async function measure({ scale, scratch, rounds }: SuiteOptions): Promise<DistantFigures> {
  ensureMinio();
  const [dir, workDir] = [await makeOwnedScratch('cluster', scratch), await makeOwnedScratch('work', scratch)];
  await copyContents(await datasetCluster('fresh', scale, scratch), dir);
  const settings = { autovacuum: 'off', fsync: 'off', shared_buffers: '1GB' };
  const server = await PostgresServer.start(dir, { scratch, settings });
  const near = { full: await STORES.s3(workDir), incremental: await STORES.s3(workDir) };
  const far = { full: await seenFromAfar(near.full), incremental: await seenFromAfar(near.incremental) };
  try {
    for (let round = 0; round <= INCREMENTALS; round++) {
      if (round % 10 === 1) console.error(`Change and push: round ${round} of ${INCREMENTALS}`);
      if (round > 0) await server.sql(scatteredUpdate(round));
      await runPush({ server, workDir, store: near.incremental });
    }
    await runPush({ server, workDir, store: near.full });
    const expected = JSON.stringify(await server.sql(FINGERPRINT));
    await server.stop();

    const runs: DistantFigures = { full: [], incremental: [], slow: [] };
    for (let round = 1; round <= rounds; round++) {
      for (const name of inTurn(round, CASE_NAMES)) {
        console.error(`Round ${round} of ${rounds}: restore ${CASES[name]}`);
        const store = name === 'full' ? far.full : far.incremental;
        store.distance.hasSlowTail = name === 'slow';
        runs[name].push(await measureRestore({ server, workDir, store }, expected));
      }
    }
    return runs;
  } finally {
    await server.remove();
    for (const store of [...Object.values(far), ...Object.values(near)]) await store.close();
  }
}

function present(report: Report<DistantFigures>): Presentation {
  const { figures, scale } = report;
  const secondsOf = (name: keyof DistantFigures): number => medians(figures[name]).wallSeconds;
  const verdicts = [
    judge(
      `restore s after ${INCREMENTALS} incrementals, ratio to a full`,
      secondsOf('incremental') / secondsOf('full'),
      { atMost: INCREMENTAL_RATIO_MAX },
    ),
    judge('the same with slow requests, ratio to without', secondsOf('slow') / secondsOf('incremental'), {
      atMost: SLOW_TAIL_RATIO_MAX,
    }),
  ];
  const rows = CASE_NAMES.map((name) => {
    const { wallSeconds, cpuSeconds, peakMemoryMiB } = medians(figures[name]);
    return [CASES[name], wallSeconds, cpuSeconds, peakMemoryMiB];
  });
  const summary = paragraphs(
    table(['restore of', 'wall s', 'CPU s', 'memory MiB'], rows),
    provenance(report, `distant --scale ${scale} --rounds ${figures.full.length}`),
  );
  return {
    details: paragraphs(`With ${DISTANCE}:`, summary, verdictTable(verdicts)),
    regions: { distant: summary },
    verdicts,
  };
}
