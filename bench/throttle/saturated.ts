import { PostgresServer } from '../../test/support/servers/postgres-server.js';
import { makeOwnedScratch, removeScratch } from '../../test/support/servers/scratch.js';
import { copyContents, datasetCluster } from '../datasets/dataset.js';
import { OUR_CONTENDER } from '../operations/push/contenders.js';
import { timePush } from '../operations/push/timed-push.js';
import { figure, paragraphs } from '../report/markdown.js';
import { MIB } from '../report/units.js';
import { judge, verdictTable } from '../report/verdicts.js';
import type { Presentation, Report, Suite, SuiteOptions } from '../suite.js';
import { dataFiles, totalBytes } from '../support/files.js';
import { provenance } from '../support/machine.js';
import { median } from '../support/median.js';
import { evict } from '../support/page-cache.js';
import { underFullLoad, type WorkloadName } from '../support/pgbench.js';
import { STORES } from '../support/stores.js';

/** As docs/load.md states it. */
const MIB_PER_SECOND_MIN = 2;

interface SaturatedFigures {
  rounds: number;
  workloads: { workload: WorkloadName; mibPerSecond: number[] }[];
}

/** How fast a backup to the database's own disk goes while its clients take all that they can. */
export const saturated: Suite<SaturatedFigures> = { measure, present };

async function measure({ scale, scratch, rounds, workloads }: SuiteOptions): Promise<SaturatedFigures> {
  const clusterDir = await makeOwnedScratch('cluster', scratch);
  await copyContents(await datasetCluster('fresh', scale, scratch), clusterDir);
  const dataMib = totalBytes(await dataFiles(clusterDir)) / MIB;
  const figures = { rounds, workloads: workloads.map((workload) => ({ workload, mibPerSecond: [] as number[] })) };
  const server = await PostgresServer.start(clusterDir, { scratch, settings: { autovacuum: 'off' } });
  try {
    for (const { workload, mibPerSecond } of figures.workloads) {
      while (mibPerSecond.length < rounds) {
        const workDir = await makeOwnedScratch('work', scratch);
        const arena = { server, workDir, store: await STORES.directory(workDir) };
        await evict([clusterDir]);
        mibPerSecond.push(dataMib / (await underFullLoad(server, workload, () => timePush(OUR_CONTENDER, arena))));
        await removeScratch(workDir);
      }
    }
  } finally {
    await server.remove();
  }
  return figures;
}

function present(report: Report<SaturatedFigures>): Presentation {
  const { rounds, workloads } = report.figures;
  const speeds = workloads.map(({ workload, mibPerSecond }) => ({ workload, speed: median(mibPerSecond) }));
  const verdicts = speeds.map(({ workload, speed }) =>
    judge(`MiB/s beside a ${workload} load that saturates the host`, speed, { atLeast: MIB_PER_SECOND_MIN }),
  );
  const source = provenance(report, `saturated --scale ${report.scale} --rounds ${rounds}`);
  const said = speeds.map(({ workload, speed }) => `${figure(speed)} MiB/s beside ${workload} clients`).join(', and ');
  const regions = { saturated: paragraphs(`On a saturated host, a backup to the same disk read ${said}.`, source) };
  return { details: paragraphs(source, verdictTable(verdicts)), regions, verdicts };
}
