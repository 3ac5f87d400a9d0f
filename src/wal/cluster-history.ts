import pLimit from 'p-limit';
import type { ClusterInfo } from '../postgres/cluster-info.js';
import { DamageError } from '../repository/damage.js';
import type { Summary } from '../repository/manifest.js';
import { listMarks } from '../repository/marks.js';
import type { ListedBackup, Repository } from '../repository/repository.js';
import { Timelines } from './timelines.js';
import { type ListedArchive, WalArchive } from './wal-archive.js';

const READS_AT_ONCE = 16;

export interface DescribedBackup extends ListedBackup {
  readonly summary: Summary;
}

export interface ClusterBackup extends DescribedBackup {
  readonly cluster: ClusterInfo;
}

/** One cluster's backups, oldest first, and its archive. */
export interface ClusterHistory {
  readonly source: string;
  readonly backups: readonly ClusterBackup[];
  readonly timelines: Timelines;
}

/** Reads the summaries of `backups`. One that is damaged goes to `onDamage` and is left out. */
export async function describeBackups(
  repository: Repository,
  backups: readonly ListedBackup[],
  onDamage: (backup: ListedBackup, error: DamageError) => void,
): Promise<DescribedBackup[]> {
  const found = await pLimit(READS_AT_ONCE).map(backups, async (backup) => {
    try {
      return [{ ...backup, summary: await repository.readSummary(backup) }];
    } catch (error) {
      if (!(error instanceof DamageError)) throw error;
      onDamage(backup, error);
      return [];
    }
  });
  return found.flat();
}

/** The history of each cluster that has a backup among these. `listed` saves listing the archives again. */
export async function loadHistories(
  repository: Repository,
  described: readonly DescribedBackup[],
  listed?: readonly ListedArchive[],
): Promise<ClusterHistory[]> {
  const all = described.flatMap((backup) =>
    backup.summary.postgres ? [{ ...backup, cluster: backup.summary.postgres }] : [],
  );
  const histories: ClusterHistory[] = [];
  for (const [source, { version }] of new Map(all.map((backup) => [backup.source, backup.cluster]))) {
    const archive = new WalArchive(repository, source, version);
    const files = listed?.find((one) => one.source === source && one.version === version)?.files;
    const timelines = await Timelines.load(archive, files ?? (await archive.list()));
    const backups = all.filter((backup) => backup.source === source);
    // After the WAL was listed, since a prune sets the marks before it deletes.
    const trimmed = await listMarks(repository, 'trimmed', source);
    for (const { id, cluster } of backups) if (trimmed.has(id)) timelines.trimmed.add(cluster);
    timelines.noteForgotten(trimmed);
    histories.push({ source, backups, timelines });
  }
  return histories;
}
