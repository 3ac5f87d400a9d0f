import { hasCode, usageError } from '../../common/errors.js';
import type { JobOptions } from '../../common/progress.js';
import type { IoChoice } from '../../io/direct-file.js';
import type { Job, Restraint } from '../../job/job.js';
import { Pacer, type Urgency } from '../../job/pacer.js';
import type { MirroredBackup } from '../../mirrors/backup.js';
import type { MirroredEntry } from '../../mirrors/file-list.js';
import { Repositories } from '../../mirrors/first-answer.js';
import { settingsOnDisk } from '../../postgres/config/discovery.js';
import { settleTarget } from '../../recovery/backup-zones.js';
import type { Replay } from '../../recovery/plan.js';
import { planRecovery } from '../../recovery/plan-recovery.js';
import type { RecoveryOptions } from '../../recovery/target.js';
import { DamageError } from '../../repository/format/damage.js';
import type { Summary } from '../../repository/format/manifest.js';
import type { KeyOptions, RepositoryInput } from '../../repository/input.js';
import type { ListedBackup } from '../../repository/repository.js';
import type { Original } from '../../server/isolation.js';
import { planRestoreWorkers, type Tuning, tuningWith } from '../../workers/memory-plan.js';
import { WorkerPool } from '../../workers/pool.js';
import { readNotes, sourceNameIn } from './cluster/original.js';
import { checkReplayUnderPatroni } from './cluster/under-patroni.js';
import { planDelta } from './delta/plan.js';
import type { DatabaseChoice } from './partial/databases.js';
import type { Holes } from './partial/holes.js';
import { chooseMethod, type Method, type MethodOptions } from './recovery/method.js';
import { type Recovery, type RecoverySetup, setUpRecovery } from './recovery/setup.js';
import { attributePolicy } from './target/attributes.js';
import { chooseDestination, directoriesOf, type RestoreDestination } from './target/destination.js';
import { requireFreeSpace } from './target/space.js';
import type { RestoreWorkers } from './write-files.js';

export interface PrepareOptions extends JobOptions, KeyOptions, Restraint, Tuning, RecoveryOptions, MethodOptions {
  /** An empty directory, or one that does not exist yet; with `delta`, also an earlier state of the same cluster. */
  readonly dir: string;
  /** Of several, each piece comes from the first that has it, sound, and answers. */
  readonly repo?: RepositoryInput | readonly RepositoryInput[] | undefined;
  /** A source's name or identifier, for a repository that holds several. */
  readonly source?: string | undefined;
  /** An id, a unique start of one, or `latest`. The default is the newest from which the target can be reached. */
  readonly backup?: string | undefined;
  /** From a tablespace's old location, or its OID, to its new location. */
  readonly tablespaceMap?: Readonly<Record<string, string>> | undefined;
  /** An empty or new directory for the WAL, by its absolute path. pg_wal becomes a link to it. */
  readonly walDir?: string | undefined;
  /** The cluster replaces the original, so it is not sealed: its archiving and its subscriptions stay on. */
  readonly keepArchiving?: boolean | undefined;
  /** Restore over what is there, writing only the pages that differ and deleting what the backup does not have. */
  readonly delta?: boolean | undefined;
  /** Let `delta` destroy WAL that is not in the repository. */
  readonly discardWal?: boolean | undefined;
  /** Make every check and say what would happen, but change nothing. */
  readonly dryRun?: boolean | undefined;
}

/** For a restore that is thrown away afterwards, such as a drill's. */
export interface Scratch {
  readonly urgency: Urgency;
  /** Hears what was chosen before anything is written, and may refuse it. */
  place(summary: Summary, replay: Replay | null): Promise<Required<Pick<PrepareOptions, 'tablespaceMap' | 'pgBin'>>>;
  /** Makes holes of the files that are not needed. */
  choose?(plan: PlannedRestore): Promise<Holes>;
  /** Hears that every file is written, and what the original's configuration was. */
  onRestored(recovery: Recovery, original: Original): void;
}

/** What a restore has settled before it changes anything. */
export interface RestorePlan extends PlannedRestore {
  readonly workers: RestoreWorkers;
  readonly scratch: Scratch | undefined;
  /** Null if every file is restored. */
  readonly holes: Holes | null;
  /** Null if every database is kept. */
  readonly databases: DatabaseChoice | null;
}

/** Which backup goes where, and how it is recovered, in whatever way its files are fetched. */
export interface PlannedRestore {
  readonly io: IoChoice;
  readonly keepArchiving: boolean;
  readonly backup: ListedBackup;
  readonly stored: MirroredBackup;
  /** Null for a plain directory. */
  readonly recovery: RecoverySetup | null;
  readonly repositories: Repositories;
  readonly summary: Summary;
  readonly destination: RestoreDestination;
  /** The backup's entry for the directory itself, and all that follow it. */
  readonly root: MirroredEntry;
  readonly entries: AsyncIterable<MirroredEntry>;
}

/** Finds the backup and checks every place that it will go to. Changes nothing. */
export async function prepareRestore(
  job: Job,
  options: PrepareOptions,
  scratch: Scratch | undefined,
  databases: DatabaseChoice | null,
): Promise<RestorePlan> {
  if (!options.dir) throw usageError('no directory was given', 'name the one to restore into');
  if (options.discardWal && !options.delta) {
    throw usageError('--discard-wal means nothing without --delta', 'give both, or neither');
  }
  const inputs = [options.repo].flat();
  const { readers, mergeBuffers } = planRestoreWorkers(tuningWith(options, inputs), 0, Math.max(1, inputs.length));
  const pacer = new Pacer(job, options, scratch?.urgency ?? 'emergency');
  const repositories = await Repositories.open(job, options.repo, options);
  const { opened, failover } = repositories;
  await repositories.contact();
  // They start up while the backup is being found.
  const workers: RestoreWorkers = new WorkerPool(job, {
    program: 'restore-worker',
    workers: readers,
    setup: { mergeBuffers, health: failover.health },
    repositories: opened,
    pacer,
    onRepositoryFailure: repositories.noteFailure,
  });
  const plan = await planRestore(job, repositories, options, scratch?.place);
  await pacer.watch(directoriesOf(plan.destination));
  const holes = (await (databases?.choose(job, plan.stored, plan.recovery) ?? scratch?.choose?.(plan))) ?? null;
  // A plain directory gets its holes back, so its size says little about the space that it needs.
  if (plan.summary.postgres) await requireFreeSpace(plan.destination, holes?.rest ?? plan.stored, job.warn);
  return { ...plan, workers, scratch, holes, databases };
}

export async function planRestore(
  job: Job,
  repositories: Repositories,
  options: PrepareOptions,
  place?: Scratch['place'],
): Promise<PlannedRestore> {
  const { io = 'auto' } = options;
  const { failover } = repositories;
  const target = await settleTarget(repositories, options);
  const { backup, stored, holders, replay } = await planRecovery(job, repositories, target, options).catch(
    async (error: unknown) => {
      const isOpen = options.delta && options.source === undefined && hasCode(error, 'SOURCE_AMBIGUOUS');
      const source = isOpen ? await sourceNameOf(options.dir) : null;
      if (source === null) throw error;
      return planRecovery(job, repositories, target, { ...options, source });
    },
  );
  for (const number of repositories.answering.filter((one) => failover.isLive(one) && !holders.includes(one)))
    job.warn(`${repositories.at(number).storage.url} does not have backup ${backup.id}`);
  const { summary } = stored;
  if (options.dryRun) await stored.requirePacks();
  const { source, damagedPages } = summary;
  const entries = stored.entries();
  const { value: root } = await entries.next();
  if (root?.path !== '') throw new DamageError(backup.name, 'its file list does not start with the directory itself');

  const placed = await place?.(summary, replay);
  const { owner } = attributePolicy(summary, root, options.dir)(root);
  const runner = { dir: options.dir, owner, signal: job.signal, warn: job.warn };
  const method = replay && (await chooseMethod(replay, { ...options, ...placed }, runner));
  if (method) await checkReplayUnderPatroni(method, stored, options, job.warn);
  const placement = {
    map: placed?.tablespaceMap ?? options.tablespaceMap ?? {},
    created: replay?.tablespaces ?? [],
    whyPinned: method && whyPinned(method),
    walDir: options.walDir ?? null,
  };
  const destination = options.delta
    ? await planDelta(job, stored, placement, options)
    : await chooseDestination(options.dir, summary, placement);
  const context = { ...options, opened: repositories.forRecovery, sourceName: source.name };
  const recovery = replay && method && (await setUpRecovery(replay, method, destination, context));
  if (damagedPages > 0) job.warn(`${damagedPages} pages of this backup had a bad checksum when it was taken`);

  const keepArchiving = Boolean(options.keepArchiving);
  replay?.walPath.forgetContents();
  return { io, keepArchiving, backup, stored, recovery, repositories, summary, destination, root, entries };
}

function whyPinned(method: Method): string | null {
  if (method.kind === 'server') return `replay is left to the server (${method.why})`;
  const isTooOld = method.kind === 'supervised' && !method.programs.hasInPlaceTablespaces;
  return isTooOld ? 'this PostgreSQL is older than 13.8 or 14.5' : null;
}

/** The source that the cluster in `dir` archives as, or was restored from. Null if it names none, or two. */
async function sourceNameOf(dir: string): Promise<string | null> {
  // Damage is a good reason for a restore.
  const [notes, settings] = await Promise.all([
    readNotes(dir).catch(() => null),
    settingsOnDisk(dir).catch(() => null),
  ]);
  const names = [notes?.sourceName, sourceNameIn(settings?.get('archive_command') ?? '')];
  const [name = null, other] = new Set(names.flatMap((one) => one ?? []));
  return other === undefined ? name : null;
}
