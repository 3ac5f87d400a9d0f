// The repositories that a command was given, each with a sub-job of its own. Three policies work on such a set:
// write-all.ts (push, wal-push), first-answer.ts (restore) and hedged-read.ts (wal-fetch).
import type { WalArchive } from '../archive/archive.js';
import { type BackupError, hasCode, toBackupError, usageError } from '../common/errors.js';
import type { Job } from '../job/job.js';
import { startSubJob } from '../job/sub-jobs.js';
import { defaultRepositoryPath } from '../repository/host-state.js';
import { type RepositoryInput, resolveRepository } from '../repository/input.js';
import { type OpenedRepository, type OpenOptions, openRepository, type StoragePolicy } from '../repository/open.js';
import type { Repository } from '../repository/repository.js';
import { placeOf } from '../storage/drivers.js';
import { RETRY_POLICIES } from '../storage/retry.js';

/** One of a command's repositories. */
export interface Mirror {
  /** Failing it ends the requests to this repository, and to no other. */
  readonly job: Job;
  readonly url: string;
  readonly optional: boolean;
  /** Null when it could not even be opened. The job has then failed with the reason. */
  readonly opened: OpenedRepository | null;
}

export interface OpenMirror extends Mirror {
  readonly opened: OpenedRepository;
}

/** One cluster's WAL archive in a mirror. */
export interface MirrorArchive extends Omit<Mirror, 'opened'> {
  readonly archive: WalArchive;
}

/** It is told whether the repository is optional beside one that is not. */
type PolicyOf = (isDispensable: boolean) => StoragePolicy;

/** Opens `inputs`, or else the default repository, until the job ends. This sends nothing, so any failure rejects. */
export async function openMirrors(
  job: Job,
  inputs: readonly RepositoryInput[],
  options: OpenOptions,
  policy: StoragePolicy,
): Promise<OpenMirror[]> {
  const given = inputs.length > 0 ? inputs : [undefined];
  return (await openEach(job, given, options, { policyOf: () => policy, mayFail: false })) as OpenMirror[];
}

/** For a command that PostgreSQL waits for: outages are given less time, and only a mistake in the command rejects. */
export function openWalRepositories(
  job: Job,
  inputs: readonly RepositoryInput[],
  options: OpenOptions,
  changesOf: PolicyOf,
): Promise<Mirror[]> {
  const policyOf: PolicyOf = (isDispensable) => ({ ...RETRY_POLICIES.wal, ...changesOf(isDispensable) });
  return openEach(job, inputs, options, { policyOf, mayFail: true });
}

async function openEach(
  parent: Job,
  inputs: readonly (RepositoryInput | undefined)[],
  options: OpenOptions,
  { policyOf, mayFail }: { readonly policyOf: PolicyOf; readonly mayFail: boolean },
): Promise<Mirror[]> {
  const resolved = inputs.map((input) => ({ input, ...resolveRepository(input ?? defaultRepositoryPath(), options) }));
  const hasRequired = resolved.some(({ optional }) => !optional);
  const mirrors: Mirror[] = [];
  for (const { input, place, optional } of resolved) {
    const job = startSubJob(parent);
    const policy = policyOf(optional && hasRequired);
    const opened = await openRepository(job, input, options, policy).catch((error: unknown) => {
      if (!mayFail || hasCode(error, 'USAGE')) throw error;
      job.fail(error);
      return null;
    });
    const url = opened?.repository.storage.url ?? (typeof place === 'string' ? place.replace(/\?.*/s, '') : place.url);
    if (opened && mirrors.some((other) => other.opened && placeOf(other.url) === placeOf(url)))
      throw usageError(`the repository ${url} is given twice`, 'name each repository once');
    mirrors.push({ job, url, optional, opened });
  }
  return mirrors;
}

/** There is no default: WAL must never go to, or be missed in, a place that nobody chose. */
export function requireRepositories(
  given: RepositoryInput | readonly RepositoryInput[] | undefined,
): RepositoryInput[] {
  const inputs = [given ?? []].flat();
  if (inputs.length > 0 && inputs.every(Boolean)) return inputs;
  throw usageError('no repository was given, and the WAL archive has no default one', 'name it with --repo');
}

/** Throws the reason if it has failed. */
export function workingRepository(mirror: Mirror): Repository {
  if (mirror.opened && !mirror.job.signal.aborted) return mirror.opened.repository;
  throw failureOf(mirror);
}

/** Why a mirror has failed. */
export function failureOf({ job }: Pick<Mirror, 'job'>): BackupError {
  return toBackupError(null, job.signal);
}

/** An error as a result shows it for one repository. */
export function errorFields({ code, message, hint }: BackupError): Pick<BackupError, 'code' | 'message' | 'hint'> {
  return { code, message, hint };
}
