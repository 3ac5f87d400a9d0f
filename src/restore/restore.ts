import type { IoMode } from '../io/direct-file.js';
import { linkStatus } from '../io/live-files.js';
import { bestMode, fallbackWarning, worseMode } from '../pipeline/io-modes.js';
import { type Job, runJob } from '../pipeline/job.js';
import { JobLock, type LockOptions } from '../pipeline/job-lock.js';
import type { ClusterInfo, Tablespace } from '../postgres/cluster-info.js';
import { adoptCommandFor, readSeal } from '../postgres/seal.js';
import { checkTarget } from '../recovery/target.js';
import { attributePolicy } from './attributes.js';
import { BulkSync } from './bulk-sync.js';
import { Claims } from './claims.js';
import { ClusterFinisher } from './cluster-finisher.js';
import { sweepTarget } from './delta-sweep.js';
import { directoriesOf } from './destination.js';
import { finishRestore, type Site } from './finish-restore.js';
import type { JointEntry } from './joint-list.js';
import { type PrepareOptions, prepareRestore, type Scratch, type Setup } from './prepare-restore.js';
import type { Recovery } from './recovery-setup.js';
import type { RepositoryUse } from './repositories.js';
import { TreeBuilder } from './tree-builder.js';
import { UNFINISHED_MARKER } from './unfinished-marker.js';
import { type PlacedFile, writeFiles } from './write-files.js';

/** Which backup `restore` writes, where to, and how far it is to recover. */
export interface RestoreOptions extends PrepareOptions, LockOptions {}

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
  readonly dryRun: boolean;
  /** The cluster is at its target and shut down cleanly, so the server has nothing to replay. */
  readonly recovered: boolean;
  /** Null for a plain directory. */
  readonly recovery: Recovery | null;
  /** The cluster is a sealed copy: it runs no subscription and, unless it is a standby, archives nothing. */
  readonly sealed: boolean;
  /** What makes a sealed copy the original, for a shell. Null for anything else. */
  readonly adoptCommand: string | null;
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

/** Restores a backup, checking every byte, and recovers it to its target, durably. If it rejects, PostgreSQL will not start from what is left. */
export function restore(options: RestoreOptions): Promise<RestoreResult> {
  return restorePlaced(options);
}

/** The same, for a drill, which can settle where things go only once it knows the backup. */
export function restorePlaced(options: RestoreOptions, scratch?: Scratch): Promise<RestoreResult> {
  return runJob(options, async (job) => {
    const { dryRun = false } = options;
    const lock = new JobLock(options);
    job.defer(() => lock.release());
    // A mistyped target should not show only after hours of waiting.
    checkTarget(options);
    if (!dryRun && options.dir) await lock.take(job);
    // Made before the lanes, so that it is given up only when they have stopped.
    const claims = new Claims(job);
    const setup = await prepareRestore(job, options, scratch);
    const { id, source, files, bytesTotal, postgres } = setup.summary;
    job.bytesTotal = bytesTotal;
    const { bytesFrom, newTimeline, ...totals }: Totals = dryRun
      ? { files, bytesTotal, bytesWritten: 0, bytesFrom: [], io: { mode: bestMode(setup.io) } }
      : await carryOut(job, setup, claims, lock);
    const { dir } = setup.destination;
    const outline = setup.recovery?.outline;
    const recovered = !dryRun && !options.noRecover && outline?.leftToServer === null;
    // Replay may have dropped some.
    const tablespaces = setup.destination.tablespaces.filter(
      ({ oid }) => !recovered || linkStatus(`${dir}/pg_tblspc/${oid}`),
    );
    const sealed = postgres !== null && !setup.keepArchiving;
    if (sealed && !dryRun && !scratch && (await readSeal(dir))?.holdsSubscriptions) {
      job.warn(
        "SUBSCRIPTIONS ARE OFF in the restored cluster, so that it cannot take the original's changes; if it " +
          `replaces the original, or may have to, run ${adoptCommandFor(dir)}`,
      );
    }
    return {
      id,
      source: source.id,
      dir,
      ...totals,
      seconds: lock.secondsAtWork(job),
      postgres,
      tablespaces,
      dryRun,
      recovered,
      recovery: outline ? { ...outline, newTimeline: newTimeline ?? outline.newTimeline } : null,
      sealed,
      adoptCommand: sealed ? adoptCommandFor(dir) : null,
      repos: setup.repositories.describeUse(bytesFrom),
      warnings: job.warnings,
    };
  });
}

async function carryOut(job: Job, setup: Setup, claims: Claims, lock: JobLock): Promise<Totals> {
  job.enter('copying');
  const site = await openSite(job, setup, claims, lock);
  const totals = await copyFiles(job, setup, site);
  if (setup.recovery?.method.kind !== 'supervised') job.enter('finishing');
  return { ...totals, newTimeline: await finishRestore(job, setup, site, claims) };
}

async function openSite(job: Job, setup: Setup, claims: Claims, lock: JobLock): Promise<Site> {
  const { io, keepArchiving, summary, destination, root, recovery } = setup;
  const { dir } = destination;
  const attributesOf = attributePolicy(summary, root, dir);
  const tree = new TreeBuilder(destination);
  tree.makeRoots();
  await claims.take(destination, summary);
  // A new directory can be locked only now. The claim comes first, so that no other restore outdates the plan meanwhile.
  await lock.take(job);
  if (destination.delta) {
    await sweepTarget(job, destination.delta);
    // The sweep takes away the directory of a tablespace that lies inside, if it is empty.
    tree.makeRoots();
  }
  tree.add(root, attributesOf(root));

  const cluster = summary.postgres;
  if (!cluster || !recovery) return { tree, attributesOf, finisher: null };
  // The file list may not have these, and replay needs them to be the server's own.
  for (const tablespace of destination.tablespaces) {
    if (cluster.tablespaces.some(({ oid }) => oid === tablespace.oid)) continue;
    tree.setLater(tablespace.location, attributesOf(root));
    if (destination.redirected.includes(tablespace.oid)) tree.linkTablespace(tablespace, attributesOf(root));
  }
  const attributes = attributesOf({ ...root, type: 'file', mode: 0o640, mtimeNs: `${Date.now()}000000` });
  const finisher = new ClusterFinisher({
    dir,
    sourceDir: summary.dir,
    cluster,
    keepArchiving,
    io,
    attributes,
    recovery,
  });
  job.defer(() => finisher.close());
  return { tree, attributesOf, finisher };
}

async function copyFiles(job: Job, setup: Setup, site: Site): Promise<Totals> {
  const { io, lanes, summary, destination, entries } = setup;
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
  for await (const file of writeFiles(placeEntries(entries, site), lanes, options, onSpan)) {
    totals.files++;
    totals.bytesTotal += file.entry.size;
    totals.bytesWritten += file.bytesWritten;
    mode = worseMode(mode, file.mode);
    await site.finisher?.note(file);
  }
  await bulk.finish();
  const warning = fallbackWarning(destination.dir, io, mode);
  if (warning) job.warn(warning);
  return { ...totals, bytesFrom, io: { mode } };
}

/** Makes the directories as they come, and passes on the files. */
async function* placeEntries(
  entries: AsyncIterable<JointEntry>,
  { tree, attributesOf, finisher }: Site,
): AsyncGenerator<PlacedFile> {
  for await (const entry of entries) {
    let attributes = attributesOf(entry);
    const location = tree.add(entry, attributes);
    // A marker in the backup was about some other restore.
    if (entry.type !== 'file' || entry.path === UNFINISHED_MARKER) continue;
    if (entry.spans.length > 1 && (attributes.mode & OWNER_READ_WRITE) !== OWNER_READ_WRITE) {
      // The lane with the next span must still be able to open it.
      tree.setLater(location, attributes);
      attributes = { ...attributes, mode: OWNER_READ_WRITE };
    }
    const file = finisher ? finisher.place({ entry, location, attributes }) : { entry, location, attributes };
    if (file) yield file;
  }
}
