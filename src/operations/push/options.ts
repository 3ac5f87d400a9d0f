import { checkCompressLevel } from '../../codec/zstd.js';
import { type Duration, parseDuration, parseWait, readDuration } from '../../common/duration.js';
import { usageError } from '../../common/errors.js';
import type { JobOptions } from '../../common/progress.js';
import type { Restraint } from '../../job/job.js';
import type { LockOptions } from '../../job/lock.js';
import { CHANGE_METHODS, type ChangeMethod } from '../../repository/format/manifest.js';
import { checkSourceName } from '../../repository/format/source-identity.js';
import type { KeyOptions, RepositoryInput } from '../../repository/input.js';
import type { Tuning } from '../../workers/memory-plan.js';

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
  /** direct-backup's own configuration files, without secrets, which a cluster's backup keeps for `adopt`. */
  readonly configFiles?: readonly { readonly path: string; readonly text: string }[] | undefined;
}

/** A push that may be skipped, for a job that is scheduled on every server of a cluster. */
export interface PushIfRoleOptions extends PushOptions {
  /**
   * Back up only a running server that has this role, so that every node can run the same job. With `prefer-standby` one
   * node does: a standby that is caught up, or else the primary.
   */
  readonly ifRole?: 'primary' | 'standby' | 'prefer-standby' | undefined;
  /** With `prefer-standby`, how long a primary waits for a standby to begin. Without a wait it steps in at its next run. */
  readonly standbyWait?: Duration | undefined;
}

export function checkPushOptions(options: PushIfRoleOptions): void {
  const { dir, repos = [], source, checkpoint, compressLevel, ifRole, changes } = options;
  if (typeof dir !== 'string' || dir === '')
    throw usageError('no directory was given', 'name the directory to back up');
  if (!Array.isArray(repos)) throw usageError('repos is not a list', 'pass it as repos: [url]');
  if (repos.length > REPOSITORIES_MAX)
    throw usageError(
      `${repos.length} repositories were given`,
      `push to at most ${REPOSITORIES_MAX} at once, and copy to the others`,
    );
  if (![undefined, 'fast', 'spread'].includes(checkpoint))
    throw usageError(`unknown checkpoint "${checkpoint}"`, 'use fast or spread');
  if (![undefined, 'primary', 'standby', 'prefer-standby'].includes(ifRole))
    throw usageError(`unknown role "${ifRole}"`, 'use primary, standby or prefer-standby');
  readDuration('standbyWait', options.standbyWait ?? 0, parseWait);
  if (![undefined, 'auto', ...CHANGE_METHODS].includes(changes))
    throw usageError(`unknown way to find changes "${changes}"`, 'use auto, content, metadata or wal');
  checkCompressLevel(compressLevel);
  if (options.maxPackAge !== undefined) parseDuration(options.maxPackAge);
  checkSourceName(source);
}
