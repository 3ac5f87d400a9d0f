// A backup, from the data file to the bucket:
//   prepare.ts           opens the repositories and the source (source/), and takes a lease in each (destination.ts)
//   store-source.ts      starts the backup on the server, cuts the files into spans, and hands the workers those
//                        that earlier backups do not already hold (incremental/)
//   worker/worker.ts     reads a span, checks its pages, compresses it into a pack, and uploads the pack
//   manifest-builder.ts  notes where each span went. The backup exists once its manifest is written.
//   fill-wal.ts          then gives each repository the archived WAL that it missed

import { stat } from 'node:fs/promises';
import { hostname } from 'node:os';
import { encodePath } from '../../common/paths.js';
import { fallbackWarning } from '../../io/io-modes.js';
import { FootprintMeter } from '../../job/footprint.js';
import { type Job, runJob } from '../../job/job.js';
import { JobLock } from '../../job/lock.js';
import { accountName } from '../../linux/accounts.js';
import { errorFields, failureOf, type OpenMirror } from '../../mirrors/mirror-set.js';
import { onEach, tryEach } from '../../mirrors/write-all.js';
import type { ClusterInfo } from '../../postgres/cluster-info.js';
import { parseLsn } from '../../postgres/wal/lsn.js';
import { byOrderTaken, eraOf, timeMsOf } from '../../repository/backup-order.js';
import { newBackupId, type Summary } from '../../repository/format/manifest.js';
import { fillWal } from './fill-wal.js';
import { InheritedDamage, type SharedSummary } from './manifest-builder.js';
import { checkPushOptions, type PushIfRoleOptions, type PushOptions } from './options.js';
import { type PreparedPush, preparePush } from './prepare.js';
import { renewAccess } from './renew-access.js';
import type { PushResult, PushSkipped, RepositoryOutcome, StoredBackup } from './result.js';
import { elect } from './role/election.js';
import { withSibling } from './sibling.js';
import { roleOf } from './source/open.js';
import { type StoredSource, storeSource } from './store-source.js';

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
    const verdict = options.ifRole === 'prefer-standby' ? await elect(job, options) : { elected: false };
    if ('skipReason' in verdict) {
      const role = await roleOf(options.dir, options.io);
      return { skipped: true, role, reason: verdict.skipReason, warnings: job.warnings };
    }
    await lock.take(job);
    // There may have been a failover during the wait.
    const skippedLate = lock.secondsWaited > 0 && (await skipForRole(job, options));
    if (skippedLate) return skippedLate;
    meter ??= new FootprintMeter();
    meter.watch(job);
    return backUp(job, options, lock, meter, verdict.elected);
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
  const fits = ifRole === 'prefer-standby' ? role !== 'stopped' : role === ifRole;
  return fits ? null : { skipped: true, role, warnings: job.warnings };
}

async function backUp(
  job: Job,
  options: PushOptions,
  lock: JobLock,
  meter: FootprintMeter,
  elected: boolean,
): Promise<PushResult> {
  const prepared = await preparePush(job, options);
  const { mirrors, destinations } = prepared;
  const stored = await storeSource(job, prepared);
  warnOfFindings(job, prepared, stored);
  if (options.full) await onEach(job, destinations, ({ job, opened }) => renewAccess(job, opened.repository));

  const summary = { ...(await summarize(prepared, stored)), ...(elected && { elected }) };
  const backups = await commitAll(stored, summary);
  const [first] = backups.values();
  if (!first) {
    job.aftermath = mirrors.find((mirror) => mirror.job.aftermath)?.job.aftermath;
    throw job.signal.reason;
  }
  const committed = mirrors.filter((mirror) => backups.has(mirror.job));
  const filled = await fillWal(prepared, committed, stored.postgres);

  const { files, bytesTotal, bytesRead, damagedPages, mode } = stored.totals;
  const { readSize, readers, stripe } = prepared.plan;
  return {
    id: summary.id,
    source: prepared.identity.id,
    ...first,
    files,
    bytesTotal,
    bytesRead,
    seconds: lock.secondsAtWork(job),
    footprint: meter.read(lock.secondsWaited),
    io: { mode, readSize, readers, stripe },
    repos: mirrors.map((mirror) => outcomeOf(mirror, backups.get(mirror.job), filled.get(mirror.job))),
    postgres: summary.postgres,
    wal: stored.postgres && placeOfWal(stored.postgres),
    walFilesFilled: [...filled.values()].reduce((sum, count) => sum + count, 0),
    damagedPages,
    warnings: job.warnings,
  };
}

async function summarize(
  { source, identity, destinations }: PreparedPush,
  { startedAt, totals, postgres }: StoredSource,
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
    files: totals.files,
    bytesTotal: totals.bytesTotal,
    damagedPages: totals.damagedPages.reduce((sum, { count }) => sum + count, 0),
    postgres: await withSibling(postgres, source.dir, destinations),
  };
}

/** In the order of the repositories. A commit that succeeds counts, even if the push was interrupted meanwhile. */
async function commitAll(
  { manifests, witness }: StoredSource,
  summary: SharedSummary,
): Promise<Map<Job, StoredBackup>> {
  const commits = tryEach(
    manifests,
    async (manifest) => [manifest.job, await manifest.commit(summary, witness)] as const,
  );
  return new Map((await Promise.all(commits)).filter((commit) => commit !== null));
}

function outcomeOf(mirror: OpenMirror, backup: StoredBackup | undefined, walFilesFilled = 0): RepositoryOutcome {
  const { url, job } = mirror;
  if (backup) return { url, ok: true, ...backup, walFilesFilled };
  const error = errorFields(failureOf(mirror));
  return { url, ok: false, error: job.aftermath ? { ...error, hint: `${error.hint}; ${job.aftermath}` } : error };
}

function placeOfWal({ archivedUntilLsn, stopLsn }: ClusterInfo): PushResult['wal'] {
  if (archivedUntilLsn === null) return 'carried';
  return parseLsn(archivedUntilLsn) >= parseLsn(stopLsn) ? 'archive' : 'both';
}

async function ownerOf(dir: string): Promise<Summary['owner']> {
  const { uid, gid } = await stat(encodePath(dir));
  return { user: accountName('user', uid), group: accountName('group', gid) };
}

function warnOfFindings(job: Job, { source, options }: PreparedPush, { totals }: StoredSource): void {
  const fallback = fallbackWarning(source.dir, options.io, totals.mode);
  if (fallback) job.warn(fallback);
  const { damagedPages, changed } = totals;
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

/** How far an id may lie ahead of the clock, for the sake of sorting as text too. */
const AHEAD_MS_MAX = 7 * 24 * 3600_000;

/**
 * The id of a backup that began at `startedAt`, which comes after all of `earlier`. `latest`, the choice of a parent
 * and `prune` go by that order, and the clock of this host or of an earlier one may be wrong by years.
 */
export function backupIdAfter(earlier: readonly string[], startedAt: Date): string {
  const last = earlier.toSorted((a, b) => byOrderTaken({ id: a }, { id: b })).at(-1) ?? '';
  const timeMs = Math.max(timeMsOf(last) + 1, startedAt.getTime());
  const beginsEra = timeMs - startedAt.getTime() > AHEAD_MS_MAX;
  const era = eraOf(last) + Number(beginsEra);
  return newBackupId(beginsEra ? startedAt : new Date(timeMs)) + (era > 0 ? `-${era}` : '');
}
