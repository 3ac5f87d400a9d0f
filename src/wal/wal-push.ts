import { resolve } from 'node:path';
import { FrameCodec } from '../codec/frame-codec.js';
import { BackupError, toBackupError } from '../errors.js';
import type { Tuning } from '../pipeline/budget.js';
import { checkCompressLevel } from '../pipeline/compress-level.js';
import { runJob } from '../pipeline/job.js';
import { refusePlainByMistake } from '../pipeline/plain-choice.js';
import type { KeyOptions, RepositoryInput } from '../pipeline/repository-input.js';
import type { JobOptions } from '../progress.js';
import { walObjectName } from '../repository/layout.js';
import { ArchiveWriters, countStored, isArchived, type WalOutcome } from './archive-writers.js';
import { planBacklog, pushBacklog } from './backlog.js';
import { Laggards } from './laggards.js';
import { refuseSealedCopy } from './sealed-copy.js';
import { inspectArchivingCluster } from './wal-command.js';
import { readWalFile } from './wal-file.js';
import { tearIn } from './wal-joints.js';
import { checkJoint, storeUnannouncedHistory } from './wal-neighbours.js';
import { encodeWalObject } from './wal-object.js';
import { openWalRepositories, requireRepositories } from './wal-repositories.js';

/** An optional repository gets a second and a third try, and no more. */
const DISPENSABLE_PATIENCE = { retryBudgetMs: 200, retryDelayMs: 100 };

/** The file that `walPush` archives, and where to. */
export interface WalPushOptions extends JobOptions, KeyOptions, Tuning {
  /** The file to archive: PostgreSQL's `%p`. A relative path starts at `dir`. */
  readonly path: string;
  /** They must exist. Each is required unless it is marked `optional`. */
  readonly repos: readonly RepositoryInput[];
  /** The data directory. The default is the working directory. */
  readonly dir?: string | undefined;
  /** Tells this source from clones that share its system identifier. */
  readonly source?: string | undefined;
  /** A zstd level. */
  readonly compressLevel?: number | undefined;
}

/** How `walPush` archived a file. */
export interface WalPushResult {
  readonly name: string;
  /** `present` when every repository that has the file already held the same content. */
  readonly outcome: 'stored' | 'present';
  /** How many other waiting files were archived too. */
  readonly ahead: number;
  /** In all repositories together. */
  readonly bytesStored: number;
  readonly repos: readonly WalOutcome[];
  readonly seconds: number;
  readonly warnings: string[];
}

/** Some repositories have the file, but a required one does not, so PostgreSQL has to keep it. */
export class WalPartlyArchivedError extends BackupError {
  readonly result: WalPushResult;

  constructor(result: WalPushResult, cause: BackupError) {
    const lacking = result.repos.filter(({ ok, optional }) => !ok && !optional).map(({ url }) => url);
    const message = `${lacking.join(' and ')} did not get ${result.name}: ${cause.message}`;
    super('WAL_PARTLY_ARCHIVED', message, { hint: cause.hint, cause });
    this.result = result;
  }
}

/**
 * Archives one WAL file, and resolves only once it is durable in every required repository, and in at least one. Under
 * the launcher it takes the backlog along.
 */
export function walPush(options: WalPushOptions): Promise<WalPushResult> {
  return runJob(options, async (job) => {
    const inputs = checkOptions(options);
    const archiving = await inspectArchivingCluster(options);
    const { cluster, source, spoolKey } = archiving;
    const path = resolve(cluster.dir, options.path);
    const backlog = await planBacklog(archiving, path, options, job.warn);

    const joints = new Map<string, Promise<void>>();
    const storeOwn = async () => {
      const file = await readWalFile(cluster, path);
      if (file.mode === 'buffered' && cluster.io === 'auto') {
        job.warn('pg_wal is on a file system without direct I/O, so WAL is read through the page cache');
      }
      const tear = tearIn(file.name, file.summary);
      if (tear) job.warn(tear);
      const all = await openWalRepositories(job, inputs, options, (isDispensable) =>
        isDispensable ? DISPENSABLE_PATIENCE : {},
      );
      const laggards = await Laggards.load(all, spoolKey !== null);
      const writers = new ArchiveWriters(job, all, archiving, laggards, async (repository, archive) => {
        await repository.mustExist();
        await refuseSealedCopy(archive, cluster, file.name);
        await storeUnannouncedHistory(archive, cluster, file.name);
        // Beside the upload, which must neither wait for it nor fail with it.
        const warn = (warning: string): void => job.warn(`in ${repository.storage.url}, ${warning}`);
        joints.set(
          repository.storage.url,
          checkJoint(archive, cluster, file, warn).catch(() => {}),
        );
      });
      const codec = new FrameCodec({ level: options.compressLevel });
      const encoded = encodeWalObject(walObjectName(source, cluster.version, file.name), file, codec);
      return { all, writers, encoded, repos: await writers.store(encoded) };
    };
    const own = storeOwn();
    // The backlog is compressed at once, but stored only after this file: a second primary, whose first segment
    // conflicts, must not take the names that the real one is about to use.
    const ahead =
      backlog &&
      pushBacklog(job, backlog, async () => {
        const { writers, repos } = await own;
        if (!isArchived(repos)) throw writers.reasonFor(repos);
        return writers;
      });
    job.defer(() => ahead);
    const { all, writers, encoded, repos } = await own;
    for (const { ok, url } of repos) if (ok) await joints.get(url);
    const { name } = encoded;
    const reason = isArchived(repos) ? null : writers.reasonFor(repos);
    const others = (!reason && (await ahead)) || { files: 0, bytesStored: 0 };
    if (others.warning) job.warn(others.warning);
    const isAnywhere = repos.some(({ ok }) => ok);
    for (const [number, { url, optional, job: branch }] of all.entries()) {
      if (!branch.signal.aborted || job.signal.aborted) continue;
      const failure = toBackupError(null, branch.signal);
      const what = repos[number]?.ok ? `files after ${name}` : name;
      if (optional && !reason) {
        job.warn(`the optional repository ${url} missed ${what}, which the next push fills in: ${failure.message}`);
      } else if (reason && (isAnywhere ? optional : failure !== reason)) {
        job.warn(`${url} did not get ${name}: ${failure.message}`);
      }
    }
    const stored = countStored(repos);
    const result: WalPushResult = {
      name,
      outcome: stored > 0 ? 'stored' : 'present',
      ahead: others.files,
      bytesStored: stored * encoded.data.length + others.bytesStored,
      repos,
      seconds: job.seconds,
      warnings: job.warnings,
    };
    if (reason) throw isAnywhere ? new WalPartlyArchivedError(result, reason) : reason;
    return result;
  });
}

function checkOptions(options: WalPushOptions): RepositoryInput[] {
  const { path, repos, compressLevel } = options;
  if (typeof path !== 'string' || path === '') {
    throw new BackupError('USAGE', 'no file was given', { hint: 'pass the path that PostgreSQL gives as %p' });
  }
  checkCompressLevel(compressLevel);
  const inputs = requireRepositories(repos);
  refusePlainByMistake(inputs, options);
  return inputs;
}
