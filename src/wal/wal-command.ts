// What wal-push and wal-fetch both begin with.
import { BackupError } from '../errors.js';
import type { IoChoice } from '../io/direct-file.js';
import { resolveGiven } from '../io/real-path.js';
import { type DataDirectory, inspectDataDirectory } from '../postgres/data-directory.js';
import { checkSourceName, identifySource } from '../repository/source-identity.js';

export interface ArchivingCluster {
  readonly cluster: DataDirectory;
  /** The source's id. */
  readonly source: string;
  /**
   * What the launcher (bin/direct-backup) will look for in the spool: it names this run of the postmaster, the
   * arguments and the environment. Null when no launcher would use work done ahead.
   */
  readonly spoolKey: string | null;
}

export async function inspectArchivingCluster(options: {
  readonly dir?: string | undefined;
  readonly source?: string | undefined;
  readonly io?: IoChoice | undefined;
}): Promise<ArchivingCluster> {
  checkSourceName(options.source);
  const dir = await resolveGiven(options.dir ?? '.');
  const cluster = await inspectDataDirectory(dir, options.io);
  if (!cluster) {
    throw new BackupError('USAGE', `${dir} is not a PostgreSQL data directory`, {
      hint: 'run it in the data directory, as PostgreSQL does for archive_command and restore_command',
    });
  }
  const { id } = identifySource({ systemId: cluster.control.systemId, dir }, '', options.source);
  const key = process.env.DIRECT_BACKUP_SPOOL_KEY;
  return { cluster, source: id, spoolKey: key && dir === (await resolveGiven('.')) ? key : null };
}
