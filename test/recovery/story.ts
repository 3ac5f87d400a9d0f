import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { init, push, restore } from '../../src/index.js';
import { newPath, valueIn, waitUntil } from '../operations/push/scenario.js';
import { type Cluster, startCluster, startClusterAt } from '../support/cluster.js';
import { makeOwnedScratch } from '../support/servers/scratch.js';
import { tempDir } from '../support/temp.js';

const LAUNCHER = fileURLToPath(new URL('../../bin/direct-backup', import.meta.url));

/** A cluster with a table of notes that archives to a new repository, with a verb for each step of a story. */
export async function archivingCluster(
  options: { version?: number; repo?: string; templates?: boolean; archives?: boolean } = {},
) {
  const repo = options.repo ?? (await makeOwnedScratch("it's 100% a repo", await tempDir()));
  await init({ repo });
  const quoted = `'${repo.replaceAll("'", "'\\''").replaceAll('%', '%%')}'`;
  const settings = {
    archive_mode: options.archives === false ? 'off' : 'on',
    archive_command: `${LAUNCHER} wal-push --repo ${quoted} %p`,
    autovacuum: 'off',
  };
  const { version, templates = false } = options;
  const cluster = await startCluster({ version, templates, initdbArgs: ['--wal-segsize=1'], settings });
  await cluster.sql('CREATE TABLE notes (id serial, note text)');
  return {
    cluster,
    repo,
    backUp: (source = cluster) => push({ dir: source.dir, repos: [repo], readers: 1 }),
    dryRun: async (more = {}) => restore({ dir: await newPath(), repo, readers: 1, dryRun: true, ...more }),
    /** Restores, starts the server, and waits until it accepts writes. */
    async recover(more = {}) {
      const result = await restore({ dir: await newPath(), repo, readers: 1, ...more });
      const server = await startClusterAt(result.dir);
      if (!('standby' in more)) await waitUntil(server, 'NOT pg_is_in_recovery()');
      return { ...result, server, notes: await notesIn(server) };
    },
    objectOf: (source: string, name: string) =>
      join(repo, 'wal', source, String(cluster.version), name.slice(0, 16), name),
  };
}

/** Commits a note, and says how to name the moment just after. */
export async function note(cluster: Cluster, text: string) {
  const [{ xid }] = await cluster.sql('INSERT INTO notes (note) VALUES ($1) RETURNING txid_current() AS xid', [text]);
  const time = await valueIn(cluster, "to_json(clock_timestamp()) #>> '{}'");
  return { xid, time, lsn: await valueIn(cluster, 'pg_current_wal_insert_lsn()') };
}

export async function notesIn(cluster: Cluster) {
  return (await cluster.sql('SELECT note FROM notes ORDER BY id')).map((row) => row.note);
}

/** Closes the current segment, waits until it is archived, and returns its name. */
export async function archived(cluster: Cluster): Promise<string> {
  const name = await valueIn(cluster, 'pg_walfile_name(pg_switch_wal())');
  await waitUntil(cluster, `pg_stat_file('pg_wal/archive_status/${name}.done', true) IS DISTINCT FROM NULL`);
  return name;
}
