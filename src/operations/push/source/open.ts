import { opendir } from 'node:fs/promises';
import { fileError, toBackupError, usageError } from '../../../common/errors.js';
import { encodePath, resolveLinks } from '../../../common/paths.js';
import type { IoChoice } from '../../../io/direct-file.js';
import type { ClusterInfo } from '../../../postgres/cluster-info.js';
import { inspectDataDirectory } from '../../../postgres/data-directory.js';
import { readPostmaster } from '../../../postgres/postmaster-pid.js';
import { plainSource } from './plain.js';
import { runningSource } from './running.js';
import type { Source, SourceOptions } from './source.js';
import { stoppedSource } from './stopped.js';

/** Finds out what `dir` is, connects if a server runs on it, and makes every cheap check. Changes nothing. */
export async function openSource(given: SourceOptions): Promise<Source> {
  try {
    given.signal.throwIfAborted();
    const options = { ...given, dir: await realDirectory(given.dir) };
    const cluster = await inspectDataDirectory(options.dir, options.io);
    if (!cluster) {
      if (options.dbname)
        options.warn(
          `${options.dir} is not a PostgreSQL data directory, so it is backed up as plain files and --dbname is not used`,
        );
      return plainSource(options);
    }
    const postmaster = await readPostmaster(options.dir);
    return await (postmaster ? runningSource(cluster, postmaster, options) : stoppedSource(cluster, options));
  } catch (error) {
    throw toBackupError(error, given.signal);
  }
}

/** Goes by the files, so it also works on a node that accepts no connections. One that is starting counts as stopped. */
export async function roleOf(given: string, io: IoChoice | undefined): Promise<ClusterInfo['role']> {
  const dir = await realDirectory(given);
  const cluster = await inspectDataDirectory(dir, io);
  if (!cluster) {
    throw usageError(
      `${dir} is not a PostgreSQL data directory, so it has no role`,
      'name the data directory, or leave out --if-role to back up plain files',
    );
  }
  if (!(await readPostmaster(dir))) return 'stopped';
  if (cluster.control.state === 'in production') return 'primary';
  return cluster.control.state === 'in archive recovery' ? 'standby' : 'stopped';
}

export async function realDirectory(path: string): Promise<string> {
  if (path === '') throw usageError('the directory to back up is an empty string', 'name a directory');
  try {
    const real = await resolveLinks(path);
    await (await opendir(encodePath(real))).close();
    return real;
  } catch (error) {
    throw fileError(error, `back up ${path}`);
  }
}
