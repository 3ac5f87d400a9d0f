import { linkStatus } from '../../common/live-files.js';
import type { IoMode } from '../../io/direct-file.js';
import { bestMode, fallbackWarning, worseMode } from '../../io/io-modes.js';
import { type Job, runJob } from '../../job/job.js';
import { JobLock, type LockOptions } from '../../job/lock.js';
import type { MirroredEntry } from '../../mirrors/file-list.js';
import type { RepositoryUse } from '../../mirrors/first-answer.js';
import type { ClusterInfo, Tablespace } from '../../postgres/cluster-info.js';
import { adoptCommandFor } from '../../postgres/config/seal.js';
import { checkTarget } from '../../recovery/target.js';
import { checkHost } from './check-host.js';
import { externalConfigFile } from './cluster/original.js';
import { clearWalDirectory } from './cluster/wal-directory.js';
import { Sweep } from './delta/sweep.js';
import { finishRestore } from './finish.js';
import { beginOutput, type OpenDestination } from './output.js';
import { DatabaseChoice } from './partial/databases.js';
import type { Holes } from './partial/holes.js';
import { type PrepareOptions, prepareRestore, type RestorePlan, type Scratch } from './prepare.js';
import type { Recovery } from './recovery/setup.js';
import { attributePolicy } from './target/attributes.js';
import { BulkSync } from './target/bulk-sync.js';
import { directoriesOf } from './target/destination.js';
import { DestinationLock } from './target/lock.js';
import { TreeBuilder } from './target/tree-builder.js';
import { awaitSignOfLife, UNFINISHED_MARKER } from './target/unfinished-marker.js';
import { type PlacedFile, writeFiles } from './write-files.js';

/** Which backup `restore` writes, where to, and how far it is to recover. */
export interface RestoreOptions extends PrepareOptions, LockOptions {
  /** Restore only these databases, by their names at the target, with `postgres` and the two templates. */
  readonly database?: string | readonly string[] | undefined;
}

/** The backup that `restore` wrote. */
export interface RestoreResult {
  readonly id: string;
  readonly source: string;
  readonly dir: string;
  readonly files: number;
  readonly bytesTotal: number;
  readonly bytesWritten: number;
  /** Without any wait for another job on the same directory. */
  readonly seconds: number;
  readonly io: { readonly mode: IoMode };
  /** Null for a plain directory. */
  readonly postgres: ClusterInfo | null;
  /** Where they are now. */
  readonly tablespaces: readonly Tablespace[];
  /** Where pg_wal links to. Null if it is a directory. */
  readonly walDir: string | null;
  /** The names of those that `database` left out, as they were at the target. A dry run does not know them. */
  readonly droppedDatabases: readonly string[];
  readonly dryRun: boolean;
  /** The cluster is at its target and shut down cleanly, so the server has nothing to replay. */
  readonly recovered: boolean;
  /** Null for a plain directory. */
  readonly recovery: Recovery | null;
  /** The cluster is a sealed copy: it runs no subscription and, unless it is a standby, archives nothing. */
  readonly sealed: boolean;
  /** What makes a sealed copy the original, for a shell. Null for anything else. */
  readonly adoptCommand: string | null;
  /** The original's postgresql.conf, if that lay outside the data directory. `adopt` puts it back. */
  readonly originalConfigFile: string | null;
  /** Such as `15/main`, if this host's pg_ctlcluster knows the directory. */
  readonly debianCluster: string | null;
  /** The same once `adopt` has put back the original's configuration. Null if it has none to put back. */
  readonly debianClusterOnceAdopted: string | null;
  /** In the order given. */
  readonly repos: readonly RepositoryUse[];
  readonly warnings: readonly string[];
}

const OWNER_READ_WRITE = 0o600;

type Totals = Pick<RestoreResult, 'files' | 'bytesTotal' | 'bytesWritten' | 'io'> & {
  readonly bytesFrom: readonly number[];
  /** As the supervised server chose it. */
  readonly newTimeline?: number | undefined;
};

/** `scratch` can settle where things go only once it knows the backup. */
export async function restore(options: RestoreOptions, scratch?: Scratch): Promise<RestoreResult> {
  const databases = await DatabaseChoice.of(options);
  const startedAtMs = performance.now();
  for (let { delta } = options; ; delta = true) {
    const attempt = (job: Job): Promise<RestoreResult> =>
      restoreOnce(job, { ...options, delta }, scratch, databases).finally(() => {
        // Nobody resumes what is thrown away.
        if (scratch) job.aftermath = undefined;
      });
    try {
      return await runJob(options, attempt, { startedAtMs });
    } catch (error) {
      if (!databases?.hasGrown || options.signal?.aborted) throw error;
    }
  }
}

async function restoreOnce(
  job: Job,
  options: RestoreOptions,
  scratch: Scratch | undefined,
  databases: DatabaseChoice | null,
): Promise<RestoreResult> {
  const { dryRun = false } = options;
  const lock = new JobLock(options);
  job.defer(() => lock.release());
  // A mistyped target should not show only after hours of waiting.
  checkTarget(options);
  if (!dryRun && options.dir) await lock.take(job);
  if (!dryRun && options.dir && options.delta) await awaitSignOfLife(job, options.dir, lock.waitMs);
  // Made before the workers, so that it is given up only when they have stopped.
  const markers = new DestinationLock(job);
  const plan = await prepareRestore(job, options, scratch, databases);
  const { id, source, postgres } = plan.summary;
  const { files, bytesTotal } = (plan.holes?.rest ?? plan).summary;
  job.bytesTotal = bytesTotal;
  const { bytesFrom, newTimeline, ...totals }: Totals = dryRun
    ? { files, bytesTotal, bytesWritten: 0, bytesFrom: [], io: { mode: bestMode(plan.io) } }
    : await carryOut(job, plan, markers, lock);
  const { dir, walDir, delta } = plan.destination;
  const report = plan.recovery?.report;
  const recovered = !dryRun && !options.noRecover && report?.leftToServer === null;
  // Replay may have dropped some.
  const tablespaces = plan.destination.tablespaces.filter(
    ({ oid }) => !recovered || linkStatus(`${dir}/pg_tblspc/${oid}`),
  );
  const sealed = postgres !== null && !plan.keepArchiving;
  const debian = postgres && !dryRun && !scratch ? await checkHost(job, plan, options) : null;
  return {
    id,
    source: source.id,
    dir,
    ...totals,
    seconds: lock.secondsAtWork(job),
    postgres,
    tablespaces,
    walDir: walDir ?? delta?.cluster?.linkedWal ?? null,
    droppedDatabases: databases?.dropped ?? [],
    dryRun,
    recovered,
    recovery: report ? { ...report, newTimeline: newTimeline ?? report.newTimeline } : null,
    sealed,
    adoptCommand: sealed ? adoptCommandFor(dir) : null,
    originalConfigFile: externalConfigFile(plan.summary),
    debianCluster: debian?.now ?? null,
    debianClusterOnceAdopted: debian?.onceAdopted ?? null,
    repos: plan.repositories.describeUse(bytesFrom),
    warnings: job.warnings,
  };
}

async function carryOut(job: Job, plan: RestorePlan, markers: DestinationLock, lock: JobLock): Promise<Totals> {
  job.enter('copying');
  const output = await openDestination(job, plan, markers, lock);
  const totals = await copyFiles(job, plan, output);
  if (plan.recovery?.method.kind !== 'supervised') job.enter('finishing');
  return { ...totals, newTimeline: await finishRestore(job, plan, output, markers) };
}

async function openDestination(
  job: Job,
  plan: RestorePlan,
  markers: DestinationLock,
  lock: JobLock,
): Promise<OpenDestination> {
  const { summary, destination, root } = plan;
  const { dir, walDir } = destination;
  const attributesOf = attributePolicy(summary, root, dir);
  const tree = new TreeBuilder(destination);
  tree.makeRoots();
  await markers.take(destination, summary);
  // A new directory can be locked only now. The markers come first, so that no other restore outdates the plan meanwhile.
  await lock.take(job);
  if (destination.delta) {
    await new Sweep(job, destination.delta).run();
    // The sweep takes away the directory of a tablespace that lies inside, if it is empty.
    tree.makeRoots();
  } else if (walDir) await clearWalDirectory(walDir);
  return beginOutput(job, plan, tree, attributesOf);
}

async function copyFiles(job: Job, plan: RestorePlan, output: OpenDestination): Promise<Totals> {
  const { io, workers, summary, destination, entries } = plan;
  const { source, postgres } = summary;
  const bulk = await BulkSync.open(job, directoriesOf(destination), summary.files);
  const options = {
    source: source.id,
    io,
    keepHoles: postgres === null,
    delta: destination.delta !== null,
    syncedLater: bulk.devices,
  };
  const totals = { files: 0, bytesTotal: 0, bytesWritten: 0 };
  const bytesFrom: number[] = [];
  const onSpan = (repository: number, bytes: number): void => {
    bytesFrom[repository] = (bytesFrom[repository] ?? 0) + bytes;
  };
  let mode = bestMode(io);
  for await (const file of writeFiles(placeEntries(entries, output, plan.holes), workers, options, onSpan)) {
    totals.files++;
    totals.bytesTotal += file.entry.size;
    totals.bytesWritten += file.bytesWritten;
    mode = worseMode(mode, file.mode);
    await output.finisher?.note(file);
  }
  plan.holes?.markDatabases();
  await bulk.finish();
  const warning = fallbackWarning(destination.dir, io, mode);
  if (warning) job.warn(warning);
  return { ...totals, bytesFrom, io: { mode } };
}

/** Makes the directories as they come, and passes on the files. */
async function* placeEntries(
  entries: AsyncIterable<MirroredEntry>,
  { tree, attributesOf, finisher }: OpenDestination,
  holes: Holes | null,
): AsyncGenerator<PlacedFile> {
  for await (const entry of entries) {
    let attributes = attributesOf(entry);
    const location = tree.add(entry, attributes);
    finisher?.see(entry);
    // A marker in the backup was about some other restore.
    if (entry.type !== 'file' || entry.path === UNFINISHED_MARKER) continue;
    if (holes?.standsIn(entry, location, attributes)) continue;
    if (entry.spans.length > 1 && (attributes.mode & OWNER_READ_WRITE) !== OWNER_READ_WRITE) {
      // The worker with the next span must still be able to open it.
      tree.setLater(location, attributes);
      attributes = { ...attributes, mode: OWNER_READ_WRITE };
    }
    const file = finisher ? finisher.place({ entry, location, attributes }) : { entry, location, attributes };
    if (file) yield file;
  }
}
