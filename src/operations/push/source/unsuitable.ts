// Directories whose plain copy would pass for a good backup of a database, and is none.
import { hostname } from 'node:os';
import { join } from 'node:path';
import { describeBackups } from '../../../archive/cluster-history.js';
import { BackupError } from '../../../common/errors.js';
import { listNames } from '../../../common/live-files.js';
import { isClusterSource, type SourceIdentity } from '../../../repository/format/source-identity.js';
import type { ListedBackup, Repository } from '../../../repository/repository.js';

const MOUNT_HINT = 'check that its volume is mounted, and that it is the data directory (SHOW data_directory)';
const CLUSTER_DIRECTORIES = ['pg_wal', 'pg_xact', 'pg_multixact', 'pg_subtrans', 'pg_tblspc', 'pg_twophase'];
/** Common names, which count only if they hold nothing or what PostgreSQL would put there. */
const RELATION_DIRECTORIES = ['base', 'global'];

export function emptyDirectory(dir: string): BackupError {
  return new BackupError('SOURCE_UNSUITABLE', `${dir} holds no files, so there is nothing to back up`, {
    hint: `${MOUNT_HINT}; to back up a directory that is meant to be empty, put a file in it`,
  });
}

export function runningInside(dir: string, cluster: string, why: string): BackupError {
  return new BackupError(
    'SOURCE_UNSUITABLE',
    `${dir} holds the PostgreSQL cluster ${cluster}, which ${why}; a plain copy of it could not be restored`,
    { hint: `back up ${cluster} itself, and the other directories one by one; or stop its server cleanly first` },
  );
}

/** `names` are those in `dir`, which has neither PG_VERSION nor pg_control. */
export function refuseRemains(dir: string, names: readonly string[]): void {
  const holdsRelations = (name: string): boolean => {
    const inside = listNames(join(dir, name));
    return inside !== null && (inside.length === 0 || inside.some((one) => /^(\d+$|pg_filenode\.map$)/.test(one)));
  };
  const remains = names.filter(
    (name) => CLUSTER_DIRECTORIES.includes(name) || (RELATION_DIRECTORIES.includes(name) && holdsRelations(name)),
  );
  if (remains.length < 2) return;
  throw new BackupError(
    'SOURCE_UNSUITABLE',
    `${dir} is what is left of a PostgreSQL cluster: it has ${remains.join(', ')}, but no PG_VERSION`,
    { hint: `${MOUNT_HINT}; to keep the remains as plain files, move them into a subdirectory` },
  );
}

/** The backup that shows a plain directory, under one of these paths, to have been a cluster. */
export async function findFormerCluster(
  repository: Repository,
  identity: SourceIdentity,
  paths: readonly string[],
): Promise<ListedBackup | undefined> {
  const all = await repository.listBackups();
  // Each push thus looks only at what was committed since the last.
  const since = all.findLast(({ source }) => source === identity.id)?.committedAt ?? 0;
  const candidates = all.filter(({ source, committedAt }) => isClusterSource(source) && committedAt >= since);
  return (await describeBackups(repository, candidates, () => {})).findLast(
    ({ summary }) =>
      paths.includes(summary.dir) &&
      // A container gets a new host name each time, and keeps its --source.
      (summary.host === hostname() || (identity.name !== null && summary.source.name === identity.name)),
  );
}

export function formerCluster(dir: string, former: ListedBackup): BackupError {
  return new BackupError(
    'SOURCE_UNSUITABLE',
    `${dir} was a PostgreSQL cluster when backup ${former.id} was taken, and is none now`,
    {
      hint: `${MOUNT_HINT}; to back it up as plain files, use another repository, or delete that cluster's backups with \`direct-backup forget --source ${former.source}\``,
    },
  );
}
