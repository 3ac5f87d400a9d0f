import { findArchives, listArchives } from '../../archive/archive.js';
import { describeBackups, loadHistories } from '../../archive/cluster-history.js';
import type { JobOptions } from '../../common/progress.js';
import { type Job, type Restraint, runJob } from '../../job/job.js';
import { Pacer } from '../../job/pacer.js';
import { resolveBackup } from '../../recovery/latest-backup.js';
import { onlyDamage } from '../../repository/format/damage.js';
import type { Summary } from '../../repository/format/manifest.js';
import type { KeyOptions, RepositoryInput } from '../../repository/input.js';
import { listAsReader } from '../../repository/leases/lease.js';
import { type OpenedRepository, openRepository } from '../../repository/open.js';
import type { ListedBackup, Repository } from '../../repository/repository.js';
import { ofSource, selectBackup } from '../../repository/select-backup.js';
import {
  planVerifyWorkers,
  planWithoutWorkers,
  type Tuning,
  tuningWith,
  USUAL_SEGMENT_BYTES,
} from '../../workers/memory-plan.js';
import { WorkerPool } from '../../workers/pool.js';
import { damagedSlots } from '../key/key.js';
import { type VerifyWorkers, verifyBackups } from './backups.js';
import { verifyPieces } from './pieces.js';
import { type Problem, Problems } from './problems.js';
import { allLostBackups, damagedRecords, recordVerify } from './records.js';
import { verifyOtherArchives, verifyWal } from './wal.js';

/** What `verify` checks, and how closely. */
export interface VerifyOptions extends JobOptions, KeyOptions, Restraint, Tuning {
  readonly repo?: RepositoryInput | undefined;
  readonly source?: string | undefined;
  /** An id, a unique start of one, or `latest`. Without it, every backup and all WAL. */
  readonly backup?: string | undefined;
  /** Check only that each pack is there and has the right size, and what the first frame of each WAL file says. */
  readonly quick?: boolean | undefined;
}

/** What `verify` found. Damage does not reject the call, so look at `ok`. */
export interface VerifyResult {
  readonly ok: boolean;
  readonly backups: readonly { readonly id: string; readonly source: string; readonly ok: boolean }[];
  readonly problems: readonly Problem[];
  /** File contents that match their hashes, summed over the backups. What these share is decoded only once. */
  readonly bytesChecked: number;
  /** Archived files that were read through or, in a quick check, counted. */
  readonly walFiles: number;
  /** The same for the pieces of streamed segments that are not archived yet. */
  readonly pieces: number;
  readonly seconds: number;
  readonly warnings: readonly string[];
}

type Named = Pick<ListedBackup, 'id' | 'source'>;

export function verify(options: VerifyOptions = {}): Promise<VerifyResult> {
  return runJob(options, async (job) => {
    const { quick = false } = options;
    const isWhole = options.backup === undefined;
    const opened = await openRepository(job, options.repo, options, { caps: job.caps });
    const { repository } = opened;
    const problems = new Problems();
    const markerDamage = await repository.mustExist().catch(onlyDamage);
    const chosen = await chooseBackups(job, opened, options, Boolean(markerDamage));
    const resultFor = (backups: readonly Named[], bytesChecked: number, walFiles: number, pieces = 0): VerifyResult => {
      const affected = new Set(problems.all.flatMap((problem) => problem.backups));
      return {
        ok: problems.all.length === 0,
        backups: backups.map(({ id, source }) => ({ id, source, ok: !affected.has(id) })),
        problems: problems.all,
        bytesChecked,
        walFiles,
        pieces,
        seconds: job.seconds,
        warnings: job.warnings,
      };
    };
    if (markerDamage) {
      const ids = chosen.map(({ id }) => id);
      problems.set(markerDamage, ids);
      if (!(await repository.unlocker.salvage())) {
        job.warn(`nothing else could be checked; ${markerDamage.hint}`);
        return resultFor(chosen, 0, 0);
      }
    }
    for (const damage of await damagedSlots(repository)) problems.set(damage);
    if (chosen.length === 0) job.warn('the repository holds no backup');

    const described = await describeBackups(repository, chosen, ({ id }, error) => problems.add(error, id));
    if (quick) planWithoutWorkers(tuningWith(options, [options.repo]));
    const pacer = new Pacer(job, options);
    const workers = quick ? null : await startWorkers(job, opened, pacer, described, options);
    if (workers) job.bytesTotal = described.reduce((sum, { summary }) => sum + summary.bytesTotal, 0);
    if (options.finishWithin !== undefined && isWhole) {
      pacer.laterBytes = (await listArchives(repository)).reduce((sum, { listing }) => sum + listing.bytes, 0);
    }
    job.enter('copying');
    const bytesChecked = await verifyBackups(described, { job, repository, workers, problems, isWhole });

    const histories = await loadHistories(repository, described);
    const walCheck = { quick, isWhole, sparesMemory: options.maxMemory !== undefined, admit: pacer.admit };
    let walFiles = 0;
    for (const history of histories) walFiles += await verifyWal(history, walCheck, problems);
    if (isWhole && options.source === undefined) {
      const done = histories.map(({ source }) => source);
      walFiles += await verifyOtherArchives(repository, done, walCheck, problems);
    }

    const sources = options.source === undefined ? null : [...new Set(chosen.map(({ source }) => source))];
    const pieces = isWhole ? await verifyPieces(repository, sources, histories, walCheck, problems) : 0;
    if (isWhole && !quick) {
      for (const damage of await damagedRecords(repository, sources)) problems.set(damage);
    }
    const remaining = problems.all.length > 0 ? await withoutPruned(job, repository, chosen, problems) : chosen;
    const lost = isWhole ? await allLostBackups(repository, sources) : [];
    for (const { id, damage } of lost) problems.add(damage, id);
    const result = resultFor([...remaining, ...lost], bytesChecked, walFiles, pieces);
    const backup = isWhole ? null : (chosen[0]?.id ?? null);
    for (const source of markerDamage ? [] : new Set(result.backups.map((one) => one.source))) {
      const ok = result.problems.every(({ object }) => object.split('/')[1] !== source);
      const timelines = histories.find((history) => history.source === source)?.timelines;
      await recordVerify(job, repository, { source, timelines, ok, quick, backup });
    }
    return result;
  });
}

/** Under a lease, unless a damaged marker keeps the repository from opening. */
async function chooseBackups(
  job: Job,
  opened: OpenedRepository,
  options: VerifyOptions,
  isMarkerDamaged: boolean,
): Promise<readonly ListedBackup[]> {
  const choose = (listed: readonly ListedBackup[]): readonly ListedBackup[] => {
    const all = ofSource(listed, options.source);
    return options.backup === undefined ? all : [selectBackup(all, options.backup)];
  };
  if (isMarkerDamaged) return choose(await opened.repository.listBackups());
  const listed = await listAsReader(job, opened.repository, 'verify', choose);
  if (options.backup === undefined) return choose(listed);
  return [await resolveBackup(job, opened, ofSource(listed, options.source), options.backup)];
}

async function startWorkers(
  job: Job,
  opened: OpenedRepository,
  pacer: Pacer,
  backups: readonly { readonly summary: Summary }[],
  options: VerifyOptions,
): Promise<VerifyWorkers> {
  const { maxMemory } = options;
  const segmentSizes = backups.map(({ summary }) => summary.postgres?.walSegmentSize ?? 0);
  const segmentBytes = segmentSizes.reduce((most, bytes) => Math.max(most, bytes), 0) || USUAL_SEGMENT_BYTES;
  const readsWal = maxMemory === undefined || (await findArchives(opened.repository)).length > 0;
  const workers = planVerifyWorkers(tuningWith(options, [options.repo]), readsWal ? segmentBytes : 0);
  return new WorkerPool(job, {
    program: 'verify-worker',
    workers,
    setup: null,
    repositories: [opened],
    pacer,
  });
}

/** A backup that a prune deleted meanwhile is not damaged. */
async function withoutPruned(
  job: Job,
  repository: Repository,
  backups: readonly ListedBackup[],
  problems: Problems,
): Promise<ListedBackup[]> {
  const listed = new Set((await repository.listBackups()).map(({ name }) => name));
  for (const { id } of backups.filter(({ name }) => !listed.has(name))) {
    job.warn(`the backup ${id} was deleted while it was being checked`);
    problems.forget(id);
  }
  return backups.filter(({ name }) => listed.has(name));
}
