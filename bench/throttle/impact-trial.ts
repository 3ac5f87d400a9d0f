import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { PostgresServer, type Settings } from '../../test/support/servers/postgres-server.js';
import { makeOwnedScratch, makeScratch, removeScratch } from '../../test/support/servers/scratch.js';
import type { Contender } from '../operations/push/contenders.js';
import { timePush } from '../operations/push/timed-push.js';
import { filesUnder } from '../support/files.js';
import { evict, warm } from '../support/page-cache.js';
import { sustainedRate, underLoad, type WorkloadName } from '../support/pgbench.js';
import { watchSteal, withoutStolenTime } from '../support/steal.js';
import { STORES, type StoreName } from '../support/stores.js';
import { latenciesBetween, type Slice, timeline } from './latency.js';

/** No checkpoint but the backup's own, and WAL segments that are recycled rather than created under load. */
const SETTINGS = { autovacuum: 'off', checkpoint_timeout: '1h', min_wal_size: '1GB', max_wal_size: '8GB' };
const SPARE_SEGMENTS = 48;
const LEAD_IN_MS = 2000;
const NO_BACKUP_SECONDS = 10;
export const SLICE_MS = 500;

export interface ImpactContext {
  /** Stopped between trials, and written to. */
  clusterDir: string;
  scratch: string;
  /** In memory if possible, so that pgbench's log is no load on the disk. */
  logScratch: string;
  store: StoreName;
  storeScratch: string;
}

export interface Observation {
  seconds: number;
  /** Sorted, and without the times at which the hypervisor took the CPUs away. */
  latenciesMs: Float64Array;
  /** The same with them. */
  allLatenciesMs: Float64Array;
  timeline: Slice[];
}

export async function calibrate(context: ImpactContext, workload: WorkloadName): Promise<number> {
  const server = await startWarm(context);
  try {
    // A server that has run for a while has segments to recycle. Making one stalls every commit.
    for (let i = 0; i < SPARE_SEGMENTS; i++)
      await server.sql("SELECT pg_create_restore_point('spare'), pg_switch_wal()");
    return await sustainedRate(server, workload);
  } finally {
    await server.stop();
  }
}

/** What pgbench sees during one full backup; without a contender, during none. */
export async function observe(
  contender: Contender | undefined,
  context: ImpactContext,
  load: { workload: WorkloadName; rate: number },
): Promise<Observation> {
  const workDir = await makeOwnedScratch('work', context.scratch);
  const logDir = await makeOwnedScratch('log', context.logScratch);
  const storeDir = await makeScratch('store', context.storeScratch);
  const store = await STORES[context.store](storeDir);
  const server = await startWarm(context, contender?.serverSettings?.(workDir));
  try {
    const arena = { server, store, workDir };
    await contender?.prepare?.(arena);
    const { result, transactions } = await underLoad(server, { ...load, logDir }, async () => {
      await sleep(LEAD_IN_MS);
      const startMs = Date.now();
      const stopWatching = watchSteal();
      const run = contender ? timePush(contender, arena) : sleep(NO_BACKUP_SECONDS * 1000, NO_BACKUP_SECONDS);
      return { startMs, seconds: await run, steal: stopWatching() };
    });
    const { startMs, seconds, steal } = result;
    return {
      seconds,
      latenciesMs: latenciesBetween(withoutStolenTime(transactions, steal), startMs, startMs + seconds * 1000),
      allLatenciesMs: latenciesBetween(transactions, startMs, startMs + seconds * 1000),
      // The first slice has the clients' connecting in it.
      timeline: timeline(transactions, startMs, SLICE_MS).slice(1),
    };
  } finally {
    await server.stop();
    await store.close();
    for (const dir of [workDir, logDir, storeDir]) await removeScratch(dir);
  }
}

/** The shutdown before was a checkpoint, and evicting syncs, so nothing is left to write. */
async function startWarm({ clusterDir, scratch }: ImpactContext, settings?: Settings): Promise<PostgresServer> {
  const server = await PostgresServer.start(clusterDir, { scratch, settings: { ...SETTINGS, ...settings } });
  const relations = await server.sql(
    "SELECT pg_relation_filepath(oid) AS path FROM pg_class WHERE relname ~ '^pgbench_'",
  );
  const workingSet = new Set(relations.map(({ path }) => path));
  const files = (await filesUnder(clusterDir)).filter(({ path }) => workingSet.has(path.replace(/[._].*/, '')));
  await evict([clusterDir]);
  await warm(files.map(({ path }) => join(clusterDir, path)));
  return server;
}
