import { BackupError } from '../errors.js';
import type { IoChoice } from '../io/direct-file.js';
import { planRestoreLanes, type Tuning } from '../pipeline/budget.js';
import type { Job } from '../pipeline/job.js';
import { LanePool } from '../pipeline/lane-pool.js';
import { tuningWith } from '../pipeline/open-repository.js';
import { Pacer } from '../pipeline/pacer.js';
import type { KeyOptions, RepositoryInput } from '../pipeline/repository-input.js';
import type { Restraint } from '../pipeline/restraint.js';
import type { JobOptions } from '../progress.js';
import type { Replay } from '../recovery/plan.js';
import type { RecoveryOptions } from '../recovery/target.js';
import { DamageError } from '../repository/damage.js';
import type { Summary } from '../repository/manifest.js';
import type { Original } from '../server/isolation.js';
import { attributePolicy } from './attributes.js';
import { settleTarget } from './backup-zones.js';
import { planDelta } from './delta-plan.js';
import { chooseDestination, type Destination, directoriesOf } from './destination.js';
import type { JointEntry } from './joint-list.js';
import { chooseMethod, type Method, type MethodOptions } from './recovery-method.js';
import { planRecovery } from './recovery-plan.js';
import { type Recovery, type RecoverySetup, setUpRecovery } from './recovery-setup.js';
import { Repositories } from './repositories.js';
import { requireRoom } from './room.js';
import type { RestoreLanes } from './write-files.js';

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
  /** Hears what was chosen before anything is written, and may refuse it. */
  place(summary: Summary, replay: Replay | null): Promise<Required<Pick<PrepareOptions, 'tablespaceMap' | 'pgBin'>>>;
  /** Hears that every file is written, and what the original's configuration was. */
  onRestored(recovery: Recovery, original: Original): void;
}

/** What a restore has settled before it changes anything. */
export interface Setup {
  readonly io: IoChoice;
  readonly lanes: RestoreLanes;
  readonly keepArchiving: boolean;
  readonly pacer: Pacer;
  /** There is a cap on memory. */
  readonly sparesMemory: boolean;
  readonly scratch: Scratch | undefined;
  /** Null for a plain directory. */
  readonly recovery: RecoverySetup | null;
  readonly repositories: Repositories;
  readonly summary: Summary;
  readonly destination: Destination;
  /** The backup's entry for the directory itself, and all that follow it. */
  readonly root: JointEntry;
  readonly entries: AsyncIterable<JointEntry>;
}

/** Finds the backup and checks every place that it will go to. Changes nothing. */
export async function prepareRestore(job: Job, options: PrepareOptions, scratch?: Scratch): Promise<Setup> {
  const { io = 'auto' } = options;
  if (!options.dir) throw new BackupError('USAGE', 'no directory was given', { hint: 'name the one to restore into' });
  if (options.discardWal && !options.delta) {
    throw new BackupError('USAGE', '--discard-wal means nothing without --delta', { hint: 'give both, or neither' });
  }
  const inputs = [options.repo].flat();
  const { readers, mergeRooms } = planRestoreLanes(tuningWith(options, inputs), 0, Math.max(1, inputs.length));
  const pacer = new Pacer(job, options);
  const repositories = await Repositories.open(job, options.repo, options);
  const { opened, failover } = repositories;
  await repositories.contact();
  // They start up while the backup is being found.
  const lanes: RestoreLanes = new LanePool(job, {
    program: 'restore-lane',
    lanes: readers,
    setup: { mergeRooms, standing: failover.standing },
    repositories: opened,
    pacer,
    onRepositoryFailure: repositories.noteFailure,
  });
  const target = await settleTarget(repositories, options);
  const { backup, stored, holders, replay } = await planRecovery(job, repositories, target, options);
  for (const number of repositories.answering.filter((one) => failover.isLive(one) && !holders.includes(one)))
    job.warn(`${repositories.at(number).storage.url} does not have backup ${backup.id}`);
  const { summary } = stored;
  if (options.dryRun) await stored.requirePacks();
  const { source, postgres, bytesTotal, damagedPages } = summary;
  const entries = stored.entries();
  const { value: root } = await entries.next();
  if (root?.path !== '') throw new DamageError(backup.name, 'its file list does not start with the directory itself');

  const placed = await scratch?.place(summary, replay);
  const { owner } = attributePolicy(summary, root, options.dir)(root);
  const method =
    replay &&
    (await chooseMethod(
      replay,
      { ...options, ...placed },
      { dir: options.dir, owner, signal: job.signal, warn: job.warn },
    ));
  const placing = {
    map: placed?.tablespaceMap ?? options.tablespaceMap ?? {},
    created: replay?.tablespaces ?? [],
    whyPinned: method && whyPinned(method),
  };
  const destination = options.delta
    ? await planDelta(job, stored, placing, options)
    : await chooseDestination(options.dir, summary, placing);
  const context = { ...options, opened: repositories.forRecovery, sourceName: source.name };
  const recovery = replay && method && (await setUpRecovery(replay, method, destination, context));
  await pacer.watch(directoriesOf(destination));
  // A plain directory gets its holes back, so its size says little about the room that it needs.
  if (postgres) await requireRoom(destination, { bytesTotal, entries: () => stored.entries() }, job.warn);
  if (damagedPages > 0) job.warn(`${damagedPages} pages of this backup had a bad checksum when it was taken`);

  const keepArchiving = Boolean(options.keepArchiving);
  replay?.way.forgetContents();
  const sparesMemory = options.maxMemory !== undefined;
  return {
    io,
    lanes,
    pacer,
    sparesMemory,
    keepArchiving,
    scratch,
    recovery,
    repositories,
    summary,
    destination,
    root,
    entries,
  };
}

function whyPinned(method: Method): string | null {
  if (method.kind === 'server') return `replay is left to the server (${method.why})`;
  const isTooOld = method.kind === 'supervised' && !method.programs.hasInPlaceTablespaces;
  return isTooOld ? 'this PostgreSQL is older than 13.8 or 14.5' : null;
}
