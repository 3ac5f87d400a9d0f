// The two ways in which a fetch can end well, for wal-fetch and its prefetcher alike.
import { randomUUID } from 'node:crypto';
import { writeFile } from 'node:fs';
import { chmod, readdir, rename, rm } from 'node:fs/promises';
import { basename, dirname, join } from 'node:path';
import { promisify } from 'node:util';
import { BackupError, fileError } from '../common/errors.js';
import { encodePath } from '../common/paths.js';
import { clusterModes } from '../postgres/data-directory.js';
import { onlyDamage } from '../repository/format/damage.js';
import { walPrefix } from '../repository/format/layout.js';
import type { ListedBackup, Repository } from '../repository/repository.js';
import { findArchives } from './archive.js';

const SOURCES_SHOWN_MAX = 10;
const TEMPORARY_SUFFIX = /^\.[0-9a-f-]{36}\.tmp$/;
/** The one in fs/promises writes in slices, and each slice would wait for this thread to decode another segment. */
const writeAtOnce = promisify(writeFile);

/**
 * Gives `path` the whole content or leaves it alone. The write is buffered because PostgreSQL is about to read the
 * file, and synced because PostgreSQL would otherwise stop replaying to do that. It becomes one of the files of the
 * cluster in `dataDir`, so it takes their mode, whatever the umask.
 */
export async function deliver(content: Buffer, path: string, dataDir: string): Promise<void> {
  const temporary = encodePath(`${path}.${randomUUID()}.tmp`);
  try {
    await writeAtOnce(temporary, content, { flag: 'wx', mode: 0o600, flush: true });
    await chmod(temporary, clusterModes(dataDir).file);
    await rename(temporary, encodePath(path));
  } catch (error) {
    await rm(temporary, { force: true }).catch(() => {});
    throw fileError(error, `write ${path}`);
  }
}

/** Removes what a killed `deliver` to this path left. PostgreSQL never clears a name that it does not know from pg_wal. */
export async function clearTemporaries(path: string): Promise<void> {
  const [directory, own] = [dirname(path), basename(path)];
  for (const name of await readdir(encodePath(directory)).catch(() => [])) {
    const isTemporary = name.startsWith(own) && TEMPORARY_SUFFIX.test(name.slice(own.length));
    if (isTemporary) await rm(encodePath(join(directory, name))).catch(() => {});
  }
}

/**
 * Throws unless an absent object means that the file was never archived. PostgreSQL takes a miss for the end of WAL,
 * and an empty mount point, another cluster's repository or a wrong --source would make every file one.
 * Returns whether the repository holds anything of this source.
 */
export async function confirmMiss(repository: Repository, source: string, version: number): Promise<boolean> {
  await repository.mustExist();
  const { storage } = repository;
  if (await holdsWal(repository, source, version)) return true;
  const backups = await repository.listBackups(source);
  const dependent = await findDependent(repository, backups, version);
  // The first WAL, and a backup that needs it, may both have come since the first look.
  if (dependent && !(await holdsWal(repository, source, version))) {
    throw new BackupError(
      'STORAGE_UNAVAILABLE',
      `${storage.url} shows no WAL in ${walPrefix(source, version)}, though backup ${dependent.id} left its WAL there`,
      {
        hint: 'mount the volume that holds the WAL; if it is lost, `direct-backup verify` shows which backups are affected',
      },
    );
  }
  if (backups.length > 0) return true;
  const held = [...(await repository.listBackups()), ...(await findArchives(repository))];
  const others = [...new Set(held.map((item) => item.source))];
  // A new repository has nothing that could be missed.
  if (others.length === 0) return false;
  throw new BackupError(
    'SOURCE_NOT_FOUND',
    `${storage.url} has no backup and no PostgreSQL ${version} WAL of the source ${source}, ` +
      `only of ${others.slice(0, SOURCES_SHOWN_MAX).join(', ')}`,
    { hint: 'give the --repo and --source that archive_command has; a name is the part after the first dot' },
  );
}

async function holdsWal({ storage, signal }: Repository, source: string, version: number): Promise<boolean> {
  for await (const _object of storage.list(walPrefix(source, version), { signal })) return true;
  return false;
}

/** The newest of these backups that needs WAL from the archive. No prune takes that while the backup is there. */
async function findDependent(
  repository: Repository,
  backups: readonly ListedBackup[],
  version: number,
): Promise<ListedBackup | null> {
  for (const backup of backups.toReversed()) {
    const summary = await repository.readSummary(backup).catch((error: unknown) => void onlyDamage(error));
    if (summary?.postgres?.version === version && summary.postgres.archivedUntilLsn !== null) return backup;
  }
  return null;
}
