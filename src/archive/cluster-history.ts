import pLimit from 'p-limit';
import type { ClusterInfo } from '../postgres/cluster-info.js';
import { type DamageError, onlyDamage } from '../repository/format/damage.js';
import type { Summary } from '../repository/format/manifest.js';
import { listMarks } from '../repository/records/marks.js';
import type { ListedBackup, Repository } from '../repository/repository.js';
import { WalArchive } from './archive.js';
import type { ArchiveListing } from './listing.js';
import type { WalReader } from './segment-findings.js';
import type { PieceStore } from './stream/stream.js';
import { isAheadOf, StreamedWal } from './stream/streamed-wal.js';
import { Timelines } from './timelines.js';

const READS_AT_ONCE = 64;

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
  repository: Pick<Repository, 'readSummary'>,
  backups: readonly ListedBackup[],
  onDamage: (backup: ListedBackup, error: DamageError) => void,
): Promise<DescribedBackup[]> {
  const found = await pLimit(READS_AT_ONCE).map(backups, async (backup) => {
    try {
      return [{ ...backup, summary: await repository.readSummary(backup) }];
    } catch (error) {
      onDamage(backup, onlyDamage(error));
      return [];
    }
  });
  return found.flat();
}

/**
 * The history of each cluster that has a backup among these. With `in part`, an archive is as `WalArchive.open` gives it.
 * It has streamed WAL only with `openPieces`.
 */
export async function loadHistories(
  repository: Repository,
  described: readonly DescribedBackup[],
  extent: 'whole' | 'in part' = 'whole',
  openPieces?: (source: string, version: number) => Promise<PieceStore>,
): Promise<ClusterHistory[]> {
  const histories: ClusterHistory[] = [];
  for (const source of new Set(described.flatMap(({ source, summary }) => (summary.postgres ? source : [])))) {
    const ofSource = described.filter((backup) => backup.source === source);
    const open = async (version: number): Promise<HistoryStore> => {
      const archive = new WalArchive(repository, source, version);
      const listTrimmed = (): Promise<ReadonlySet<string>> => listMarks(repository, 'trimmed', source);
      return { archive, listing: await (extent === 'whole' ? archive.list() : archive.open()), listTrimmed };
    };
    const history = await loadHistory(ofSource, open, openPieces && ((version) => openPieces(source, version)));
    if (history) histories.push(history);
  }
  return histories;
}

/** A cluster's archive and marks: those of one repository, or of several as one. */
export interface HistoryStore {
  readonly archive: WalReader;
  readonly listing: ArchiveListing;
  /** The subjects of the `trimmed` marks. */
  listTrimmed(): Promise<ReadonlySet<string>>;
  /** Whether a backup that one repository has trimmed still has its later WAL in another. */
  hasWalElsewhere?(backup: ClusterBackup, timelines: Timelines): Promise<boolean>;
}

/** The history of one source's backups, oldest first; null unless it is a cluster. `open` gets its major version. */
export async function loadHistory(
  described: readonly DescribedBackup[],
  open: (version: number) => Promise<HistoryStore>,
  openPieces?: (version: number) => Promise<PieceStore>,
): Promise<ClusterHistory | null> {
  const backups = described.flatMap((backup) =>
    backup.summary.postgres ? [{ ...backup, cluster: backup.summary.postgres }] : [],
  );
  const newest = backups.at(-1);
  if (!newest) return null;
  const { version, walSegmentSize } = newest.cluster;
  const [first, pieces] = await Promise.all([open(version), openPieces?.(version)]);
  const store = pieces && isAheadOf(pieces, first.listing, walSegmentSize) ? await open(version) : first;
  const streamed = pieces?.segments.length
    ? new StreamedWal(pieces, store.archive, store.listing, newest.cluster)
    : null;
  const timelines = await Timelines.load(store.archive, store.listing, streamed);
  // After the WAL was listed, since a prune sets the marks before it deletes.
  const trimmed = await store.listTrimmed();
  timelines.noteForgotten(trimmed);
  for (const backup of backups)
    if (trimmed.has(backup.id) && !(await store.hasWalElsewhere?.(backup, timelines)))
      timelines.trimmed.add(backup.cluster);
  return { source: newest.source, backups, timelines };
}
