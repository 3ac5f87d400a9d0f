import { hostname } from 'node:os';
import { resolve } from 'node:path';
import { hasCode } from '../errors.js';
import { type Branch, branchOff, onEach } from '../pipeline/branches.js';
import { fallbackWarning } from '../pipeline/io-modes.js';
import type { Job } from '../pipeline/job.js';
import { type OpenedRepository, openDistinct, openRepository, tuningWith } from '../pipeline/open-repository.js';
import { Pacer } from '../pipeline/pacer.js';
import type { DataDirectory } from '../postgres/data-directory.js';
import { readPostmaster } from '../postgres/postmaster-pid.js';
import type { Repository } from '../repository/repository.js';
import { identifySource, type SourceIdentity } from '../repository/source-identity.js';
import { WalArchive } from '../wal/wal-archive.js';
import { Destination } from './destination.js';
import { prepareRepository } from './prepare-repository.js';
import type { PushOptions } from './push-options.js';
import { planSource, type SourcePlan } from './read-plans.js';
import type { Source } from './source.js';
import { openSource } from './sources/open-source.js';
import type { ArchiveBranch } from './sources/source-options.js';
import { findFormerCluster, formerCluster } from './sources/unsuitable.js';
import { fitToUpload } from './upload-plan.js';

export interface RepositoryBranch extends Branch {
  readonly opened: OpenedRepository;
}

/** What a push has settled before the backup starts. */
export interface Setup {
  readonly options: PushOptions;
  readonly source: Source;
  readonly identity: SourceIdentity;
  readonly plan: SourcePlan;
  /** All that were asked for, in order. */
  readonly repositories: readonly RepositoryBranch[];
  /** Those that were ready. */
  readonly destinations: readonly Destination[];
  readonly hasParent: boolean;
  readonly pacer: Pacer;
}

/** Makes every check that can be made before the server is asked for a checkpoint. */
export async function preparePush(job: Job, options: PushOptions): Promise<Setup> {
  const { dir, dbname, checkpoint, io = 'auto', repos = [] } = options;
  const pacer = new Pacer(job, options);
  await pacer.watch([dir]);
  const repositories = await openRepositories(job, options);
  // A wrong key shows before the server is asked for anything.
  const doExist = await onEach(job, repositories, ({ opened }) => opened.repository.exists());
  const archivesOf = ({ dir, control, version }: DataDirectory): ArchiveBranch[] => {
    const { id } = identifySource({ systemId: control.systemId, dir }, hostname(), options.source);
    return repositories.map(({ job, opened: { repository, optional } }) => ({
      job,
      url: repository.storage.url,
      optional,
      archive: new WalArchive(repository, id, version),
    }));
  };
  const opening = openSource({
    dir,
    dbname,
    checkpoint,
    io,
    archivesOf,
    full: options.full,
    signal: job.signal,
    warn: job.warn,
    admit: pacer.admitFile,
    hurry: pacer.hurry,
  });
  // A new session reads the catalogs, often from the disk.
  const source = await pacer.disregarding(opening);
  job.defer(() => source.close());
  job.failWith(source.failure);
  await pacer.watch(source.roots);
  if (source.systemId !== null) pacer.yieldTo((await readPostmaster(source.dir))?.pid ?? null);
  const identity = identifySource(source, hostname(), options.source);
  if (source.systemId === null) {
    const existing = repositories.filter((_, number) => doExist[number]);
    const formers = await onEach(job, existing, ({ opened }) =>
      findFormerCluster(opened.repository, identity, [source.dir, resolve(dir)]),
    );
    // What one repository knows holds for all.
    const former = formers.find(Boolean);
    if (former) throw formerCluster(source.dir, former);
  }
  const plan = await planSource(source, tuningWith(options, repos), repositories.length);
  const fallback = fallbackWarning(source.dir, options.io, plan.mode);
  if (fallback) job.warn(fallback);
  const survey = await source.survey();
  job.bytesTotal = survey.bytes;

  let hasParent = false;
  const ready = await onEach(job, repositories, async ({ job, opened }) => {
    const isIncremental = !options.full && (await holdsBackups(opened.repository, identity.id));
    hasParent ||= isIncremental;
    // How much an incremental will store is unknown, and usually little.
    const { sharesDisk } = await prepareRepository(
      job,
      opened,
      source,
      { ...survey, bytes: isIncremental ? 0 : survey.bytes },
      repos.length === 0,
    );
    return Destination.open(job, opened, identity.id, sharesDisk ? null : source.failure);
  });
  return {
    options,
    source,
    identity,
    plan: fitToUpload(plan, {
      bytesPerSecond: options.maxUploadRate && options.maxUploadRate / repositories.length,
      keepsLanes: hasParent || options.readers !== undefined,
    }),
    repositories,
    destinations: ready.filter((one) => one !== null),
    hasParent,
    pacer,
  };
}

async function openRepositories(trunk: Job, options: PushOptions): Promise<RepositoryBranch[]> {
  const { repos = [] } = options;
  const jobs = branchOff(trunk, Math.max(1, repos.length));
  // A push's read caps are for the source.
  const all = await openDistinct(jobs, (job, number) =>
    openRepository(job, repos[number], options, { caps: { uploadBytes: job.caps.uploadBytes } }),
  );
  return all.map((opened, number) => ({ job: jobs[number] as Job, opened }));
}

async function holdsBackups(repository: Repository, source: string): Promise<boolean> {
  try {
    return (await repository.listBackups(source)).length > 0;
  } catch (error) {
    if (hasCode(error, 'STORAGE_NOT_FOUND')) return false;
    throw error;
  }
}
