// What wal-push and wal-fetch both begin with.
import { basename, dirname, isAbsolute, join, resolve } from 'node:path';
import { usageError } from '../common/errors.js';
import { exists } from '../common/optional-file.js';
import { resolveGiven } from '../common/paths.js';
import type { IoChoice } from '../io/direct-file.js';
import { type DataDirectory, inspectDataDirectory } from '../postgres/data-directory.js';
import { checkSourceName, identifySource } from '../repository/format/source-identity.js';

export interface ArchivingCluster {
  readonly cluster: DataDirectory;
  /** The source's id. */
  readonly source: string;
  /** PostgreSQL's `%p`, made absolute. */
  readonly path: string;
  /**
   * What the launcher (bin/direct-backup) will look for in the spool: it names this run of the postmaster, the
   * arguments and the environment. Null when no launcher would use work done ahead.
   */
  readonly spoolKey: string | null;
}

export async function inspectArchivingCluster(options: {
  readonly path: string;
  readonly dir?: string | undefined;
  readonly source?: string | undefined;
  readonly io?: IoChoice | undefined;
}): Promise<ArchivingCluster> {
  checkSourceName(options.source);
  const path = isAbsolute(options.path) ? options.path : resolve(await resolveGiven(options.dir ?? '.'), options.path);
  const dir = await resolveGiven(options.dir ?? (await clusterAround(path)) ?? '.');
  const cluster = await inspectDataDirectory(dir, options.io);
  if (!cluster) {
    throw usageError(
      `${dir} is not a PostgreSQL data directory`,
      "run it in the data directory, as PostgreSQL does, or give it a path in that directory's pg_wal",
    );
  }
  const { id } = identifySource({ systemId: cluster.control.systemId, dir }, '', options.source);
  const key = process.env.DIRECT_BACKUP_SPOOL_KEY;
  return { cluster, source: id, path, spoolKey: key && dir === (await resolveGiven('.')) ? key : null };
}

/** pg_rewind and Patroni run the server's commands from wherever they are, with a path into its pg_wal. */
async function clusterAround(path: string): Promise<string | null> {
  const dir = dirname(dirname(path));
  return basename(dirname(path)) === 'pg_wal' && (await exists(join(dir, 'PG_VERSION'))) ? dir : null;
}
