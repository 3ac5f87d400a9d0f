import { ensureMinio } from '../../../scripts/install.js';
import { initDataDirectory } from '../../../test/support/servers/data-directory.js';
import { PostgresServer } from '../../../test/support/servers/postgres-server.js';
import { makeOwnedScratch, makeScratch, removeScratch } from '../../../test/support/servers/scratch.js';
import { DATASET_POSTGRES_VERSION, runDatasetScript } from '../../datasets/dataset.js';
import { paragraphs, table } from '../../report/markdown.js';
import { MIB } from '../../report/units.js';
import { judge, verdictTable } from '../../report/verdicts.js';
import type { Presentation, Report, Suite, SuiteOptions } from '../../suite.js';
import { provenance } from '../../support/machine.js';
import { medians } from '../../support/median.js';
import { evict } from '../../support/page-cache.js';
import { measureCommand, type Usage } from '../../support/process-tree.js';
import { STORES } from '../../support/stores.js';
import { directBackupCommand } from '../push/contenders.js';
import { HOLDING_SETTINGS, readySegments } from '../wal-push/backlog.js';

const SEGMENT_BYTES = 16 * MIB;
const SETTINGS = { ...HOLDING_SETTINGS, fsync: 'off', shared_buffers: '512MB', max_wal_size: '4GB' };

/** The time goes by records and by transactions more than by bytes, so the last two are the worst cases. */
const WORKLOADS: Readonly<Record<string, (server: PostgresServer) => Promise<unknown>>> = {
  'loading and aging the data set': async (server) => {
    await runDatasetScript(server, 'fresh', 5);
    await runDatasetScript(server, 'aged', 5);
  },
  'one DELETE of 5 million narrow rows': (server) =>
    server.sql('CREATE TABLE t AS SELECT generate_series(1, 5000000) AS id; COMMIT; DELETE FROM t'),
  '2 million transactions of one UPDATE': async (server) => {
    await server.sql('CREATE TABLE t AS SELECT generate_series(1, 100) AS id, 0 AS n; CREATE INDEX ON t (id)');
    await server.sql(`DO $$ BEGIN
      SET enable_seqscan = off;
      FOR i IN 1..2000000 LOOP UPDATE t SET n = i WHERE id = i % 100 + 1; COMMIT; END LOOP;
    END $$`);
  },
};

type Run = Pick<Usage, 'wallSeconds' | 'cpuSeconds' | 'peakMemoryBytes'>;
type EventsFigures = { workload: string; walBytes: number; runs: Run[] }[];

/** How fast `events` reads the WAL of each workload from MinIO. */
export const events: Suite<EventsFigures> = { measure, present };

async function measure({ scratch, rounds }: SuiteOptions): Promise<EventsFigures> {
  ensureMinio();
  const figures: EventsFigures = [];
  for (const [workload, write] of Object.entries(WORKLOADS)) {
    console.error(`Writing the WAL of ${workload}`);
    const workDir = await makeScratch('trial', scratch);
    const place = { store: await STORES.s3(workDir), workDir };
    try {
      const dir = await makeOwnedScratch('data', workDir);
      await initDataDirectory(dir, { version: DATASET_POSTGRES_VERSION });
      await measureCommand(directBackupCommand(place, ['push', dir]));
      const server = await PostgresServer.start(dir, { scratch, settings: SETTINGS });
      await write(server);
      await server.stop();
      await server.remove();
      const segments = await readySegments(dir);
      for (const name of segments)
        await measureCommand({ ...directBackupCommand(place, ['wal-push', `pg_wal/${name}`]), cwd: dir });

      const runs: Run[] = [];
      for (let round = 1; round <= rounds; round++) {
        await evict([workDir]);
        const { wallSeconds, cpuSeconds, peakMemoryBytes } = await measureCommand(
          directBackupCommand(place, ['events']),
        );
        runs.push({ wallSeconds, cpuSeconds, peakMemoryBytes });
      }
      figures.push({ workload, walBytes: segments.length * SEGMENT_BYTES, runs });
    } finally {
      await place.store.close();
      await removeScratch(workDir);
    }
  }
  return figures;
}

function present(report: Report<EventsFigures>): Presentation {
  const rows = report.figures.map(({ workload, walBytes, runs }) => ({
    workload,
    megabytes: walBytes / 1e6,
    ...medians(runs),
  }));
  const verdicts = rows.map((row) => judge(`MB/s, ${row.workload}`, row.megabytes / row.wallSeconds, { atLeast: 200 }));
  const source = provenance(report, `events --rounds ${report.figures[0]?.runs.length}`);
  const speeds = table(
    ['WAL of', 'MB', 'wall s', 'CPU s', 'MB/s', 'peak MiB'],
    rows.map(({ workload, megabytes, wallSeconds, cpuSeconds, peakMemoryBytes }) => [
      workload,
      megabytes,
      wallSeconds,
      cpuSeconds,
      megabytes / wallSeconds,
      peakMemoryBytes / MIB,
    ]),
  );
  return {
    details: paragraphs(source, speeds, verdictTable(verdicts)),
    regions: { events: paragraphs(speeds, source) },
    verdicts,
  };
}
