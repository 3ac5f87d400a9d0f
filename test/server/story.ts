import { readdir, rename } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import { drill, init, push, type RestoreOptions, restore, walPush } from '../../src/index.js';
import { newPath, valueIn, waitUntil } from '../operations/push/scenario.js';
import { notesIn } from '../recovery/story.js';
import { LAUNCHER_PATH } from '../support/cli.js';
import { type Cluster, startCluster, startClusterAt } from '../support/cluster.js';
import type { Settings } from '../support/servers/postgres-server.js';
import { outcomeOf } from '../support/servers/processes.js';
import { makeOwnedScratch } from '../support/servers/scratch.js';
import { postgresProgram } from '../support/servers/tools.js';
import { tempDir } from '../support/temp.js';

export type Story = Awaited<ReturnType<typeof beginStory>>;
type More = Partial<RestoreOptions>;

interface Setting {
  settings?: Settings;
  initdbArgs?: string[];
  templates?: boolean;
  /** The server runs `wal-push` itself. Otherwise its WAL waits for `ship`, so that a test can get at it first. */
  archives?: boolean;
}

/** A cluster with a table of notes and a new repository, with a verb for each step of a story. */
export async function beginStory(version: number, setting: Setting = {}) {
  const { initdbArgs = ['--wal-segsize=1'], templates = false } = setting;
  const repo = await makeOwnedScratch('repo', await tempDir());
  await init({ repo });
  const settings = {
    archive_mode: 'on',
    archive_command: setting.archives ? `${LAUNCHER_PATH} wal-push --repo ${repo} %p` : '',
    autovacuum: 'off',
    ...setting.settings,
  };
  const cluster = await startCluster({ version, templates, initdbArgs, settings });
  await cluster.sql('CREATE TABLE notes (id serial, note text)');
  const pgBin = programsOf(version);

  const restoreTo = async (more: More = {}) => restore({ dir: await newPath(), repo, readers: 1, pgBin, ...more });
  const store = (name: string, source = cluster) => walPush({ dir: source.dir, path: `pg_wal/${name}`, repos: [repo] });
  /** Archives what waits, as the server's archiver would, and returns the warnings. */
  const shipWaiting = async (source = cluster) => {
    const warnings: string[] = [];
    for (const name of await waitingIn(source)) {
      warnings.push(...(await store(name, source)).warnings);
      await markDone(source, name);
    }
    return warnings;
  };
  /** Restores, starts the server, and waits until it accepts writes, unless it is a standby. */
  const recover = async (more: More = {}) => {
    const result = await restoreTo(more);
    const server = await startClusterAt(result.dir);
    if (!more.standby) await waitUntil(server, 'NOT pg_is_in_recovery()');
    return { ...result, server, notes: await notesIn(server) };
  };
  return {
    cluster,
    repo,
    restoreTo,
    recover,
    store,
    shipWaiting,
    backUp: (source = cluster) => push({ dir: source.dir, repos: [repo], readers: 1, checkpoint: 'fast' }),
    drill: async () => drill({ repo, pgBin, readers: 1, scratch: await tempDir(), query: 'TABLE notes' }),
    /** Closes the current segment, archives all that waits, and returns that segment's name. */
    async ship(source = cluster) {
      const name = await closeSegment(source);
      await shipWaiting(source);
      return name;
    },
    async notesAt(more: More = {}) {
      const { server, notes } = await recover(more);
      await server.stop('immediate');
      return notes;
    },
    /** Starts a server that is expected to give up, and returns its log. */
    async failToStart(dir: string) {
      const args = ['-D', dir, '-k', await cluster.ownedDir(), '-c', 'listen_addresses=', '-c', 'fsync=off'];
      const { status, stderr } = await outcomeOf(cluster.spawn('postgres', args));
      if (status === 0) throw new Error(`the server ended well:\n${stderr}`);
      return stderr;
    },
    /** The path of an archived file. */
    async objectOf(name: string) {
      const paths = await readdir(join(repo, 'wal'), { recursive: true });
      const path = paths.find((one) => one.endsWith(`/${name}`));
      if (!path) throw new Error(`${name} is not archived`);
      return join(repo, 'wal', path);
    },
  };
}

export function programsOf(version: number): string {
  return dirname(postgresProgram(version, 'postgres'));
}

export function closeSegment(cluster: Cluster): Promise<string> {
  return valueIn(cluster, 'pg_walfile_name(pg_switch_wal())');
}

export async function waitingIn({ dir }: Cluster): Promise<string[]> {
  const names = await readdir(join(dir, 'pg_wal/archive_status'));
  return names.flatMap((name) => /^(.*)\.ready$/.exec(name)?.[1] ?? []).sort();
}

export function markDone({ dir }: Cluster, name: string): Promise<void> {
  const path = join(dir, 'pg_wal/archive_status', name);
  return rename(`${path}.ready`, `${path}.done`);
}

export async function restartWith(cluster: Cluster, settings: Settings): Promise<void> {
  for (const [name, value] of Object.entries(settings)) await cluster.sql(`ALTER SYSTEM SET ${name} = '${value}'`);
  await cluster.stop();
  await cluster.start();
}

/** The one that it writes on. */
export async function timelineOf(cluster: Cluster): Promise<number> {
  return Number.parseInt((await valueIn(cluster, 'pg_walfile_name(pg_current_wal_insert_lsn())')).slice(0, 8), 16);
}
