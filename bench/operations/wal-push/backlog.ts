import { existsSync } from 'node:fs';
import { readdir, rename } from 'node:fs/promises';
import { join } from 'node:path';
import { initDataDirectory } from '../../../test/support/servers/data-directory.js';
import { PostgresServer } from '../../../test/support/servers/postgres-server.js';
import { makeOwnedScratch, makeScratch } from '../../../test/support/servers/scratch.js';
import {
  benchDirectory,
  CLUSTERS,
  copyContents,
  DATASET_POSTGRES_VERSION,
  runDatasetScript,
} from '../../datasets/dataset.js';

const BACKLOG_SCALE = 8;
const FULL_SEGMENTS_MIN = 50;

/** The restore point with which the backlog ends. */
export const BACKLOG_END = 'end of the backlog';

/** With archiving on and no command, PostgreSQL keeps every segment and marks it ready. */
export const HOLDING_SETTINGS = { archive_mode: 'on', autovacuum: 'off' };

/** One stopped cluster, before and after it wrote the backlog. */
export interface Backlog {
  beforeDir: string;
  afterDir: string;
  /** Oldest first. All but the last are full. */
  segments: string[];
}

/** The WAL of loading and then aging a small data set, built on first use. */
export async function walBacklog(scratch: string): Promise<Backlog> {
  const dir = join(benchDirectory(), `postgresql-${DATASET_POSTGRES_VERSION}-wal-${BACKLOG_SCALE}`);
  if (!existsSync(dir)) {
    console.error(`Building the backlog of WAL in ${dir}, once (about 1 GiB)`);
    await rename(await buildBacklog(scratch), dir);
  }
  const segments = await readySegments(join(dir, 'after'));
  if (segments.length <= FULL_SEGMENTS_MIN) {
    throw new Error(`${dir} holds only ${segments.length} segments: the data set must write more WAL`);
  }
  return { beforeDir: join(dir, 'before'), afterDir: join(dir, 'after'), segments };
}

/** Those of a cluster that wait for its archiver, oldest first. */
export async function readySegments(dir: string): Promise<string[]> {
  const statuses = await readdir(join(dir, 'pg_wal/archive_status'));
  return statuses.flatMap((name) => /^(\w{24})\.ready$/.exec(name)?.[1] ?? []).sort();
}

async function buildBacklog(scratch: string): Promise<string> {
  const draft = await makeScratch('draft', scratch);
  const dir = await makeOwnedScratch('data', scratch);
  await initDataDirectory(dir, { version: DATASET_POSTGRES_VERSION });
  await copyContents(dir, join(draft, 'before'));
  const settings = { ...HOLDING_SETTINGS, fsync: 'off', shared_buffers: '512MB', wal_recycle: 'off' };
  const server = await PostgresServer.start(dir, { scratch, settings });
  for (const name of CLUSTERS) await runDatasetScript(server, name, BACKLOG_SCALE);
  await server.sql('SELECT pg_create_restore_point($1)', [BACKLOG_END]);
  // Each trial copies this cluster, and needs only its WAL.
  await server.sql('DROP SCHEMA public CASCADE');
  await server.stop();
  await server.remove();
  await rename(dir, join(draft, 'after'));
  return draft;
}
