import { inject } from 'vitest';
import { cleanUpLater } from './cleanup.js';
import { copyDataDirectory, type InitOptions, initDataDirectory } from './servers/data-directory.js';
import { PostgresServer, type Settings } from './servers/postgres-server.js';
import { makeOwnedScratch } from './servers/scratch.js';
import { defaultVersion, hasClientPrograms } from './servers/tools.js';
import { sized } from './soak.js';
import { tempDir } from './temp.js';

export type Cluster = PostgresServer;

/** The major versions under test, oldest first. */
export const POSTGRES_VERSIONS: number[] = inject('postgresVersions');

/** For a test that needs a version's own pg_waldump, pg_resetwal or the like. */
export const CLIENT_VERSIONS: number[] = POSTGRES_VERSIONS.filter(hasClientPrograms);

/** What `startCluster` takes: the newest of those. */
export const DEFAULT_VERSION: number = defaultVersion(POSTGRES_VERSIONS);

/** For a test that the versions in between would only repeat. The long run takes them all. */
export const SAMPLED_VERSIONS: number[] = sized({
  slice: [...new Set([Math.min(...POSTGRES_VERSIONS), Math.max(...POSTGRES_VERSIONS)])],
  soak: POSTGRES_VERSIONS,
});

/** For a slow test that differs by version only in what quicker tests cover. The long run takes them all. */
export const OLDEST_VERSIONS: number[] = sized({ slice: [Math.min(...POSTGRES_VERSIONS)], soak: POSTGRES_VERSIONS });
export const NEWEST_VERSIONS: number[] = sized({ slice: [Math.max(...POSTGRES_VERSIONS)], soak: POSTGRES_VERSIONS });

/** Whether `DEFAULT_VERSION` can summarize WAL. */
export const HAS_SUMMARIES = DEFAULT_VERSION >= 17;

const QUICK_SETTINGS = { fsync: 'off' };

/**
 * Starts a new cluster, by default of `DEFAULT_VERSION`, with `settings` in its postgresql.conf.
 * Clusters made with the same options are clones with one system identifier, unless `distinct` is set.
 * template0 and template1 are two thirds of what a backup would copy, so they are there only with `templates: true`.
 * CREATE DATABASE and a drill need that.
 */
export async function startCluster(
  options: Partial<InitOptions> & { settings?: Settings; distinct?: boolean } = {},
): Promise<Cluster> {
  const init = { templates: false, ...options, version: options.version ?? DEFAULT_VERSION };
  const scratch = await tempDir();
  const dir = await makeOwnedScratch('data', scratch);
  // A copy of a template would share its linked WAL directory with every other copy.
  const linksWal = options.initdbArgs?.some((arg) => /^(-X|--waldir)/.test(arg));
  if (options.distinct || linksWal) await initDataDirectory(dir, init);
  else await copyDataDirectory(dir, init, inject('scratch'));
  const settings = { ...QUICK_SETTINGS, shared_buffers: '32MB', ...options.settings };
  return removedLater(await PostgresServer.start(dir, { scratch, settings, saveSettings: true }));
}

/** Starts a server on an existing data directory, a restored one say, without editing its configuration. */
export async function startClusterAt(
  dir: string,
  options: { version?: number; settings?: Settings } = {},
): Promise<Cluster> {
  const settings = { ...QUICK_SETTINGS, ...options.settings };
  return removedLater(
    await PostgresServer.start(dir, { scratch: await tempDir(), version: options.version, settings }),
  );
}

function removedLater(cluster: Cluster): Cluster {
  cleanUpLater(() => cluster.remove());
  return cluster;
}
