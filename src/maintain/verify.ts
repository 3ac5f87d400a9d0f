import { listAsReader } from '../pipeline/announce.js';
import { planVerifyLanes, planWithoutLanes, type Tuning, USUAL_SEGMENT_BYTES } from '../pipeline/budget.js';
import { type Job, runJob } from '../pipeline/job.js';
import { LanePool } from '../pipeline/lane-pool.js';
import { openRepository, tuningWith } from '../pipeline/open-repository.js';
import { Pacer } from '../pipeline/pacer.js';
import type { KeyOptions, RepositoryInput } from '../pipeline/repository-input.js';
import type { Restraint } from '../pipeline/restraint.js';
import type { JobOptions } from '../progress.js';
import { onlyDamage } from '../repository/damage.js';
import type { ListedBackup, Repository } from '../repository/repository.js';
import { ofSource, selectBackup } from '../repository/select-backup.js';
import { resolveBackup } from '../restore/latest-backup.js';
import { describeBackups, loadHistories } from '../wal/cluster-history.js';
import { listArchives, WalArchive } from '../wal/wal-archive.js';
import { damagedSlots } from './keys.js';
import { type Problem, Problems } from './problems.js';
import { type VerifyLanes, verifyBackups } from './verify-backups.js';
import { allLostBackups, damagedRecords } from './verify-records.js';
import { recordVerify } from './verify-result.js';
import { readWalFiles, verifyWal } from './verify-wal.js';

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
  readonly seconds: number;
  readonly warnings: readonly string[];
}

type Named = Pick<ListedBackup, 'id' | 'source'>;

/** Reads back what is stored and checks it. Damage is a result; only a failure to look is an error. */
export function verify(options: VerifyOptions = {}): Promise<VerifyResult> {
  return runJob(options, async (job) => {
    const { quick = false } = options;
    const isWhole = options.backup === undefined;
    const opened = await openRepository(job, options.repo, options, { caps: job.caps });
    const { repository } = opened;
    const problems = new Problems();
    const gateDamage = await repository.mustExist().catch(onlyDamage);
    const choose = (listed: readonly ListedBackup[]): readonly ListedBackup[] => {
      const all = ofSource(listed, options.source);
      return options.backup === undefined ? all : [selectBackup(all, options.backup)];
    };
    const listed = await (gateDamage ? repository.listBackups() : listAsReader(job, repository, 'verify', choose));
    const chosen =
      isWhole || gateDamage
        ? choose(listed)
        : [await resolveBackup(job, opened, ofSource(listed, options.source), options.backup)];
    const resultFor = (backups: readonly Named[], bytesChecked: number, walFiles: number): VerifyResult => {
      const affected = new Set(problems.all.flatMap((problem) => problem.backups));
      return {
        ok: problems.all.length === 0,
        backups: backups.map(({ id, source }) => ({ id, source, ok: !affected.has(id) })),
        problems: problems.all,
        bytesChecked,
        walFiles,
        seconds: job.seconds,
        warnings: job.warnings,
      };
    };
    if (gateDamage) {
      problems.addOwn(
        gateDamage,
        chosen.map(({ id }) => id),
      );
      if (!(await repository.gate.salvage())) {
        job.warn(`nothing else could be checked; ${gateDamage.hint}`);
        return resultFor(chosen, 0, 0);
      }
    }
    for (const damage of await damagedSlots(repository)) problems.addOwn(damage, []);
    if (chosen.length === 0) job.warn('the repository holds no backup');

    const described = await describeBackups(repository, chosen, ({ id }, error) => problems.add(error, id));
    const { maxMemory } = options;
    const tuning = tuningWith(options, [options.repo]);
    if (quick) planWithoutLanes(tuning);
    const segmentSizes = described.flatMap(({ summary }) => summary.postgres?.walSegmentSize ?? []);
    const readsWal = !quick && (maxMemory === undefined || (await listArchives(repository)).length > 0);
    const segmentBytes = segmentSizes.reduce((most, bytes) => Math.max(most, bytes), 0) || USUAL_SEGMENT_BYTES;
    const pacer = new Pacer(job, options);
    const lanes: VerifyLanes | null = quick
      ? null
      : new LanePool(job, {
          program: 'verify-lane',
          lanes: planVerifyLanes(tuning, readsWal ? segmentBytes : 0),
          setup: null,
          repositories: [opened],
          pacer,
          maxMemory,
        });
    if (lanes) job.bytesTotal = described.reduce((sum, { summary }) => sum + summary.bytesTotal, 0);
    if (options.finishWithin !== undefined && isWhole) {
      const files = (await listArchives(repository)).flatMap((archive) => archive.files);
      pacer.laterBytes = files.reduce((sum, { bytes }) => sum + bytes, 0);
    }
    job.enter('copying');
    const bytesChecked = await verifyBackups(described, { job, repository, lanes, problems, isWhole });

    const histories = await loadHistories(repository, described);
    let walFiles = 0;
    for (const history of histories)
      walFiles += await verifyWal(
        history,
        { quick, isWhole, sparesMemory: maxMemory !== undefined, admit: pacer.admit },
        problems,
      );
    if (isWhole && options.source === undefined) {
      walFiles += await verifyOtherArchives(
        repository,
        histories.map(({ source }) => source),
        { quick, admit: pacer.admit },
        problems,
      );
    }

    const sources = options.source === undefined ? null : [...new Set(chosen.map(({ source }) => source))];
    if (isWhole && !quick) {
      for (const damage of await damagedRecords(repository, sources)) problems.addOwn(damage, []);
    }
    const remaining = problems.all.length > 0 ? await withoutPruned(job, repository, chosen, problems) : chosen;
    const lost = isWhole ? await allLostBackups(repository, sources) : [];
    for (const { id, damage } of lost) problems.add(damage, id);
    const result = resultFor([...remaining, ...lost], bytesChecked, walFiles);
    const backup = isWhole ? null : (chosen[0]?.id ?? null);
    for (const source of gateDamage ? [] : new Set(result.backups.map((one) => one.source))) {
      const ok = result.problems.every(({ object }) => object.split('/')[1] !== source);
      const timelines = histories.find((history) => history.source === source)?.timelines;
      await recordVerify(job, repository, { source, timelines, ok, quick, backup });
    }
    return result;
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

/** WAL of clusters that have no backup yet. */
async function verifyOtherArchives(
  repository: Repository,
  done: readonly string[],
  { quick, admit }: { readonly quick: boolean; readonly admit: Pacer['admit'] },
  problems: Problems,
): Promise<number> {
  let count = 0;
  for (const { source, version, files } of await listArchives(repository)) {
    if (done.includes(source)) continue;
    count += files.length;
    const suspects = files.filter(({ bytes }) => !quick || bytes === 0);
    for (const error of (await readWalFiles(new WalArchive(repository, source, version), suspects, admit)).values())
      problems.addWal(error, [], []);
  }
  return count;
}
