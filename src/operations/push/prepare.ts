import { hostname } from 'node:os';
import { resolve } from 'node:path';
import { WalArchive } from '../../archive/archive.js';
import { hasCode } from '../../common/errors.js';
import { fallbackWarning } from '../../io/io-modes.js';
import type { Job } from '../../job/job.js';
import { Pacer } from '../../job/pacer.js';
import { failWhenAllFail } from '../../job/sub-jobs.js';
import { type MirrorArchive, type OpenMirror, openMirrors } from '../../mirrors/mirror-set.js';
import { onEach } from '../../mirrors/write-all.js';
import type { DataDirectory } from '../../postgres/data-directory.js';
import { identifySource, type SourceIdentity } from '../../repository/format/source-identity.js';
import type { Repository } from '../../repository/repository.js';
import { tuningWith } from '../../workers/memory-plan.js';
import { prepareRepository } from './check-destination.js';
import { Destination } from './destination.js';
import type { PushOptions } from './options.js';
import { fitToUpload, planSource, type SourcePlan } from './plan.js';
import { openSource } from './source/open.js';
import type { Source } from './source/source.js';
import { findFormerCluster, formerCluster } from './source/unsuitable.js';

/** What a push has settled before the backup starts. */
export interface PreparedPush {
  readonly options: PushOptions;
  readonly source: Source;
  readonly identity: SourceIdentity;
  readonly plan: SourcePlan;
  /** All that were asked for, in order. */
  readonly mirrors: readonly OpenMirror[];
  /** Those that were ready. */
  readonly destinations: readonly Destination[];
  readonly hasParent: boolean;
  readonly pacer: Pacer;
}

/** Makes every check that can be made before the server is asked for a checkpoint. */
export async function preparePush(job: Job, options: PushOptions): Promise<PreparedPush> {
  const { repos = [] } = options;
  const pacer = new Pacer(job, options);
  // Nothing is read until there is a server to ask.
  pacer.askServer = (): boolean => false;
  await pacer.watch([options.dir]);
  // A push's read caps are for the source.
  const mirrors = await openMirrors(job, repos, options, { caps: { uploadBytes: job.caps.uploadBytes } });
  failWhenAllFail(
    job,
    mirrors.map((mirror) => mirror.job),
  );
  // A wrong key shows before the server is asked for anything.
  const doExist = await onEach(job, mirrors, ({ opened }) => opened.repository.exists());

  const source = await openPacedSource(job, options, mirrors, pacer);
  const identity = identifySource(source, hostname(), options.source);
  if (source.systemId === null) {
    const existing = mirrors.filter((_, number) => doExist[number]);
    const formers = await onEach(job, existing, ({ opened }) =>
      findFormerCluster(opened.repository, identity, [source.dir, resolve(options.dir)]),
    );
    // What one repository knows holds for all.
    const former = formers.find(Boolean);
    if (former) throw formerCluster(source.dir, former);
  }
  const plan = await planSource(source, tuningWith(options, repos), mirrors.length);
  const fallback = fallbackWarning(source.dir, options.io, plan.mode);
  if (fallback) job.warn(fallback);
  const scan = await source.scan();
  job.bytesTotal = scan.bytes;

  let hasParent = false;
  const ready = await onEach(job, mirrors, async ({ job, opened }) => {
    const isIncremental = !options.full && (await holdsBackups(opened.repository, identity.id));
    hasParent ||= isIncremental;
    // How much an incremental will store is unknown, and usually little.
    const { sharesDisk } = await prepareRepository(
      job,
      opened,
      source,
      { ...scan, bytes: isIncremental ? 0 : scan.bytes },
      repos.length === 0,
    );
    const elsewhere = sharesDisk ? null : source.failure;
    return Destination.open(job, opened, identity.id, { elsewhere, walFromLsn: source.redoLsn ?? null });
  });
  return {
    options,
    source,
    identity,
    plan: fitToUpload(plan, {
      bytesPerSecond: options.maxUploadRate && options.maxUploadRate / mirrors.length,
      keepsWorkers: hasParent || options.readers !== undefined,
    }),
    mirrors,
    destinations: ready.filter((one) => one !== null),
    hasParent,
    pacer,
  };
}

/** Opens the source until the job ends, and has the pacer watch its disks. */
async function openPacedSource(
  job: Job,
  options: PushOptions,
  mirrors: readonly OpenMirror[],
  pacer: Pacer,
): Promise<Source> {
  const { dir, dbname, checkpoint, io = 'auto', full, configFiles } = options;
  const archivesOf = ({ dir, control, version }: DataDirectory): MirrorArchive[] => {
    const { id } = identifySource({ systemId: control.systemId, dir }, hostname(), options.source);
    return mirrors.map((mirror) => ({ ...mirror, archive: new WalArchive(mirror.opened.repository, id, version) }));
  };
  const hooks = { signal: job.signal, warn: job.warn, admit: pacer.admitFile, hurry: pacer.hurry };
  const source = await openSource({ dir, dbname, checkpoint, io, full, configFiles, archivesOf, ...hooks });
  job.defer(() => source.close());
  job.failWith(source.failure);
  pacer.askServer = source.hasClientsAtWork;
  await pacer.watch(source.roots);
  return source;
}

async function holdsBackups(repository: Repository, source: string): Promise<boolean> {
  try {
    return (await repository.listBackups(source)).length > 0;
  } catch (error) {
    if (hasCode(error, 'STORAGE_NOT_FOUND')) return false;
    throw error;
  }
}
