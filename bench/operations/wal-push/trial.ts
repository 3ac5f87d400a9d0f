import { existsSync } from 'node:fs';
import { writeFile } from 'node:fs/promises';
import { delimiter, dirname, join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import pg from 'pg';
import { checkoutPath } from '../../../scripts/checkout.js';
import { PostgresServer, type Settings } from '../../../test/support/servers/postgres-server.js';
import { makeOwnedScratch, makeScratch, removeScratch } from '../../../test/support/servers/scratch.js';
import { copyContents } from '../../datasets/dataset.js';
import { MIB } from '../../report/units.js';
import { evict } from '../../support/page-cache.js';
import { measureCommand } from '../../support/process-tree.js';
import { STORES } from '../../support/stores.js';
import {
  type Arena,
  BASELINE_CONTENDER,
  directBackupCommand,
  directBackupEnvironment,
  pgBackRestForServer,
  quoteForArchiveCommand,
  WAL_G_CONTENDER,
  walGForServer,
} from '../push/contenders.js';
import { BACKLOG_END, type Backlog, HOLDING_SETTINGS } from './backlog.js';
import type { ArchiverName, WalRun } from './report.js';

const POLL_INTERVAL_MS = 20;
const TIMEOUT_MS = 300_000;

export interface Archiver {
  /** Set-up that a user does once; not measured. */
  prepare(arena: Arena): Promise<unknown>;
  archiveCommand(arena: Arena): string;
  /** For segments that come one at a time, if another command suits that better. */
  steadyCommand?(arena: Arena): string;
  restoreCommand(arena: Arena, dir: string): string;
}

export const ARCHIVERS: Record<ArchiverName, Archiver> = {
  ours: {
    prepare: (arena) => measureCommand({ ...directBackupCommand(arena, ['init']), user: arena.server.owner }),
    archiveCommand: ({ store }) => `direct-backup wal-push --repo ${quoteForArchiveCommand(store.url)} %p`,
    restoreCommand: ({ store }) => `direct-backup wal-fetch --repo ${quoteForArchiveCommand(store.url)} %f %p`,
  },
  baseline: {
    prepare: async (arena) => BASELINE_CONTENDER.prepare?.(arena),
    archiveCommand: ({ workDir }) => `${asyncPgBackRest(workDir, [])} archive-push %p`,
    restoreCommand: ({ workDir }, dir) => `${asyncPgBackRest(workDir, [`--pg1-path=${dir}`])} archive-get %f %p`,
    steadyCommand: ({ workDir }) => `${pgBackRestForServer(workDir, [])} archive-push %p`,
  },
  walG: {
    prepare: async (arena) => WAL_G_CONTENDER.prepare?.(arena),
    archiveCommand: ({ workDir }) => `${walGForServer(workDir)} wal-push %p`,
    restoreCommand: ({ workDir }) => `${walGForServer(workDir)} wal-fetch %f %p`,
  },
};

/** One server archives the backlog from a cold cache into a new MinIO, and another replays it from there. */
export async function runWalTrial(
  name: ArchiverName,
  backlog: Backlog,
  parent: string,
): Promise<Omit<WalRun, 'steadyCpuMs'>> {
  const archiver = ARCHIVERS[name];
  const scratch = await makeScratch('trial', parent);
  const workDir = await makeOwnedScratch('work', scratch);
  const [primaryDir, replayDir] = [join(scratch, 'primary'), join(scratch, 'replay')];
  const [store] = await Promise.all([
    STORES.s3(scratch),
    copyContents(backlog.afterDir, primaryDir),
    copyContents(backlog.beforeDir, replayDir),
  ]);
  const env = archiverEnvironment({ store, workDir });
  const start = (dir: string, settings: Settings): Promise<PostgresServer> =>
    withEnvironment(env, () => PostgresServer.start(dir, { scratch, settings }));
  const servers: PostgresServer[] = [];
  try {
    const arena = { server: await start(primaryDir, HOLDING_SETTINGS), store, workDir };
    servers.push(arena.server);
    await archiver.prepare(arena);
    await evict([scratch]);
    const drainSeconds = await drain(arena.server, archiver.archiveCommand(arena), backlog);
    await arena.server.stop('immediate');

    await writeFile(join(replayDir, 'recovery.signal'), '');
    await evict([scratch]);
    const startMs = performance.now();
    const replaying = await start(replayDir, {
      restore_command: archiver.restoreCommand(arena, replayDir),
      recovery_target_name: BACKLOG_END,
      shared_buffers: '512MB',
    });
    servers.push(replaying);
    await waitForTarget(replaying);
    const replaySeconds = (performance.now() - startMs) / 1000;
    return { drainSeconds, replaySeconds, storedMiB: (await store.storedBytes()) / MIB };
  } finally {
    for (const server of servers) await server.remove();
    await store.close();
    await removeScratch(scratch);
  }
}

export function archiverEnvironment(place: Omit<Arena, 'server'>): NodeJS.ProcessEnv {
  const PATH = [checkoutPath('bin'), dirname(process.execPath), process.env.PATH].join(delimiter);
  return { ...directBackupEnvironment(place), PATH };
}

async function drain(server: PostgresServer, command: string, { segments }: Backlog): Promise<number> {
  await server.sql(`ALTER SYSTEM SET archive_command = ${pg.escapeLiteral(command)}`);
  const startMs = performance.now();
  await server.sql('SELECT pg_reload_conf()');
  // PostgreSQL archives the oldest first.
  const lastReady = join(server.dir, 'pg_wal/archive_status', `${segments.at(-1)}.ready`);
  await waitUntil(server, 'archiving', () => !existsSync(lastReady) || server.log().includes('archive command failed'));
  const seconds = (performance.now() - startMs) / 1000;
  if (server.log().includes('archive command failed')) throw failure(server, 'archiving failed');
  return seconds;
}

/** A server that runs out of WAL before its target shuts down, so one that pauses has replayed everything. */
async function waitForTarget(server: PostgresServer): Promise<void> {
  try {
    const session = await server.connect();
    await waitUntil(
      server,
      'replay',
      async () => (await session.query('SELECT pg_is_wal_replay_paused() AS yes')).rows[0].yes,
    );
    await session.end();
  } catch (error) {
    throw failure(server, `replay failed (${error})`);
  }
}

async function waitUntil(
  server: PostgresServer,
  what: string,
  isDone: () => boolean | Promise<boolean>,
): Promise<void> {
  const deadlineMs = Date.now() + TIMEOUT_MS;
  while (!(await isDone())) {
    if (Date.now() > deadlineMs) throw failure(server, `${what} did not finish`);
    await sleep(POLL_INTERVAL_MS);
  }
}

function failure(server: PostgresServer, what: string): Error {
  return new Error(`${what}:\n${server.log().slice(-2000)}`);
}

function asyncPgBackRest(workDir: string, options: string[]): string {
  return pgBackRestForServer(workDir, ['--archive-async', `--spool-path=${workDir}`, ...options]);
}

/** A server passes on to its commands the environment that it was started in. */
export async function withEnvironment<Result>(env: NodeJS.ProcessEnv, run: () => Promise<Result>): Promise<Result> {
  const saved = process.env;
  process.env = { ...saved, ...env };
  try {
    return await run();
  } finally {
    process.env = saved;
  }
}
