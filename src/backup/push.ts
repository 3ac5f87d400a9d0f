import { stat } from 'node:fs/promises';
import { hostname } from 'node:os';
import { toBackupError } from '../errors.js';
import { accountName } from '../io/accounts.js';
import { encodePath } from '../io/path-bytes.js';
import { onEach } from '../pipeline/branches.js';
import { FootprintMeter } from '../pipeline/footprint.js';
import { fallbackWarning } from '../pipeline/io-modes.js';
import { type Job, runJob } from '../pipeline/job.js';
import { JobLock } from '../pipeline/job-lock.js';
import type { ClusterInfo } from '../postgres/cluster-info.js';
import { parseLsn } from '../postgres/lsn.js';
import type { Summary } from '../repository/manifest.js';
import { backupIdAfter } from './backup-id.js';
import { type Copy, copySource } from './copy-source.js';
import { InheritedDamage, type SharedSummary } from './draft.js';
import { fillWal } from './fill-wal.js';
import { preparePush, type RepositoryBranch, type Setup } from './prepare-push.js';
import { checkPushOptions, type PushIfRoleOptions, type PushOptions } from './push-options.js';
import type { PushResult, PushSkipped, RepositoryOutcome, StoredBackup } from './push-result.js';
import { renewAccess } from './renew-access.js';
import { withSibling } from './sibling.js';
import { roleOf } from './sources/open-source.js';

const TIMEOUT_HINT = 'run it again, or give it a longer --timeout; the next push goes on from what was uploaded';

/**
 * Backs up a running primary, a standby, a stopped cluster or a plain directory. It resolves if any repository got the
 * backup, so with several look at `repos`. If it rejects, no backup was made, unless the hint says that the very last
 * write may have arrived.
 */
export function push(options: PushOptions & { readonly ifRole?: undefined }): Promise<PushResult>;
export function push(options: PushIfRoleOptions): Promise<PushResult | PushSkipped>;
export async function push(options: PushIfRoleOptions): Promise<PushResult | PushSkipped> {
  checkPushOptions(options);
  // A second try keeps the first one's clock, lock and meter.
  const timing = { startedAtMs: performance.now(), timeoutHint: TIMEOUT_HINT };
  const lock = new JobLock(options);
  let meter: FootprintMeter | undefined;
  const attempt = async (job: Job): Promise<PushResult | PushSkipped> => {
    const skipped = await skipForRole(job, options);
    if (skipped) return skipped;
    await lock.take(job);
    // There may have been a failover during the wait.
    const skippedLate = lock.secondsWaited > 0 && (await skipForRole(job, options));
    if (skippedLate) return skippedLate;
    meter ??= new FootprintMeter();
    meter.watch(job);
    return backUp(job, options, lock, meter);
  };
  try {
    return await runJob(options, attempt, timing).catch((error: unknown) =>
      error instanceof InheritedDamage ? runJob(options, attempt, timing) : Promise.reject(error),
    );
  } finally {
    await lock.release();
  }
}

async function skipForRole(job: Job, { dir, io, ifRole }: PushIfRoleOptions): Promise<PushSkipped | null> {
  if (!ifRole) return null;
  const role = await roleOf(dir, io);
  return role === ifRole ? null : { skipped: true, role, warnings: job.warnings };
}

async function backUp(job: Job, options: PushOptions, lock: JobLock, meter: FootprintMeter): Promise<PushResult> {
  const setup = await preparePush(job, options);
  const copy = await copySource(job, setup);
  warnOfFindings(job, setup, copy);
  if (options.full) await onEach(job, setup.destinations, ({ job, opened }) => renewAccess(job, opened.repository));
  const summary = await summarize(setup, copy);
  const stored = await commitAll(copy, summary);
  const [first] = stored.values();
  if (!first) {
    job.aftermath = setup.repositories.find((repository) => repository.job.aftermath)?.job.aftermath;
    throw job.signal.reason;
  }
  const committed = setup.repositories.filter((repository) => stored.has(repository.job));
  const filled = await fillWal(setup, committed, copy.postgres);

  const { files, bytesTotal, bytesRead, damagedPages, mode } = copy.catalogue;
  const { readSize, readers, stripe } = setup.plan;
  return {
    id: summary.id,
    source: setup.identity.id,
    ...first,
    files,
    bytesTotal,
    bytesRead,
    seconds: lock.secondsAtWork(job),
    footprint: meter.read(lock.secondsWaited),
    io: { mode, readSize, readers, stripe },
    repos: setup.repositories.map((repository) => outcomeOf(repository, stored.get(repository.job), filled)),
    postgres: summary.postgres,
    wal: copy.postgres && placeOfWal(copy.postgres),
    walFilesFilled: [...filled.values()].reduce((sum, count) => sum + count, 0),
    damagedPages,
    warnings: job.warnings,
  };
}

async function summarize(
  { source, identity, destinations }: Setup,
  { startedAt, catalogue, postgres }: Copy,
): Promise<SharedSummary> {
  return {
    id: backupIdAfter(
      destinations.flatMap(({ newest }) => newest?.id ?? []),
      startedAt,
    ),
    source: identity,
    host: hostname(),
    dir: source.dir,
    owner: await ownerOf(source.dir),
    startedAt: startedAt.toISOString(),
    finishedAt: new Date().toISOString(),
    files: catalogue.files,
    bytesTotal: catalogue.bytesTotal,
    damagedPages: catalogue.damagedPages.reduce((sum, { count }) => sum + count, 0),
    postgres: await withSibling(postgres, source.dir, destinations),
  };
}

/** In the order of the repositories. A commit that succeeds counts, even if the push was interrupted meanwhile. */
async function commitAll({ drafts, witness }: Copy, summary: SharedSummary): Promise<Map<Job, StoredBackup>> {
  const commits = drafts.map(async (draft): Promise<[Job, StoredBackup][]> => {
    try {
      draft.job.signal.throwIfAborted();
      return [[draft.job, await draft.commit(summary, witness)]];
    } catch (error) {
      draft.job.fail(error);
      return [];
    }
  });
  return new Map((await Promise.all(commits)).flat());
}

function outcomeOf(
  { job, opened }: RepositoryBranch,
  stored: StoredBackup | undefined,
  filled: ReadonlyMap<Job, number>,
): RepositoryOutcome {
  const { url } = opened.repository.storage;
  if (stored) return { url, ok: true, ...stored, walFilesFilled: filled.get(job) ?? 0 };
  const { code, message, hint } = toBackupError(job.signal.reason);
  return { url, ok: false, error: { code, message, hint: job.aftermath ? `${hint}; ${job.aftermath}` : hint } };
}

function placeOfWal({ archivedUntilLsn, stopLsn }: ClusterInfo): PushResult['wal'] {
  if (archivedUntilLsn === null) return 'carried';
  return parseLsn(archivedUntilLsn) >= parseLsn(stopLsn) ? 'archive' : 'both';
}

async function ownerOf(dir: string): Promise<Summary['owner']> {
  const { uid, gid } = await stat(encodePath(dir));
  return { user: accountName('user', uid), group: accountName('group', gid) };
}

function warnOfFindings(job: Job, { source, options }: Setup, { catalogue }: Copy): void {
  const fallback = fallbackWarning(source.dir, options.io, catalogue.mode);
  if (fallback) job.warn(fallback);
  const { damagedPages, changed } = catalogue;
  for (const { path, count, blocks } of damagedPages) {
    const which = `${count === 1 ? 'block' : 'blocks'} ${blocks.join(', ')}${count > blocks.length ? ' and more' : ''}`;
    job.warn(`${path} has a bad page checksum in ${which}; it was backed up as it is`);
  }
  // A cluster's files change all the time, and replay puts them right. Nothing does that for other files.
  if (source.systemId === null && changed.count > 0) {
    const more = changed.count > changed.paths.length ? ` and ${changed.count - changed.paths.length} more` : '';
    job.warn(`changed while being read, so the copy may be inconsistent: ${changed.paths.join(', ')}${more}`);
  }
}
