// A restore with nearly none of its bytes: the same plan, directories and settings, and mounts over the large files.
import { rm } from 'node:fs/promises';
import { join } from 'node:path';
import { BackupError, usageError } from '../../common/errors.js';
import { encodePath, resolveLinks } from '../../common/paths.js';
import type { Job } from '../../job/job.js';
import { LazyTree } from '../../lazy/lazy-tree.js';
import type { Repositories } from '../../mirrors/first-answer.js';
import { factsOf } from '../../postgres/versions.js';
import { type Isolation, isolate } from '../../server/isolation.js';
import { type Account, findPrograms, type Programs } from '../../server/programs.js';
import type { ClusterFinisher } from '../restore/cluster/finisher.js';
import type { ClusterSettings } from '../restore/cluster/settings.js';
import { beginOutput } from '../restore/output.js';
import { type PlannedRestore, planRestore } from '../restore/prepare.js';
import type { RecoverySetup } from '../restore/recovery/setup.js';
import { attributePolicy } from '../restore/target/attributes.js';
import { directoriesOf } from '../restore/target/destination.js';
import { makeHole } from '../restore/target/hole.js';
import { TreeBuilder } from '../restore/target/tree-builder.js';
import * as files from './cluster-files.js';
import { limitCache, startDownloads } from './fetching.js';
import type { ServeOptions } from './options.js';
import { outlastServers, type Site } from './site.js';

export interface ServePlan extends PlannedRestore {
  readonly recovery: RecoverySetup;
  readonly programs: Programs;
}

/** A cluster that is mounted, and awaits its recovery. */
export interface LaidOut {
  readonly tree: LazyTree;
  readonly locations: files.Locations;
  readonly points: readonly string[];
  readonly builder: TreeBuilder;
  readonly finisher: ClusterFinisher;
  readonly config: ClusterSettings;
  readonly owner: Account | null;
  readonly isolation: Isolation;
}

/** Changes nothing. A copy's tablespaces go inside it unless they are told otherwise. */
export async function planServe(
  job: Job,
  repositories: Repositories,
  site: Site,
  options: ServeOptions,
): Promise<ServePlan> {
  let programs: Programs | undefined;
  const plan = await planRestore(job, repositories, { ...options, dir: site.dir }, async ({ id, postgres }, replay) => {
    if (!postgres || !replay)
      throw usageError(`backup ${id} is of a plain directory`, 'look at its files with `direct-backup mount`');
    programs = await requirePrograms(job, postgres.version, options);
    const own = options.fill ? [] : [...postgres.tablespaces, ...replay.tablespaces];
    const inside = own.map(({ oid }) => [oid, join(site.ownDir, `tablespace-${oid}`)]);
    return { tablespaceMap: { ...Object.fromEntries(inside), ...options.tablespaceMap }, pgBin: programs.dir };
  });
  const { recovery } = plan;
  if (!recovery || recovery.method.kind === 'server') {
    throw new BackupError('RECOVERY_FAILED', `cannot start a server: ${recovery?.report.leftToServer}`, {
      hint: "make the directory first, give it to the server's user, and let that user reach it and PostgreSQL's programs",
    });
  }
  return { ...plan, recovery, programs: programs as Programs };
}

export async function requirePrograms({ signal }: Job, version: number, { pgBin }: ServeOptions): Promise<Programs> {
  const programs = await findPrograms({ version, pgBin, signal });
  if (!('why' in programs)) return programs;
  throw usageError(programs.why, `install the server of PostgreSQL ${version}, or name its directory with --pg-bin`);
}

/** `reading` is the part of the job that has the repositories. `onClaimed` gives a fill's record of its pages. */
export async function layOut(
  { job, reading }: { readonly job: Job; readonly reading: Job },
  site: Site,
  plan: ServePlan,
  options: ServeOptions,
  onClaimed: () => number | null,
): Promise<LaidOut> {
  const { dir } = site;
  const { summary, stored, destination, root, entries, recovery, programs } = plan;
  const fills = Boolean(options.fill);
  const downloads = startDownloads(reading, stored, options, fills);
  const attributesOf = attributePolicy(summary, root, dir);
  const builder = new TreeBuilder(destination);
  await site.claim('copy', directoriesOf(destination).slice(1), () => builder.makeRoots());
  const recordFd = onClaimed();
  const cacheBytes = fills ? Number.POSITIVE_INFINITY : await limitCache(job, dir, options);

  const beforeRead = (location: string): Promise<void> =>
    tree.fetchWhole(tree.files.filter((one) => one.location === location));
  const finisher = beginOutput(job, plan, builder, attributesOf, { beforeRead }).finisher as ClusterFinisher;
  const tablespaces = await Promise.all(
    destination.tablespaces.map(async ({ oid, location }) => ({ oid, location: await resolveLinks(location) })),
  );
  const locations = { dir, tablespaces };
  const table = await files.tableOf(entries, locations, site.ownDir, (entry, location) => {
    job.signal.throwIfAborted();
    const attributes = attributesOf(entry);
    if (entry.type !== 'file') builder.add(entry, attributes);
    finisher.see(entry);
    if (location !== null && entry.type === 'file') makeHole(location, entry.size, attributes);
  });
  const points = files.choosePoints(table.files, locations);
  const tree: LazyTree = new LazyTree(job, downloads, {
    source: summary.source.id,
    table,
    points,
    recordFd,
    cacheBytes,
    isReadOnly: false,
    appearance: files.clusterAppearance(dir),
    likelyDatabases: files.likelyDatabases(table.files),
    beforeUnmount: () => outlastServers(dir),
  });
  await tree.fetchWhole(tree.files.filter((file) => !tree.isCovered(file) || files.isNeededAtOnce(file, dir)));

  const config = await finisher.writeOwnFiles();
  // It lacks the files' checksums.
  await rm(encodePath(join(dir, 'backup_manifest')));
  await builder.finish(job.signal, async () => {}, true);
  await tree.mount();
  const { walPath, limits } = recovery.replay;
  const isolation = isolate({ settings: config.settings, control: walPath.carried.control, limits }, programs, !fills);
  for (const [name, value] of Object.entries(factsOf(programs.version).onDemandSettings))
    isolation.settings.set(name, value);
  return { tree, locations, points, builder, finisher, config, owner: attributesOf(root).owner, isolation };
}
