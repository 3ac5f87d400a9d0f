import { basename } from 'node:path';
import { type ArchivingCluster, inspectArchivingCluster } from '../../archive/cluster.js';
import { tearIn } from '../../archive/continuity.js';
import { storeInherited } from '../../archive/inherited.js';
import { type EncodedWal, encodeWalFile, maxWalObjectBytes } from '../../archive/object.js';
import { FrameCodec } from '../../codec/frame-codec.js';
import { checkCompressLevel } from '../../codec/zstd.js';
import { BackupError, usageError } from '../../common/errors.js';
import type { JobOptions } from '../../common/progress.js';
import { allocateAligned } from '../../io/aligned-buffer.js';
import { type Job, runJob } from '../../job/job.js';
import { Pacer } from '../../job/pacer.js';
import { failureOf, type Mirror, openWalRepositories, requireRepositories } from '../../mirrors/mirror-set.js';
import { SlowRepositories } from '../../mirrors/slow.js';
import { isHistoryName } from '../../postgres/wal/segment.js';
import type { KeyOptions, RepositoryInput } from '../../repository/input.js';
import type { KeptStorages } from '../../repository/open.js';
import { refusePlainByMistake } from '../../repository/plain-choice.js';
import { RETRY_POLICIES } from '../../storage/retry.js';
import type { Tuning } from '../../workers/memory-plan.js';
import { planBacklog, pushBacklog } from './backlog.js';
import { checkContinuity, storeUnmarkedHistory } from './neighbours.js';
import { refuseSealedCopy } from './sealed-copy.js';
import { describeDestination, handOverToStream } from './stream-spool.js';
import { ArchiveWriters, countStored, isArchived, type WalOutcome } from './writers.js';

/** The file that `walPush` archives, and where to. */
export interface WalPushOptions extends JobOptions, KeyOptions, Tuning {
  /** The file to archive: PostgreSQL's `%p`. A relative path starts at `dir`. */
  readonly path: string;
  /** They must exist. Each is required unless it is marked `optional`. */
  readonly repos: readonly RepositoryInput[];
  /** The data directory. The default is the one whose pg_wal `path` is in, or else the working directory. */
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
  /** How many other files were archived too: waiting ones, or with a history file those that the old primary left out. */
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
  return runJob(options, (job) => archiveFile(job, options));
}

/** What a process that archives one file after another need not make again. */
export interface Kept {
  readonly storages: KeptStorages;
  encoder?: { readonly codec: FrameCodec; readonly buffer: Buffer; readonly target: Buffer };
}

export async function archiveFile(job: Job, options: WalPushOptions, kept?: Kept): Promise<WalPushResult> {
  const inputs = checkOptions(options);
  const archiving = await inspectArchivingCluster(options);
  const isHistory = isHistoryName(basename(archiving.path));
  const backlog = isHistory ? null : await planBacklog(archiving, archiving.path, options, job.warn);
  if (backlog) new Pacer(job, options, 'keeps up');

  const own = storeOwnFile(job, archiving, inputs, options, kept);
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
  const { mirrors, writers, encoded, repos, checks } = await own;
  for (const { ok, url } of repos) if (ok) await checks.get(url);

  const { name } = encoded;
  const reason = isArchived(repos) ? null : writers.reasonFor(repos);
  const others = (!reason && (await ahead)) || { files: 0, bytesStored: 0 };
  const inherited =
    isHistory && !reason ? await storeInherited(archiving.cluster, name, writers.essential, job.warn) : 0;
  if (others.warning) job.warn(others.warning);
  warnOfFailures(job, { name, ahead: others.files }, mirrors, repos, reason);
  if (archiving.spoolKey && !kept) {
    const places = mirrors.map((mirror) => ({
      ...mirror,
      identity: mirror.opened?.repository.unlocker.identity ?? null,
    }));
    await handOverToStream(archiving.spoolKey, describeDestination(archiving.source, places));
  }
  const stored = countStored(repos);
  const result: WalPushResult = {
    name,
    outcome: stored > 0 ? 'stored' : 'present',
    ahead: others.files + inherited,
    bytesStored: stored * encoded.data.length + others.bytesStored,
    repos,
    seconds: job.seconds,
    warnings: job.warnings,
  };
  if (reason) throw repos.some(({ ok }) => ok) ? new WalPartlyArchivedError(result, reason) : reason;
  return result;
}

interface OwnFile {
  readonly mirrors: readonly Mirror[];
  readonly writers: ArchiveWriters;
  readonly encoded: EncodedWal;
  readonly repos: readonly WalOutcome[];
  /** By URL, the checks of how the file fits each archive. They may still be running, and never reject. */
  readonly checks: ReadonlyMap<string, Promise<void>>;
}

/** Reads the file that PostgreSQL asked for, and stores it in every repository. */
async function storeOwnFile(
  job: Job,
  archiving: ArchivingCluster,
  inputs: readonly RepositoryInput[],
  options: WalPushOptions,
  kept: Kept | undefined,
): Promise<OwnFile> {
  const { cluster, source, path, spoolKey } = archiving;
  const { walSegmentSize } = cluster.control;
  const codec = kept?.encoder?.codec ?? new FrameCodec({ level: options.compressLevel });
  if (kept) {
    const bytesMax = maxWalObjectBytes(walSegmentSize);
    kept.encoder ??= { codec, buffer: allocateAligned(walSegmentSize), target: Buffer.allocUnsafeSlow(bytesMax) };
  }
  const encoding = { source, version: cluster.version, codec, ...kept?.encoder };
  const { file, encoded } = await encodeWalFile(cluster, path, encoding);
  if (file.mode === 'buffered' && cluster.io === 'auto') {
    job.warn('pg_wal is on a file system without direct I/O, so WAL is read through the page cache');
  }
  const tear = tearIn(file.name, file.summary);
  if (tear) job.warn(tear);

  const mirrors = await openWalRepositories(job, inputs, { ...options, kept: kept?.storages }, (isDispensable) =>
    isDispensable ? RETRY_POLICIES.walOptional : {},
  );
  const slow = await SlowRepositories.load(mirrors, spoolKey !== null);
  const checks = new Map<string, Promise<void>>();
  const writers = new ArchiveWriters(job, mirrors, archiving, slow, async (repository, archive) => {
    await repository.mustExist();
    await refuseSealedCopy(archive, cluster, file.name);
    await storeUnmarkedHistory(archive, cluster, file.name);
    // Beside the upload, which must neither wait for it nor fail with it.
    const { url } = repository.storage;
    const check = checkContinuity(archive, cluster, file, (warning) => job.warn(`in ${url}, ${warning}`));
    checks.set(
      url,
      check.catch(() => {}),
    );
  });
  return { mirrors, writers, encoded, checks, repos: await writers.store(encoded) };
}

/** Of those that the call's error, `reason`, does not speak of. */
function warnOfFailures(
  job: Job,
  { name, ahead }: Pick<WalPushResult, 'name' | 'ahead'>,
  mirrors: readonly Mirror[],
  repos: readonly WalOutcome[],
  reason: BackupError | null,
): void {
  const isAnywhere = repos.some(({ ok }) => ok);
  for (const [number, mirror] of mirrors.entries()) {
    if (!mirror.job.signal.aborted || job.signal.aborted) continue;
    const { url, optional } = mirror;
    const failure = failureOf(mirror);
    const own = ahead > 0 ? `${name} and ${ahead} more` : name;
    const what = repos[number]?.ok ? `files after ${name}` : own;
    if (optional && !reason) {
      job.warn(`the optional repository ${url} missed ${what}, which the next push fills in: ${failure.message}`);
    } else if (reason && (isAnywhere ? optional : failure !== reason)) {
      job.warn(`${url} did not get ${name}: ${failure.message}`);
    }
  }
}

function checkOptions(options: WalPushOptions): RepositoryInput[] {
  const { path, repos, compressLevel } = options;
  if (typeof path !== 'string' || path === '') {
    throw usageError('no file was given', 'pass the path that PostgreSQL gives as %p');
  }
  checkCompressLevel(compressLevel);
  const inputs = requireRepositories(repos);
  refusePlainByMistake(inputs, options);
  return inputs;
}
