import { join } from 'node:path';
import { PostgresServer } from '../../../test/support/servers/postgres-server.js';
import { makeOwnedScratch, makeScratch, removeScratch } from '../../../test/support/servers/scratch.js';
import { GIB, MIB } from '../../report/units.js';
import { cachedBytesUnder, evict } from '../../support/page-cache.js';
import { measureCommand, type Usage } from '../../support/process-tree.js';
import { STORES, type StoreName } from '../../support/stores.js';
import type { Contender } from './contenders.js';

export const OPERATIONS = ['push', 'restore'] as const;

export type Operation = (typeof OPERATIONS)[number];

/** Each metric's heading in the table. */
export const METRICS = {
  wallSeconds: 'wall s',
  cpuSecondsPerGiB: 'CPU s/GiB',
  coresBusy: 'cores',
  peakMemoryMiB: 'memory MiB',
  storedMiB: 'stored MiB',
  cacheAddedMiB: 'cache MiB',
  walCacheAddedMiB: 'pg_wal cache MiB',
};

export type Metric = keyof typeof METRICS;
export type Metrics = Record<Metric, number>;

/**
 * One cold backup of the running cluster and one cold restore. The server, the store and the directories are all new,
 * so that no contender inherits another's archiver, cache or unwritten pages.
 */
export async function runTrial(
  contender: Contender,
  options: { clusterDir: string; dataBytes: number; store: StoreName; scratch: string },
): Promise<Record<Operation, Metrics>> {
  const { clusterDir, dataBytes } = options;
  const scratch = await makeScratch('trial', options.scratch);
  const workDir = await makeOwnedScratch('work', scratch);
  const restoredDir = await makeOwnedScratch('restored', scratch);
  const settings = { autovacuum: 'off', ...contender.serverSettings?.(workDir) };
  const [store, server] = await Promise.all([
    STORES[options.store](scratch),
    PostgresServer.start(clusterDir, { scratch, settings }),
  ]);
  const arena = { server, store, workDir };

  async function measureCold(run: () => Promise<Usage>, dataDir: string): Promise<Metrics> {
    await evict([clusterDir, scratch]);
    const before = await cacheOf(dataDir, store.localDirs);
    const usage = await run();
    const after = await cacheOf(dataDir, store.localDirs);
    return {
      wallSeconds: usage.wallSeconds,
      cpuSecondsPerGiB: usage.cpuSeconds / (dataBytes / GIB),
      coresBusy: usage.cpuSeconds / usage.wallSeconds,
      peakMemoryMiB: usage.peakMemoryBytes / MIB,
      storedMiB: (await store.storedBytes()) / MIB,
      cacheAddedMiB: (after.otherBytes - before.otherBytes) / MIB,
      walCacheAddedMiB: (after.walBytes - before.walBytes) / MIB,
    };
  }

  try {
    await contender.prepare?.(arena);
    const expected = await fingerprint(server);
    const push = await measureCold(() => measureCommand(contender.push(arena)), clusterDir);
    await server.stop();
    const restore = await measureCold(() => measureCommand(contender.restore(arena, restoredDir)), restoredDir);

    const recovery = await contender.prepareRecovery?.(arena, restoredDir);
    // The copy is thrown away, so the sync of every file with which recovery begins would only cost time.
    const restoredSettings = { ...recovery, archive_mode: 'off', fsync: 'off' };
    const restored = await PostgresServer.start(restoredDir, { scratch, settings: restoredSettings });
    const actual = await fingerprint(restored).finally(() => restored.remove());
    if (actual !== expected) throw new Error(`${contender.name} restored ${actual} instead of ${expected}`);
    return { push, restore };
  } finally {
    await server.stop();
    await store.close();
    await removeScratch(scratch);
  }
}

/** pg_wal is counted apart: the server itself fills a segment, through the cache, at each end of any hot backup. */
async function cacheOf(dataDir: string, otherDirs: string[]): Promise<{ walBytes: number; otherBytes: number }> {
  const walBytes = await cachedBytesUnder([join(dataDir, 'pg_wal')]);
  return { walBytes, otherBytes: await cachedBytesUnder([dataDir, ...otherDirs], { skip: 'pg_wal' }) };
}

/** Enough to catch a restore that is fast because it is incomplete, without filling the server's buffers. */
async function fingerprint(server: PostgresServer): Promise<string> {
  const rows = await server.sql(`SELECT sum(pg_relation_size(oid)) AS bytes, (SELECT max(id) FROM orders) AS last_order
    FROM pg_class WHERE relnamespace = 'public'::regnamespace`);
  return JSON.stringify(rows);
}
