import { spawn } from 'node:child_process';
import { existsSync } from 'node:fs';
import { readFile, rename } from 'node:fs/promises';
import { userInfo } from 'node:os';
import { join } from 'node:path';
import { checkoutPath } from '../../scripts/checkout.js';
import { initDataDirectory } from '../../test/support/servers/data-directory.js';
import { PostgresServer } from '../../test/support/servers/postgres-server.js';
import { successOf } from '../../test/support/servers/processes.js';
import { makeOwnedScratch } from '../../test/support/servers/scratch.js';
import { ownDirectory } from '../../test/support/servers/tools.js';

/** The newest that Debian 12's pgBackRest, 2.45, supports. */
export const DATASET_POSTGRES_VERSION = 15;

export const CLUSTERS = ['fresh', 'aged'] as const;

export type ClusterName = (typeof CLUSTERS)[number];

const LOAD_SETTINGS = { fsync: 'off', shared_buffers: '512MB' };
/** Autovacuum would free space at moments of its own choosing, and so change where new rows land. */
const AGING_SETTINGS = { ...LOAD_SETTINGS, max_wal_size: '4GB', autovacuum: 'off' };

/** Holds the data sets, the results and each run's scratch files: the disk that is measured. */
export function benchDirectory(): string {
  return ownDirectory(process.env.DIRECT_BACKUP_BENCH_DIR || `/var/tmp/direct-backup-bench-${userInfo().uid}`);
}

/** The data directory of a stopped cluster, built on first use. Fresh is dataset.sql; aged is that after aging.sql. */
export async function datasetCluster(name: ClusterName, scale: number, scratch: string): Promise<string> {
  const aged = name === 'aged';
  const dir = join(benchDirectory(), `postgresql-${DATASET_POSTGRES_VERSION}-scale-${scale}${aged ? '-aged' : ''}`);
  if (existsSync(dir)) return dir;

  const draft = await makeOwnedScratch('draft', scratch);
  if (aged) await copyContents(await datasetCluster('fresh', scale, scratch), draft);
  else await initDataDirectory(draft, { version: DATASET_POSTGRES_VERSION });
  console.error(`Building the ${name} data set in ${dir}, once (about ${scale * 50} MiB)`);
  const server = await PostgresServer.start(draft, { scratch, settings: aged ? AGING_SETTINGS : LOAD_SETTINGS });
  await runDatasetScript(server, name, scale);
  await server.stop();
  // Loading leaves gigabytes of recycled WAL, which no backup reads. Dropping it is safe after a clean shutdown.
  await server.run('pg_resetwal', [draft]);
  await server.run('initdb', ['--sync-only', draft]);
  await server.remove();
  await rename(draft, dir);
  return dir;
}

/** Fresh loads an empty cluster; aged goes on from there. */
export async function runDatasetScript(server: PostgresServer, name: ClusterName, scale: number): Promise<void> {
  const script = await readFile(
    checkoutPath(name === 'aged' ? 'bench/datasets/aging.sql' : 'bench/datasets/dataset.sql'),
  );
  const psql = server.spawn('psql', ['--quiet', '--no-psqlrc', `--set=scale=${scale}`]);
  psql.stdin.write(script);
  await successOf(psql);
}

/** Real copies: files that shared their blocks would be read from the drive's own cache. */
export async function copyContents(from: string, to: string): Promise<void> {
  if (existsSync(join(from, 'postmaster.pid'))) throw new Error(`Cannot copy ${from}: stop the server that runs on it`);
  await successOf(spawn('cp', ['--archive', '--reflink=never', '--no-target-directory', from, to]));
}
