// What `list` and `status` know of each source. It takes listings, first frames, and what a restore's plan reads.
import pLimit from 'p-limit';
import type { ArchivedFile, ListedArchive } from '../../archive/archive.js';
import {
  type ClusterHistory,
  type DescribedBackup,
  describeBackups,
  loadHistories,
} from '../../archive/cluster-history.js';
import type { Job } from '../../job/job.js';
import { type DamageError, isMissing, onlyDamage } from '../../repository/format/damage.js';
import { lostBackups } from '../../repository/lost-backups.js';
import type { OpenedRepository } from '../../repository/open.js';
import { listDamaged } from '../../repository/records/marks.js';
import { type VerifyRecord, verifications } from '../../repository/records/results.js';
import type { ListedBackup } from '../../repository/repository.js';
import { listPacks } from '../../repository/stored-packs.js';
import { stillDamaged } from '../verify/records.js';
import { type BackupFault, notedFaults, objectFault, packFaults } from './backup-faults.js';
import { type Forecast, forecastRestore, type SourceArgument, sourceArgument } from './outlook.js';
import { describeRecovery, type RecoverySpans } from './recovery-spans.js';

const MANIFESTS_AT_ONCE = 4;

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
  /** If they have all been listed already. */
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

  const [history = null] = planned ? [planned] : await loadHistories(repository, described, archives);
  const latest = (forecast.plan?.replay?.latest ?? described.at(-1))?.id ?? null;
  const isClose = ({ id }: ListedBackup): boolean => id === forecast.outlook.backup || id === latest;
  const examined = history?.backups.filter((backup) => isThorough || isClose(backup)) ?? [];
  await history?.timelines.examineAll(examined.map(({ cluster }) => cluster));

  const [packs, marked, lastVerify] = await Promise.all([
    listPacks(repository, source),
    listDamaged(repository, source),
    verifications.latest(repository, source).catch((error: unknown) => {
      warn(`the result of the last verify cannot be read: ${onlyDamage(error).message}`);
      return null;
    }),
  ]);
  const isSuspect = isThorough && (marked.size > 0 || packs.offline.size > 0 || lastVerify?.ok === false);
  const backups = await pLimit(MANIFESTS_AT_ONCE).map(described, async (backup) => {
    const faults = notedFaults(backup.summary, nowMs);
    if (!isSuspect && !isClose(backup)) return { ...backup, faults };
    const found = await repository.readManifest(backup).then(
      (manifest) => packFaults(manifest, packs, marked),
      (error: unknown) => (isMissing(error) ? [] : [objectFault(onlyDamage(error))]),
    );
    return { ...backup, faults: [...found, ...faults] };
  });

  const archive = history
    ? { version: history.backups.at(-1)?.cluster.version ?? 0, files: [...history.timelines.files] }
    : (archives?.findLast((one) => one.source === source) ?? null);
  const files = archive?.files ?? [];
  const replay = forecast.plan?.replay;
  const segments = replay?.walPath.segments.slice(0, replay.end.index + 1) ?? [];
  const replayed = new Set(segments.flatMap(({ name, isCarried }) => (isCarried ? [] : name)));
  const sizes = [...packs.values(), ...[...listed, ...files].map(({ bytes }) => bytes)];
  return {
    ...argument,
    ...forecast,
    ...(history ? await describeRecovery(history, warn) : { recoverable: [], gaps: [] }),
    backups,
    latest: backups.find(({ id }) => id === latest) ?? null,
    unusable,
    history,
    archive,
    damagedWal: stillDamaged(lastVerify, files).filter(({ name }) => replayed.has(name)),
    lastVerify,
    bytesStored: sizes.reduce((sum, bytes) => sum + bytes, 0),
  };
}
