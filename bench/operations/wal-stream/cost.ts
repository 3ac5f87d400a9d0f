import { setTimeout as sleep } from 'node:timers/promises';
import { type Bucket, connectToMinio } from '../../../test/support/servers/minio-server.js';
import type { PostgresServer } from '../../../test/support/servers/postgres-server.js';
import { stopProcess } from '../../../test/support/servers/processes.js';
import { figure, paragraphs, table } from '../../report/markdown.js';
import { MIB } from '../../report/units.js';
import { judge, verdictTable } from '../../report/verdicts.js';
import type { Presentation, Report, Suite, SuiteOptions } from '../../suite.js';
import { DISTANCE } from '../../support/distance.js';
import { provenance } from '../../support/machine.js';
import { median, medians } from '../../support/median.js';
import { underLoad } from '../../support/pgbench.js';
import { usageSoFar } from '../../support/process-tree.js';
import { allowedRiseMs } from '../../throttle/impact-report.js';
import { latenciesBetween, percentile } from '../../throttle/latency.js';
import { atSite, type Site, SYNCHRONOUS } from './site.js';

const PGBENCH_SCALE = 10;
/** Commits a second. Eight clients that each wait for the store can do no more than about 100. */
const RATES = { busy: 1000, synchronous: 40 };
const WARM_UP_MS = 5000;
const MEASURED_MS = 20_000;
const ROUND_TRIPS = 21;
const LIMITS = { roundTrips: 2.5, cpuPercent: 5, memoryMiB: 120 };

type Trial = Record<'p50Ms' | 'p99Ms' | 'cpuPercent' | 'peakMiB', number>;

interface Figures {
  roundTripMs: number;
  without: Trial[];
  streamed: Trial[];
  synchronous: Trial[];
}

/** What the service costs the database and its host. archive_command runs throughout. */
export const stream: Suite<Figures> = { measure, present };

function measure({ scratch, rounds }: SuiteOptions): Promise<Figures> {
  return atSite(scratch, PGBENCH_SCALE, async (site) => {
    const figures: Figures = { roundTripMs: await roundTripMs(site), without: [], streamed: [], synchronous: [] };
    const settings = { autovacuum: 'off', checkpoint_timeout: '1h', max_wal_size: '8GB' };
    let server = await site.start(site.dir, settings);
    // Otherwise the first trial would have all the full-page writes.
    await server.sql('UPDATE pgbench_accounts SET abalance = 0 WHERE aid % 50 = 0');
    await trial(site, server, RATES.busy, null);
    for (let round = 1; round <= rounds; round++) {
      figures.without.push(await trial(site, server, RATES.busy, null));
      figures.streamed.push(await trial(site, server, RATES.busy, []));
    }
    await server.stop();
    server = await site.start(site.dir, { ...settings, ...SYNCHRONOUS });
    for (let round = 1; round <= rounds; round++)
      figures.synchronous.push(await trial(site, server, RATES.synchronous, ['--synchronous']));
    await server.remove();
    return figures;
  });
}

/** Without `args` there is no service. */
async function trial(site: Site, server: PostgresServer, rate: number, args: string[] | null): Promise<Trial> {
  const service = args && (await site.startService(site.dir, args));
  const usage = (): ReturnType<typeof usageSoFar> =>
    service?.pid ? usageSoFar(service.pid) : { cpuSeconds: 0, peakMemoryBytes: 0 };
  const load = { workload: 'read-write', rate, logDir: site.memoryDir } as const;
  const { result, transactions } = await underLoad(server, load, async () => {
    await sleep(WARM_UP_MS);
    const [fromMs, before] = [Date.now(), usage()];
    await sleep(MEASURED_MS);
    return { fromMs, toMs: Date.now(), before, after: usage() };
  });
  if (service) await stopProcess(service, 'SIGTERM');
  const { fromMs, toMs, before, after } = result;
  const latencies = latenciesBetween(transactions, fromMs, toMs);
  return {
    p50Ms: percentile(latencies, 50),
    p99Ms: percentile(latencies, 99),
    cpuPercent: (100_000 * (after.cpuSeconds - before.cpuSeconds)) / (toMs - fromMs),
    peakMiB: after.peakMemoryBytes / MIB,
  };
}

/** Of a small write. */
async function roundTripMs({ far }: Site): Promise<number> {
  const { PutObjectCommand } = await import('@aws-sdk/client-s3');
  const bucket = far.bucket as Bucket;
  const client = await connectToMinio(bucket);
  const times: number[] = [];
  while (times.length < ROUND_TRIPS) {
    const startMs = performance.now();
    await client.send(new PutObjectCommand({ Bucket: bucket.bucket, Key: 'round-trip', Body: 'x'.repeat(1000) }));
    times.push(performance.now() - startMs);
  }
  client.destroy();
  return median(times);
}

function present(report: Report<Figures>): Presentation {
  const { figures } = report;
  const [without, streamed, synchronous] = [
    medians(figures.without),
    medians(figures.streamed),
    medians(figures.synchronous),
  ];
  const riseMs = Number(allowedRiseMs(without.p99Ms).toFixed(2));
  const verdicts = [
    judge('rise in p99, ms', streamed.p99Ms - without.p99Ms, { atMost: riseMs }),
    judge('a synchronous transaction, in round trips', synchronous.p50Ms / figures.roundTripMs, {
      atMost: LIMITS.roundTrips,
    }),
    judge("the service's CPU, %", streamed.cpuPercent, { atMost: LIMITS.cpuPercent }),
    judge("the service's memory, MiB", streamed.peakMiB, { atMost: LIMITS.memoryMiB }),
  ];
  const row = (label: string, rate: number, { p50Ms, p99Ms, cpuPercent, peakMiB }: Trial): string[] => [
    label,
    String(rate),
    ...[p50Ms, p99Ms, cpuPercent, peakMiB].map((value) => (value ? figure(value) : '')),
  ];
  const summary = paragraphs(
    table(
      ['wal-stream', 'commits/s', 'p50 ms', 'p99 ms', 'its CPU %', 'its peak MiB'],
      [
        row('none', RATES.busy, without),
        row('every second', RATES.busy, streamed),
        row('`--synchronous`', RATES.synchronous, synchronous),
      ],
    ),
    `A small write to that store took ${figure(figures.roundTripMs)} ms.`,
    provenance(report, `stream --rounds ${figures.streamed.length}`),
  );
  const details = paragraphs(`With ${DISTANCE}:`, summary, verdictTable(verdicts));
  return { details, regions: { stream: summary }, verdicts };
}
