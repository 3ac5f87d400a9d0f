import { join } from 'node:path';
import { WalArchive } from '../../archive/archive.js';
import { describeBackups, loadHistories } from '../../archive/cluster-history.js';
import { isWalName } from '../../archive/file.js';
import { WalNames } from '../../archive/folder.js';
import type { ArchiveListing } from '../../archive/listing.js';
import { segmentsInFlight } from '../../archive/prefetch-limits.js';
import { walKeptFor } from '../../archive/retention.js';
import {
  compareWal,
  copyMissing,
  fromArchive,
  fromPgWal,
  hashIfReadable,
  lastSharedSegment,
  type WalOrigin,
} from '../../archive/sync.js';
import { toBackupError } from '../../common/errors.js';
import { batchesOf, firstOf, where } from '../../common/iterate.js';
import { listNames } from '../../common/live-files.js';
import type { Job } from '../../job/job.js';
import type { OpenMirror } from '../../mirrors/mirror-set.js';
import type { ClusterInfo } from '../../postgres/cluster-info.js';
import { readSeal } from '../../postgres/config/seal.js';
import { inspectDataDirectory } from '../../postgres/data-directory.js';
import { ARCHIVE_STATUS_PATH } from '../../postgres/wal/archive-status.js';
import { isHistoryName, parseSegmentName, timelineOf } from '../../postgres/wal/segment.js';
import { historyName } from '../../postgres/wal/timeline-history.js';
import type { Repository } from '../../repository/repository.js';
import type { PreparedPush } from './prepare.js';

/** A segment on its way is held as it was read and as it is stored. */
const COPIES_IN_MEMORY = 2;
const DONE_SUFFIX = '.done';

const BATCH_FILES = 16_384;

interface Origin extends WalOrigin {
  /** All that it has. */
  offer(): Iterable<string>;
  /** It was seen to hold the very same segment as the repository that is being filled. */
  readonly sharesWal?: boolean;
}

/** A mirror's archive, with its files. */
interface Inventory extends OpenMirror {
  readonly archive: WalArchive;
  readonly names: ArchiveListing;
}

/**
 * Gives each repository that takes WAL the files that it missed, and returns how many those were. It runs while the push
 * still holds its lease, so no prune deletes WAL meanwhile. The backup is committed by then, so it only ever warns.
 */
export async function fillWal(
  prepared: PreparedPush,
  committed: readonly OpenMirror[],
  cluster: ClusterInfo | null,
): Promise<Map<Job, number>> {
  const counts = new Map<Job, number>();
  const { mirrors, identity, source } = prepared;
  if (!cluster || (mirrors.length === 1 && !mirrors[0]?.optional)) return counts;
  // A sealed copy's timeline is not the original's, and it has no archive of its own.
  if (!source.archiving && (await readSeal(source.dir))?.hasOwnWal) return counts;
  const atOnce = segmentsInFlight(cluster.walSegmentSize, prepared.plan.spareBytes / COPIES_IN_MEMORY);
  const listed = await Promise.all(
    committed.map((mirror) =>
      orWarn(mirror, async (): Promise<Inventory> => {
        const archive = new WalArchive(mirror.opened.repository, identity.id, cluster.version);
        return { ...mirror, archive, names: await archive.list() };
      }),
    ),
  );
  const inventories = listed.filter((inventory) => inventory !== null);
  for (const target of inventories) {
    const isFed = target.optional || source.archiving?.fed.has(target.job);
    // Any other is for backups only, or is another server's archive, which a restored copy's timeline would hijack.
    const { timelines } = target.names;
    if (!isFed && timelines.size === 0) continue;
    await orWarn(target, async () => {
      const origins = [...(await archivesFor(target, inventories, cluster)), ...(await serverWal(prepared))];
      // Only a running primary shows where it archives. For any other, WAL that both archives have stands for that.
      const isWhole = ({ sharesWal }: Origin): boolean => Boolean(isFed || (sharesWal && !source.archiving));
      const missing = (): Iterable<string> => missingFrom(target.names, origins, isWhole);
      const onFailure = (error: unknown): void => warnOfError(target, error);
      const send = async (names: readonly string[]): Promise<void> => {
        const outcomes = await copyMissing(names, origins, target.archive, { atOnce, onFailure });
        counts.set(target.job, (counts.get(target.job) ?? 0) + outcomes.filter((one) => one === 'stored').length);
      };
      // Histories first: they say which segments the repository's backups lead to.
      await send([...where(missing(), isHistoryName)]);
      let keep: Filter | undefined;
      for (const batch of batchesOf(
        where(missing(), (name) => !isHistoryName(name)),
        BATCH_FILES,
      )) {
        keep ??= await worthKeeping(target.opened.repository, identity.id, cluster);
        await send(keep(batch.sort()));
      }
    });
  }
  return counts;
}

type Filter = (names: readonly string[]) => string[];

/** Each once. Unless an origin `isWhole`, only what it has on the timelines that are there already. */
function* missingFrom(
  there: ArchiveListing,
  origins: readonly Origin[],
  isWhole: (origin: Origin) => boolean,
): Generator<string> {
  const given = new WalNames();
  for (const origin of origins) {
    for (const name of origin.offer()) {
      if (there.has(name) || given.has(name) || !(isWhole(origin) || there.timelines.has(timelineOf(name)))) continue;
      given.add(name);
      yield name;
    }
  }
}

/** The other archives, but for one whose last segment in common with the target's shows it to be a clone's. */
async function archivesFor(
  target: Inventory,
  inventories: readonly Inventory[],
  cluster: ClusterInfo,
): Promise<Origin[]> {
  const origins: Origin[] = [];
  const isShared = (name: string): boolean =>
    target.names.has(name) && parseSegmentName(name, cluster.walSegmentSize) !== null;
  for (const { archive, names, url } of inventories) {
    if (archive === target.archive || !firstOf(names.names(), (name) => !target.names.has(name))) continue;
    const shared = lastSharedSegment(names, isShared);
    const [ours, theirs] = shared
      ? await Promise.all([hashIfReadable(target.archive, shared), hashIfReadable(archive, shared)])
      : [];
    const match = compareWal(ours, theirs);
    if (match === 'different')
      warn(target, `its ${shared} differs from that in ${url}, so nothing is taken from there`);
    else origins.push({ ...fromArchive(archive), names, offer: () => names.names(), sharesWal: match === 'same' });
  }
  return origins;
}

/** Only for a server that is proven to archive here: a clone has other WAL under the same names. */
async function serverWal({ source, options, pacer }: PreparedPush): Promise<Origin[]> {
  const cluster = source.archiving?.isProven && (await inspectDataDirectory(source.dir, options.io));
  if (!cluster) return [];
  const statuses = listNames(join(cluster.dir, ARCHIVE_STATUS_PATH)) ?? [];
  const done = statuses.flatMap((status) => (status.endsWith(DONE_SUFFIX) ? status.slice(0, -DONE_SUFFIX.length) : []));
  const names = new Set(done.filter(isWalName));
  return [{ ...fromPgWal(cluster, pacer.admitFile), names, offer: () => names }];
}

/** Picks those that a prune would leave, going by the repository's backups and by which of them prune has trimmed. */
async function worthKeeping(repository: Repository, source: string, cluster: ClusterInfo): Promise<Filter> {
  const described = await describeBackups(repository, await repository.listBackups(source), () => {});
  const [history] = await loadHistories(repository, described, 'in part');
  if (!history) return () => [];
  const { timelines, backups } = history;
  const kept = backups.map(({ id, cluster }) => ({ ...cluster, id, keepsOwnWalOnly: timelines.trimmed.has(cluster) }));
  const isForgotten = (timeline: number): boolean =>
    timeline !== cluster.timeline &&
    (timelines.forgotten.has(timeline) || (timelines.spent.has(timeline) && !timelines.has(historyName(timeline))));
  return (names) =>
    walKeptFor(timelines, kept, { names, segmentBytes: cluster.walSegmentSize }, names.map(timelineOf)).filter(
      (name) => !isForgotten(timelineOf(name)),
    );
}

async function orWarn<Result>(mirror: OpenMirror, step: () => Promise<Result>): Promise<Result | null> {
  try {
    return await step();
  } catch (error) {
    warnOfError(mirror, error);
    return null;
  }
}

function warnOfError(mirror: OpenMirror, error: unknown): void {
  warn(mirror, toBackupError(error, mirror.job.signal).message);
}

function warn({ job, url }: OpenMirror, why: string): void {
  job.warn(`could not fill in all the WAL that ${url} may have missed: ${why}`);
}
