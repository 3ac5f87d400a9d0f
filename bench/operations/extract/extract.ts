import { join } from 'node:path';
import type { ExtractResult } from 'direct-backup';
import { ensureMinio } from '../../../scripts/install.js';
import { PostgresServer } from '../../../test/support/servers/postgres-server.js';
import { makeOwnedScratch } from '../../../test/support/servers/scratch.js';
import { copyContents, datasetCluster } from '../../datasets/dataset.js';
import { figure, paragraphs, table } from '../../report/markdown.js';
import { MIB } from '../../report/units.js';
import { judge, verdictTable } from '../../report/verdicts.js';
import type { Presentation, Report, Suite, SuiteOptions } from '../../suite.js';
import { DISTANCE } from '../../support/distance.js';
import { provenance } from '../../support/machine.js';
import { medians } from '../../support/median.js';
import { measureCommand } from '../../support/process-tree.js';
import { STORES, seenFromAfar } from '../../support/stores.js';
import { directBackupCommand } from '../push/contenders.js';
import { backUp, type Place } from '../restore/live-backup.js';

/** The first is the small one. */
const TABLES = ['pgbench_tellers', 'documents', 'orders'];
const LIMITS = { smallSeconds: 10, timesTheTable: 3, besideMiB: 100 };

type Round = Record<'seconds' | 'fetchedMiB' | 'restoredMiB', number>;

interface Figures {
  clusterMiB: number;
  tables: { name: string; sizeMiB: number; rounds: Round[] }[];
}

/** `extract` of one table at a time, on the distant store. */
export const extract: Suite<Figures> = { measure, present };

async function measure({ scale, scratch, rounds }: SuiteOptions): Promise<Figures> {
  ensureMinio();
  const [workDir, dir] = [await makeOwnedScratch('work', scratch), await makeOwnedScratch('data', scratch)];
  await copyContents(await datasetCluster('fresh', scale, scratch), dir);
  const server = await PostgresServer.start(dir, { scratch: workDir });
  const sizes = await server.sql('SELECT name, pg_table_size(name) AS bytes FROM unnest($1::text[]) name', [TABLES]);
  await server.stop();
  const near = await STORES.s3(workDir);
  const far = await seenFromAfar(near);
  try {
    const clusterMiB = await backUp(dir, { store: { ...far, url: near.url }, workDir });
    const tables = sizes.map(({ name, bytes }) => ({ name, sizeMiB: Number(bytes) / MIB, rounds: [] as Round[] }));
    for (let round = 1; round <= rounds; round++)
      for (const one of tables) one.rounds.push(await measureTable({ store: far, workDir }, one.name));
    return { clusterMiB, tables };
  } finally {
    await far.close();
    await near.close();
  }
}

async function measureTable(place: Place, name: string): Promise<Round> {
  const { store, workDir } = place;
  const sentBefore = store.distance.bytesSent;
  const args = ['extract', '--table', name, '--output', join(workDir, 'back.sql'), '--scratch', workDir, '--json'];
  const { wallSeconds, stdout } = await measureCommand(directBackupCommand(place, args));
  const { bytesRestored } = JSON.parse(stdout) as ExtractResult;
  return {
    seconds: wallSeconds,
    fetchedMiB: (store.distance.bytesSent - sentBefore) / MIB,
    restoredMiB: bytesRestored / MIB,
  };
}

function present(report: Report<Figures>): Presentation {
  const { clusterMiB, tables } = report.figures;
  const rows = tables.map((one) => ({ ...one, ...medians(one.rounds) }));
  const verdicts = [
    judge('a small table: s', rows[0]?.seconds ?? Number.NaN, { below: LIMITS.smallSeconds }),
    ...rows.map(({ name, sizeMiB, restoredMiB, fetchedMiB }) =>
      judge(`${name}: MiB downloaded or restored`, Math.max(restoredMiB, fetchedMiB), {
        atMost: LIMITS.timesTheTable * sizeMiB + LIMITS.besideMiB,
      }),
    ),
  ];
  const summary = paragraphs(
    table(
      [`Table, of ${figure(clusterMiB / 1024)} GiB`, 'size MiB', 'wall s', 'downloaded MiB', 'restored MiB'],
      rows.map((row) => [
        row.name,
        ...[row.sizeMiB, row.seconds, row.fetchedMiB, row.restoredMiB].map((one) => figure(one)),
      ]),
    ),
    provenance(report, `extract --scale ${report.scale} --rounds ${tables[0]?.rounds.length}`),
  );
  return {
    details: paragraphs(`With ${DISTANCE}:`, summary, verdictTable(verdicts)),
    regions: { extract: summary },
    verdicts,
  };
}
