import { type Duration, parseDuration } from '../duration.js';
import { BackupError } from '../errors.js';
import type { Tuning } from '../pipeline/budget.js';
import { checkCompressLevel } from '../pipeline/compress-level.js';
import type { LockOptions } from '../pipeline/job-lock.js';
import type { KeyOptions, RepositoryInput } from '../pipeline/repository-input.js';
import type { Restraint } from '../pipeline/restraint.js';
import type { JobOptions } from '../progress.js';
import { CHANGE_METHODS, type ChangeMethod } from '../repository/manifest.js';
import { checkSourceName } from '../repository/source-identity.js';

const REPOSITORIES_MAX = 8;

/** What `push` backs up, and where to. */
export interface PushOptions extends JobOptions, KeyOptions, LockOptions, Restraint, Tuning {
  /** A cluster's data directory, or any other directory. */
  readonly dir: string;
  /** The source is read once for all of them. Without any, a directory under the user's data home. */
  readonly repos?: readonly RepositoryInput[] | undefined;
  /** Tells this source from clones that share its system identifier. */
  readonly source?: string | undefined;
  /** A connection string or URL. Without it the server is found from the data directory. */
  readonly dbname?: string | undefined;
  readonly checkpoint?: 'fast' | 'spread' | undefined;
  /** A zstd level. */
  readonly compressLevel?: number | undefined;
  /** Never build on an earlier backup. */
  readonly full?: boolean | undefined;
  /** How an incremental finds what changed. One that is not safe gives way to the next, with a warning. */
  readonly changes?: ChangeMethod | 'auto' | undefined;
  /** Store again whatever lies in older packs, so that a lock on each pack covers the backups that use it. */
  readonly maxPackAge?: Duration | undefined;
}

/** A push that may be skipped, for a job that is scheduled on every server of a cluster. */
export interface PushIfRoleOptions extends PushOptions {
  /** Back up only a running server that has this role, so that every node can run the same job. */
  readonly ifRole?: 'primary' | 'standby' | undefined;
}

export function checkPushOptions(options: PushIfRoleOptions): void {
  const { dir, repos = [], source, checkpoint, compressLevel, ifRole, changes } = options;
  const refuse = (message: string, hint: string): never => {
    throw new BackupError('USAGE', message, { hint });
  };
  if (typeof dir !== 'string' || dir === '') refuse('no directory was given', 'name the directory to back up');
  if (!Array.isArray(repos)) refuse('repos is not a list', 'pass it as repos: [url]');
  if (repos.length > REPOSITORIES_MAX)
    refuse(
      `${repos.length} repositories were given`,
      `push to at most ${REPOSITORIES_MAX} at once, and copy to the others`,
    );
  if (![undefined, 'fast', 'spread'].includes(checkpoint))
    refuse(`unknown checkpoint "${checkpoint}"`, 'use fast or spread');
  if (![undefined, 'primary', 'standby'].includes(ifRole)) refuse(`unknown role "${ifRole}"`, 'use primary or standby');
  if (![undefined, 'auto', ...CHANGE_METHODS].includes(changes))
    refuse(`unknown way to find changes "${changes}"`, 'use auto, content, metadata or wal');
  checkCompressLevel(compressLevel);
  if (options.maxPackAge !== undefined) parseDuration(options.maxPackAge);
  checkSourceName(source);
}
