import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { PostgresServer, type Settings } from '../../test/support/servers/postgres-server.js';
import { makeOwnedScratch, makeScratch, removeScratch } from '../../test/support/servers/scratch.js';
import type { Arena, Contender } from '../operations/push/contenders.js';
import { timePush } from '../operations/push/timed-push.js';
import { filesUnder } from '../support/files.js';
import { evict, warm } from '../support/page-cache.js';
import { sustainedRate, underLoad } from '../support/pgbench.js';
import { STORES } from '../support/stores.js';
import type { ImpactCase } from './impact-cases.js';
import { latenciesBetween, percentile, type Slice, timeline } from './latency.js';

/** No checkpoint but the backup's own, and WAL segments that are recycled rather than created under load. */
const SETTINGS = { autovacuum: 'off', checkpoint_timeout: '1h', min_wal_size: '1GB', max_wal_size: '8GB' };
const SPARE_SEGMENTS = 48;
const LEAD_IN_MS = 1000;
const NO_BACKUP_SECONDS = 4;
export const SLICE_MS = 500;

export interface ImpactContext extends ImpactCase {
  /** Stopped between trials, and written to. */
  clusterDir: string;
  scratch: string;
  /** Also for pgbench's log, so that it is no load on the disk. */
  memoryScratch: string;
}

/** Of every transaction that was due meanwhile. */
export interface Trial {
  seconds: number;
  p50Ms: number;
  p99Ms: number;
  worstMs: number;
  timeline: Slice[];
}

/** A server that has run for a while has segments to recycle. Making one stalls every commit, and the disk. */
export async function addSpareSegments(clusterDir: string, scratch: string): Promise<void> {
  const server = await PostgresServer.start(clusterDir, { scratch, settings: SETTINGS });
  for (let i = 0; i < SPARE_SEGMENTS; i++) await server.sql("SELECT pg_create_restore_point('spare'), pg_switch_wal()");
  await server.stop();
}

/** The rate that the server sustains. */
export async function calibrate(context: ImpactContext): Promise<number> {
  const server = await startServer(context);
  try {
    return await sustainedRate(server, context.workload);
  } finally {
    await server.stop();
  }
}

/** What pgbench sees during one full backup; without a contender, during none. */
export function observe(contender: Contender | undefined, context: ImpactContext, rate: number): Promise<Trial> {
  return inArena(contender, context, async (arena, logDir) => {
    const { result, transactions } = await underLoad(arena.server, { ...context, rate, logDir }, async () => {
      await sleep(LEAD_IN_MS);
      const startMs = Date.now();
      const run = contender ? timePush(contender, arena) : sleep(NO_BACKUP_SECONDS * 1000, NO_BACKUP_SECONDS);
      return { startMs, seconds: await run };
    });
    const { startMs, seconds } = result;
    const latenciesMs = latenciesBetween(transactions, startMs, startMs + seconds * 1000);
    return {
      seconds,
      p50Ms: percentile(latenciesMs, 50),
      p99Ms: percentile(latenciesMs, 99),
      worstMs: percentile(latenciesMs, 100),
      // The first slice has the clients' connecting in it.
      timeline: timeline(transactions, startMs, SLICE_MS).slice(1),
    };
  });
}

/** The seconds of the same backup with no load. */
export function timeIdlePush(contender: Contender, context: ImpactContext): Promise<number> {
  return inArena(contender, context, (arena) => timePush(contender, arena));
}

async function inArena<Result>(
  contender: Contender | undefined,
  context: ImpactContext,
  use: (arena: Arena, logDir: string) => Promise<Result>,
): Promise<Result> {
  const { place, scratch, memoryScratch } = context;
  const workDir = await makeOwnedScratch('work', scratch);
  const logDir = await makeOwnedScratch('log', memoryScratch);
  const storeDir = await makeScratch('store', place === 'memory' ? memoryScratch : scratch);
  const store = await STORES[place === 'memory' ? 'directory' : place](storeDir);
  const server = await startServer(context, contender?.serverSettings?.(workDir));
  try {
    const arena = { server, store, workDir };
    await contender?.prepare?.(arena);
    return await use(arena, logDir);
  } finally {
    await server.stop();
    await store.close();
    for (const dir of [workDir, logDir, storeDir]) await removeScratch(dir);
  }
}

/** The shutdown before was a checkpoint, and evicting syncs, so nothing is left to write. */
async function startServer(
  { clusterDir, scratch, tables }: ImpactContext,
  settings?: Settings,
): Promise<PostgresServer> {
  const server = await PostgresServer.start(clusterDir, { scratch, settings: { ...SETTINGS, ...settings } });
  const relations = await server.sql(
    "SELECT pg_relation_filepath(oid) AS path FROM pg_class WHERE relname ~ '^pgbench_'",
  );
  const workingSet = new Set(relations.map(({ path }) => path));
  const files = (await filesUnder(clusterDir)).filter(({ path }) => workingSet.has(path.replace(/[._].*/, '')));
  await evict([clusterDir]);
  if (tables === 'cached') await warm(files.map(({ path }) => join(clusterDir, path)));
  return server;
}
