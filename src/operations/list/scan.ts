// What `list` and `status` know of each source. It takes listings, first frames, and what a restore's plan reads.

import type { ListedArchive } from '../../archive/archive.js';
import {
  type ClusterHistory,
  type DescribedBackup,
  describeBackups,
  loadHistories,
} from '../../archive/cluster-history.js';
import { SEGMENT_OR_PARTIAL } from '../../archive/file.js';
import { type ArchivedFile, FOLDER_BYTES } from '../../archive/folder.js';
import { listRemembering } from '../../archive/remembered.js';
import { sweep } from '../../archive/sweep.js';
import type { Job } from '../../job/job.js';
import { Repositories } from '../../mirrors/first-answer.js';
import { openPieces } from '../../mirrors/pieces.js';
import { parseLsn } from '../../postgres/wal/lsn.js';
import { DamageError, isMissing, onlyDamage } from '../../repository/format/damage.js';
import { lostBackups } from '../../repository/lost-backups.js';
import type { OpenedRepository } from '../../repository/open.js';
import { listDamaged } from '../../repository/records/marks.js';
import { type VerifyRecord, verifications } from '../../repository/records/results.js';
import type { ListedBackup, Repository } from '../../repository/repository.js';
import { listPacks } from '../../repository/stored-packs.js';
import { stillDamaged } from '../verify/records.js';
import { type BackupFault, notedFaults, objectFault, packFaults } from './backup-faults.js';
import { type Forecast, forecastRestore, type SourceArgument, sourceArgument } from './outlook.js';
import { describeRecovery, type RecoverySpans } from './recovery-spans.js';

interface ScannedBackup extends DescribedBackup {
  readonly faults: readonly BackupFault[];
}

export interface SourceScan extends SourceArgument, Forecast, RecoverySpans {
  /** Oldest first. */
  readonly backups: readonly ScannedBackup[];
  /** The newest of the history that a restore follows. A copy's later ones do not count. */
  readonly latest: ScannedBackup | null;
  /** Those whose manifest is damaged or has been lost. */
  readonly unusable: readonly { readonly id: string; readonly damage: DamageError }[];
  readonly history: ClusterHistory | null;
  /** Null for a plain directory. */
  readonly archive: Omit<ListedArchive, 'source'> | null;
  /** The WAL that a plain restore would replay, and in which `verify` has found damage. */
  readonly damagedWal: readonly ArchivedFile[];
  readonly lastVerify: VerifyRecord | null;
  /** Of its packs, manifests and WAL. */
  readonly bytesStored: number;
}

interface Scope {
  readonly source: string;
  readonly listed: readonly ListedBackup[];
  /** Those of the sources that have no backup. */
  readonly archives?: readonly ListedArchive[] | undefined;
  /** Otherwise only the newest and the one that a restore takes are looked into, so the cost does not grow with age. */
  readonly isThorough: boolean;
  readonly nowMs: number;
  warn(warning: string): void;
}

export async function scanSource(job: Job, opened: OpenedRepository, scope: Scope): Promise<SourceScan> {
  const { repository } = opened;
  const { source, archives, isThorough, nowMs, warn } = scope;
  const listed = scope.listed.filter((backup) => backup.source === source);
  const unusable: SourceScan['unusable'][number][] = await lostBackups(repository, source);
  const argument = sourceArgument(source, scope.listed);
  const forecast = await forecastRestore(job, [opened], argument, nowMs);
  // What the plan has read serves again, unless it had to leave something out.
  const planned = forecast.plan?.history?.backups.length === listed.length ? forecast.plan.history : null;
  const described =
    planned?.backups ??
    (await describeBackups(repository, listed, ({ id }, damage) => {
      if (!isMissing(damage)) unusable.push({ id, damage });
    }));
  for (const { id, damage } of unusable) warn(`the backup ${id} cannot be used: ${damage.message}`);

  const [history = null] = planned
    ? [planned]
    : await loadHistories(repository, described, 'in part', (_, version) =>
        openPieces(Repositories.answered(job, [opened]), source, version),
      );
  const latest = (forecast.plan?.replay?.latest ?? described.at(-1))?.id ?? null;
  const isClose = ({ id }: ListedBackup): boolean => id === forecast.outlook.backup || id === latest;
  if (history) await lookIntoWal(repository, history, isThorough ? null : history.backups.filter(isClose));

  const [packs, marked, lastVerify] = await Promise.all([
    listPacks(repository, source),
    listDamaged(repository, source),
    verifications.latest(repository, source).catch((error: unknown) => {
      warn(`the result of the last verify cannot be read: ${onlyDamage(error).message}`);
      return null;
    }),
  ]);
  const isSuspect = isThorough && (marked.size > 0 || packs.offline.size > 0 || lastVerify?.ok === false);
  const found = new Map<string, BackupFault[]>();
  for await (const [{ id }, read] of repository.readManifests(isSuspect ? described : described.filter(isClose)))
    found.set(
      id,
      read instanceof DamageError ? (isMissing(read) ? [] : [objectFault(read)]) : packFaults(read, packs, marked),
    );
  const backups = described.map((backup) => ({
    ...backup,
    faults: [...(found.get(backup.id) ?? []), ...notedFaults(backup.summary, nowMs)],
  }));

  const archive = history
    ? { version: history.backups.at(-1)?.cluster.version ?? 0, listing: history.timelines.listing }
    : (archives?.findLast((one) => one.source === source) ?? null);
  const replay = forecast.plan?.replay;
  const segments = replay?.walPath.segments.slice(0, replay.end.index + 1) ?? [];
  const replayed = new Set(segments.flatMap(({ name, isCarried }) => (isCarried ? [] : name)));
  const sizes = [...packs.values(), ...listed.map(({ bytes }) => bytes), archive?.listing.bytes ?? 0];
  return {
    ...argument,
    ...forecast,
    ...(history ? await describeRecovery(history, warn) : { recoverable: [], gaps: [] }),
    backups,
    latest: backups.find(({ id }) => id === latest) ?? null,
    unusable,
    history,
    archive,
    damagedWal: stillDamaged(lastVerify, archive?.listing).filter(({ name }) => replayed.has(name)),
    lastVerify,
    bytesStored: sizes.reduce((sum, bytes) => sum + bytes, 0),
  };
}

/** Lists the whole archive, and examines the WAL from these backups on, or from the very first. */
async function lookIntoWal(
  { cache }: Repository,
  history: ClusterHistory,
  backups: ClusterHistory['backups'] | null,
): Promise<void> {
  const { timelines } = history;
  const { listing } = timelines;
  if (backups) await timelines.examineFrom(backups.map(({ cluster }) => cluster));
  await (cache ? listRemembering(history, cache) : listing.list());
  if (backups) return;
  const startLsns = history.backups.map(({ cluster }) => parseLsn(cluster.startLsn));
  const places = listing.places.filter((place) => startLsns.some((lsn) => lsn < place.startLsn + FOLDER_BYTES));
  function* files(): Generator<ArchivedFile> {
    for (const name of places.map((place) => place.name).sort())
      yield* listing
        .folder(name)
        ?.files()
        .filter((file) => SEGMENT_OR_PARTIAL.test(file.name)) ?? [];
  }
  await sweep(timelines, files());
  for (const timeline of timelines.numbers(history.backups.map(({ cluster }) => cluster)))
    await timelines.examineStreamed(timelines.streamed?.lastOn(timeline) ?? []);
}
