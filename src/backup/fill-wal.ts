import { join } from 'node:path';
import { hasCode, toBackupError } from '../errors.js';
import { listNames } from '../io/live-files.js';
import type { Job } from '../pipeline/job.js';
import { ARCHIVE_STATUS_PATH } from '../postgres/archive-status.js';
import type { ClusterInfo } from '../postgres/cluster-info.js';
import { inspectDataDirectory } from '../postgres/data-directory.js';
import { readSeal } from '../postgres/seal.js';
import { historyName } from '../postgres/timeline-history.js';
import { isHistoryName, parseSegmentName, timelineOf } from '../postgres/wal-segment.js';
import type { Repository } from '../repository/repository.js';
import { describeBackups, loadHistories } from '../wal/cluster-history.js';
import { WalArchive } from '../wal/wal-archive.js';
import { copyWalFile } from '../wal/wal-copy.js';
import { isWalName } from '../wal/wal-file.js';
import { planWal } from '../wal/wal-retention.js';
import type { RepositoryBranch, Setup } from './prepare-push.js';

const IN_FLIGHT = { bytes: 64 * 2 ** 20, filesMax: 4 };
/** A segment on its way is held as it was read and as it is stored. */
const COPIES_IN_MEMORY = 2;
const DONE_SUFFIX = '.done';

/** Where missed files can be had. */
interface Origin {
  readonly names: ReadonlySet<string>;
  /** It was seen to hold the very same segment as the repository that is being filled. */
  readonly sharesWal?: boolean;
  send(name: string, to: WalArchive): Promise<'stored' | 'present'>;
}

interface Stock extends RepositoryBranch {
  readonly archive: WalArchive;
  readonly names: ReadonlySet<string>;
}

/**
 * Gives each repository that takes WAL the files that it missed, and returns how many those were. It runs while the push
 * is still announced, so no prune deletes WAL meanwhile. The backup is committed by then, so it only ever warns.
 */
export async function fillWal(
  setup: Setup,
  committed: readonly RepositoryBranch[],
  cluster: ClusterInfo | null,
): Promise<Map<Job, number>> {
  const counts = new Map<Job, number>();
  const { repositories, identity, source } = setup;
  if (!cluster || (repositories.length === 1 && !repositories[0]?.opened.optional)) return counts;
  // A sealed copy's timeline is not the original's, and it has no archive of its own.
  if (!source.archiving && (await readSeal(source.dir))?.hasOwnWal) return counts;
  const atOnce = filesAtOnce(cluster, setup.plan.spareBytes);
  const listed = await Promise.all(
    committed.map((branch) =>
      orWarn(branch, async (): Promise<Stock> => {
        const archive = new WalArchive(branch.opened.repository, identity.id, cluster.version);
        return { ...branch, archive, names: new Set((await archive.list()).map(({ name }) => name)) };
      }),
    ),
  );
  const stocks = listed.filter((stock) => stock !== null);
  for (const target of stocks) {
    const isFed = target.opened.optional || source.archiving?.fed.has(target.job);
    // Any other is for backups only, or is another server's archive, which a restored copy's timeline would hijack.
    const timelines = new Set([...target.names].filter((name) => !isHistoryName(name)).map(timelineOf));
    if (!isFed && timelines.size === 0) continue;
    await orWarn(target, async () => {
      const origins = [...(await archivesFor(target, stocks, cluster)), ...(await serverWal(setup))];
      // Only a running primary shows where it archives. For any other, WAL that both archives have stands for that.
      const offered = origins.flatMap(({ names, sharesWal }) =>
        isFed || (sharesWal && !source.archiving)
          ? [...names]
          : [...names].filter((name) => timelines.has(timelineOf(name))),
      );
      const missing = [...new Set(offered)].filter((name) => !target.names.has(name));
      const onStored = (): unknown => counts.set(target.job, (counts.get(target.job) ?? 0) + 1);
      const send = (names: readonly string[]): Promise<void> => sendAll(names, origins, target, atOnce, onStored);
      // Histories first: they say which segments the repository's backups lead to.
      await send(missing.filter(isHistoryName));
      const others = missing.filter((name) => !isHistoryName(name)).sort();
      if (others.length > 0) await send(await worthKeeping(others, target.opened.repository, identity.id, cluster));
    });
  }
  return counts;
}

/** The other archives, but for one whose last segment in common with the target's shows it to be a clone's. */
async function archivesFor(target: Stock, stocks: readonly Stock[], cluster: ClusterInfo): Promise<Origin[]> {
  const origins: Origin[] = [];
  for (const { archive, names, opened } of stocks) {
    if (archive === target.archive || [...names].every((name) => target.names.has(name))) continue;
    const shared = [...names].findLast(
      (name) => target.names.has(name) && parseSegmentName(name, cluster.walSegmentSize),
    );
    const hashIn = async (one: WalArchive): Promise<string | undefined> =>
      shared && (await one.readInfo(shared).catch(() => null))?.hash;
    const [ours, theirs] = await Promise.all([hashIn(target.archive), hashIn(archive)]);
    if (ours && theirs && ours !== theirs) {
      warn(
        target,
        `its ${shared} differs from that in ${opened.repository.storage.url}, so nothing is taken from there`,
      );
    } else
      origins.push({
        names,
        sharesWal: Boolean(ours && theirs),
        send: async (name, to) => (await copyWalFile(archive, to, name)).outcome,
      });
  }
  return origins;
}

/** Only for a server that is proven to archive here: a clone has other WAL under the same names. */
async function serverWal({ source, options, pacer }: Setup): Promise<Origin[]> {
  const cluster = source.archiving?.isProven && (await inspectDataDirectory(source.dir, options.io));
  if (!cluster) return [];
  const statuses = listNames(join(cluster.dir, ARCHIVE_STATUS_PATH)) ?? [];
  const done = statuses.flatMap((status) => (status.endsWith(DONE_SUFFIX) ? status.slice(0, -DONE_SUFFIX.length) : []));
  const send: Origin['send'] = async (name, to) => {
    const { walSegmentSize } = cluster.control;
    if (parseSegmentName(name, walSegmentSize)) await pacer.admitFile(walSegmentSize);
    return to.storeFrom(cluster, join(cluster.dir, 'pg_wal', name));
  };
  return [{ names: new Set(done.filter(isWalName)), send }];
}

/** Those that a prune would leave, going by the repository's backups and by which of them prune has trimmed. */
async function worthKeeping(
  names: readonly string[],
  repository: Repository,
  source: string,
  cluster: ClusterInfo,
): Promise<string[]> {
  const described = await describeBackups(repository, await repository.listBackups(source), () => {});
  const [history] = await loadHistories(repository, described);
  if (!history) return [];
  const { timelines, backups } = history;
  const numbers = new Set([...timelines.numbers(backups.map((backup) => backup.cluster)), ...names.map(timelineOf)]);
  const { doomed } = planWal({
    names,
    segmentBytes: cluster.walSegmentSize,
    lineages: [...numbers].map((timeline) => timelines.lineage(timeline)),
    inUse: new Set(),
    backups: backups.map(({ id, cluster }) => ({ ...cluster, id, keepsOwnWalOnly: timelines.trimmed.has(cluster) })),
  });
  const unwanted = new Set(doomed);
  const isForgotten = (timeline: number): boolean =>
    timeline !== cluster.timeline &&
    (timelines.forgotten.has(timeline) || (timelines.spent.has(timeline) && !timelines.has(historyName(timeline))));
  return names.filter((name) => !unwanted.has(name) && !isForgotten(timelineOf(name)));
}

async function sendAll(
  names: readonly string[],
  origins: readonly Origin[],
  target: Stock,
  atOnce: number,
  onStored: () => unknown,
): Promise<void> {
  const usable = new Set(origins);
  const sendOne = async (name: string): Promise<void> => {
    let failure: string | undefined;
    for (const origin of usable) {
      if (!origin.names.has(name)) continue;
      try {
        if ((await origin.send(name, target.archive)) === 'stored') onStored();
        return;
      } catch (error) {
        failure ??= toBackupError(error, target.job.signal).message;
        // Anything else is an outage at one end or the other, which every further file would wait out again.
        if (!hasCode(error, 'OBJECT_DAMAGED', 'WAL_CONFLICT', 'WAL_INVALID', 'PATH_NOT_FOUND')) usable.delete(origin);
      }
    }
    if (failure) warn(target, failure);
  };
  const queue = names.values();
  await Promise.all(
    Array.from({ length: atOnce }, async () => {
      for (const name of queue) await sendOne(name);
    }),
  );
}

function filesAtOnce({ walSegmentSize }: ClusterInfo, spareBytes: number): number {
  const bytes = Math.min(IN_FLIGHT.bytes, spareBytes / COPIES_IN_MEMORY);
  return Math.max(1, Math.min(Math.floor(bytes / walSegmentSize), IN_FLIGHT.filesMax));
}

async function orWarn<Result>(branch: RepositoryBranch, step: () => Promise<Result>): Promise<Result | null> {
  try {
    return await step();
  } catch (error) {
    warn(branch, toBackupError(error, branch.job.signal).message);
    return null;
  }
}

function warn({ job, opened }: RepositoryBranch, why: string): void {
  job.warn(`could not fill in all the WAL that ${opened.repository.storage.url} may have missed: ${why}`);
}
