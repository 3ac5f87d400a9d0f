import { type ListedArchive, listArchives } from '../../archive/archive.js';
import { describeBackups } from '../../archive/cluster-history.js';
import { BackupError, hasCode, usageError } from '../../common/errors.js';
import type { JobOptions } from '../../common/progress.js';
import { type Job, type Restraint, runJob } from '../../job/job.js';
import { Pacer } from '../../job/pacer.js';
import { resolveBackup } from '../../recovery/latest-backup.js';
import { createRepository, noteUse } from '../../repository/create.js';
import { matchSources } from '../../repository/format/source-identity.js';
import { refuseIfUsedBefore } from '../../repository/host-state.js';
import { type KeyOptions, NO_KEY, type RepositoryInput } from '../../repository/input.js';
import { listAsReader } from '../../repository/leases/lease.js';
import { type OpenedRepository, openRepository } from '../../repository/open.js';
import { refusePlainByMistake } from '../../repository/plain-choice.js';
import type { ListedBackup, Repository } from '../../repository/repository.js';
import { ofSource, pickSources, selectBackup } from '../../repository/select-backup.js';
import { placeOf } from '../../storage/drivers.js';
import { planCopyWorkers, type Tuning, tuningWith } from '../../workers/memory-plan.js';
import { WorkerPool } from '../../workers/pool.js';
import { type CopyContext, Fault } from './context.js';
import { copySource, ontoItself, type SourceOutcome } from './source-copy.js';

const TASKS_PER_WORKER = 4;
const TIMEOUT_HINT = 'run it again, or give it a longer --timeout; the next copy goes on from there';

/** What `copy` takes from `repo`, and where to. */
export interface CopyOptions extends JobOptions, KeyOptions, Restraint, Omit<Tuning, 'readSize'> {
  readonly repo?: RepositoryInput | undefined;
  /** Made if it is not there, inside a bucket or parent directory that exists. */
  readonly to: RepositoryInput;
  /** The destination's key, unless `to` names its own. The default is the source's; `none` asks for a plain one. */
  readonly toKeyFile?: string | undefined;
  readonly toPassphrase?: string | undefined;
  /** A source's name or identifier. Without it, every source. */
  readonly source?: string | undefined;
  /** An id, a unique start of one, or `latest`: that backup and the WAL from it on. Without it, everything. */
  readonly backup?: string | undefined;
}

/** An object that is damaged or missing, or a WAL file that differs between the two. */
export interface CopyProblem {
  /** The repository that has the fault. */
  readonly repo: string;
  readonly object: string;
  readonly message: string;
  /** Those that failed for it. */
  readonly backups: readonly string[];
}

/** What `copy` stored, and what it could not. */
export interface CopyResult {
  readonly ok: boolean;
  readonly from: string;
  readonly to: string;
  /** One that `failed` was not committed, or was there before and lacks something that the source cannot supply. */
  readonly backups: readonly {
    readonly id: string;
    readonly source: string;
    readonly outcome: 'copied' | 'present' | 'failed';
  }[];
  readonly problems: readonly CopyProblem[];
  /** What this run sent. */
  readonly packs: number;
  readonly walFiles: number;
  /** Of streamed segments that are not archived yet. */
  readonly pieces: number;
  readonly bytesStored: number;
  readonly seconds: number;
  readonly warnings: readonly string[];
}

/** Sends another repository the backups and WAL that it lacks. Damage is a result, and stops only what needs it. */
export function copy(options: CopyOptions): Promise<CopyResult> {
  return runJob(
    options,
    async (job) => {
      if (!options.to) throw usageError('no destination was given', 'name one with --to');
      const { caps } = job;
      const origin = await openRepository(job, options.repo, options, { caps });
      const from = origin.repository;
      const toKey = destinationKey(from, options);
      refusePlainByMistake([options.to], toKey, { flag: '--to-key-file' });
      const destination = await openRepository(job, options.to, { io: options.io, ...toKey }, { caps });
      const to = destination.repository;
      if (placeOf(from.storage.url) === placeOf(to.storage.url)) throw ontoItself({ from, to });
      await from.mustExist();
      const { backups, archives } = await choose(job, origin, options);
      const readers = planCopyWorkers(
        tuningWith(options, [options.repo, options.to]),
        options.maxMemory === undefined ? undefined : await largestSegment(from, backups, archives),
      );
      await makeIfAbsent(job, destination, from);

      const context: CopyContext = {
        job,
        from,
        to,
        workers: new WorkerPool(job, {
          program: 'copy-worker',
          workers: readers,
          setup: null,
          repositories: [origin, destination],
          pacer: new Pacer(job, options),
        }),
        tasksAtOnce: readers * TASKS_PER_WORKER,
        sent: { packs: 0, walFiles: 0, pieces: 0, bytes: 0 },
      };
      const outcomes: SourceOutcome[] = [];
      for (const source of new Set([...backups, ...(archives ?? [])].map((one) => one.source))) {
        const isOwn = (one: { readonly source: string }): boolean => one.source === source;
        outcomes.push(await copySource(context, source, backups.filter(isOwn), archives?.filter(isOwn) ?? null));
      }
      if (outcomes.length === 0) job.warn(`${from.storage.url} holds no backup and no WAL`);
      job.enter('finishing');
      return resultOf(context, outcomes);
    },
    { timeoutHint: TIMEOUT_HINT },
  );
}

// An encrypted repository's copy is plain only when that is asked for.
function destinationKey({ secret }: Repository, options: CopyOptions): KeyOptions {
  const { toKeyFile: keyFile, toPassphrase: passphrase } = options;
  return keyFile !== undefined || passphrase !== undefined ? { keyFile, passphrase } : (secret ?? options);
}

async function choose(
  job: Job,
  origin: OpenedRepository,
  { source, backup }: CopyOptions,
): Promise<{ backups: readonly ListedBackup[]; archives: readonly ListedArchive[] | null }> {
  const from = origin.repository;
  if (backup !== undefined) {
    const listed = await listAsReader(job, from, 'copy', (all) => [selectBackup(ofSource(all, source), backup)]);
    return { backups: [await resolveBackup(job, origin, ofSource(listed, source), backup)], archives: null };
  }
  // A source may have WAL and no backup yet. The WAL is listed last, so that it has all that the backups need.
  const listed = await listAsReader(job, from, 'copy', (all) =>
    all.filter((one) => source === undefined || matchSources([one.source], source).length > 0),
  );
  const archives = await listArchives(from);
  const picked = pickSources([...new Set([...listed, ...archives].map((one) => one.source))], source);
  const isPicked = (one: { readonly source: string }): boolean => picked.includes(one.source);
  return { backups: listed.filter(isPicked), archives: archives.filter(isPicked) };
}

/** By one backup of each source. For WAL that has no backup yet, the stored sizes are all there is to go by. */
async function largestSegment(
  from: Repository,
  backups: readonly ListedBackup[],
  archives: readonly ListedArchive[] | null,
): Promise<number> {
  const samples = [...new Map(backups.map((backup) => [backup.source, backup])).values()];
  const described = await describeBackups(from, samples, () => {});
  const unknown = (archives ?? []).filter(({ source }) => !samples.some((backup) => backup.source === source));
  return [
    ...described.map(({ summary }) => summary.postgres?.walSegmentSize ?? 0),
    ...unknown.flatMap(({ listing }) =>
      listing.folders().map((one) => Math.max(0, ...one.files().map(({ bytes }) => bytes))),
    ),
  ].reduce((most, bytes) => Math.max(most, bytes), 0);
}

async function makeIfAbsent(job: Job, opened: OpenedRepository, from: Repository): Promise<void> {
  if (!(await opened.repository.exists().catch(explainPlainDestination))) {
    if (opened.description) refuseIfUsedBefore(opened.repository.storage.url);
    await createRepository(opened, false);
    const { key, storage } = opened.repository;
    if (from.key && !key) job.warn(`${from.storage.url} is encrypted, but the new ${storage.url} is NOT`);
  }
  await noteUse(job, opened);
}

function explainPlainDestination(error: unknown): never {
  if (!hasCode(error, 'KEY_UNEXPECTED')) throw error;
  throw new BackupError('KEY_UNEXPECTED', (error as BackupError).message, {
    hint: `check --to, and who can write there; to copy into it in clear text, pass --to-key-file ${NO_KEY}`,
  });
}

function resultOf({ job, from, to, sent }: CopyContext, outcomes: readonly SourceOutcome[]): CopyResult {
  const problems = new Map<string, CopyProblem>();
  const note = ({ repo, object, message }: Fault, ...backups: string[]): void => {
    const key = `${repo} ${object}`;
    problems.set(key, { repo, object, message, backups: [...(problems.get(key)?.backups ?? []), ...backups] });
  };
  const backups = outcomes.flatMap((outcome) => outcome.backups);
  for (const [{ id }, outcome] of backups) if (outcome instanceof Fault) note(outcome, id);
  for (const fault of outcomes.flatMap(({ walFaults }) => walFaults)) note(fault);
  return {
    ok: problems.size === 0,
    from: from.storage.url,
    to: to.storage.url,
    backups: backups.map(([{ id, source }, outcome]) => ({
      id,
      source,
      outcome: outcome instanceof Fault ? 'failed' : outcome,
    })),
    problems: [...problems.values()],
    packs: sent.packs,
    walFiles: sent.walFiles,
    pieces: sent.pieces,
    bytesStored: sent.bytes,
    seconds: job.seconds,
    warnings: job.warnings,
  };
}
