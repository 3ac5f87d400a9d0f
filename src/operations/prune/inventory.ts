import { type ClusterHistory, type DescribedBackup, loadHistories } from '../../archive/cluster-history.js';
import { HISTORY_FOLDER } from '../../archive/folder.js';
import type { Timelines } from '../../archive/timelines.js';
import { parseLsn } from '../../postgres/wal/lsn.js';
import { isHistoryName, timelineOf } from '../../postgres/wal/segment.js';
import { DamageError } from '../../repository/format/damage.js';
import {
  BACKUPS_PREFIX,
  JOBS_PREFIX,
  MARK_KINDS,
  type MarkKind,
  PACK_KINDS,
  STREAM_PREFIX,
  UNUSED_PREFIX,
} from '../../repository/format/layout.js';
import type { RecordedJob } from '../../repository/leases/records.js';
import { lostBackups } from '../../repository/lost-backups.js';
import { listMarks } from '../../repository/records/marks.js';
import type { Repository } from '../../repository/repository.js';
import { listPacks, packFaultOf } from '../../repository/stored-packs.js';
import { foldersInUse } from '../../storage/large-listings.js';
import { PackUse } from './pack-use.js';
import { type PieceFolder, surveyPieces } from './pieces.js';
import type { ArchivedTimeline, Candidate } from './retention.js';

export interface InventoryBackup extends DescribedBackup, Candidate {
  /** Why it does not count towards the rules; null when it is sound. */
  readonly doubt: string | null;
}

/** What one source holds. Only what is listed here can be deleted, so whatever arrives later is safe. */
export interface Inventory {
  readonly source: string;
  readonly backups: readonly InventoryBackup[];
  /** Sizes, by object name. */
  readonly packs: ReadonlyMap<string, number>;
  readonly packUse: PackUse;
  readonly marks: Readonly<Record<MarkKind, ReadonlySet<string>>>;
  /** Null unless the source has a backup of a cluster. */
  readonly history: ClusterHistory | null;
  readonly streamed: readonly PieceFolder[];
  readonly archivedTimelines: readonly (ArchivedTimeline & { readonly timeline: number })[];
}

/** Reads every listing and every manifest. Those that cannot be read go to `onDamage`. */
export async function takeInventory(
  repository: Repository,
  source: string,
  listJobs: () => Promise<readonly RecordedJob[]>,
  onDamage: (id: string, damage: DamageError) => void,
): Promise<Inventory> {
  // It can be put back only while its packs are there.
  for (const { id, damage } of await lostBackups(repository, source)) onDamage(id, damage);
  // In this order: a mark's subject is older than the mark, and a backup's packs and WAL are older than its manifest.
  const none: ReadonlySet<string> = new Set();
  const marks = { committed: none, damaged: none, pinned: none, trimmed: none };
  for (const kind of MARK_KINDS) marks[kind] = await listMarks(repository, kind, source);
  const listed = await repository.listBackups(source);
  const unconfirmed = (await listJobs()).flatMap(({ hasStopped, commits }) => (hasStopped ? [] : commits));
  const packs = await listPacks(repository, source);

  const described: DescribedBackup[] = [];
  const faults = new Map<string, string | null>();
  const packUse = new PackUse();
  for await (const [backup, manifest] of repository.readManifests(listed)) {
    if (manifest instanceof DamageError) {
      onDamage(backup.id, manifest);
      continue;
    }
    packUse.add(manifest);
    faults.set(backup.id, packFaultOf(manifest, packs, marks.damaged));
    described.push({ ...backup, summary: manifest.summary });
  }
  const [history = null] = await loadHistories(repository, described);
  const timelines = history?.timelines ?? null;
  await history?.timelines.examineNeeded(history.backups.map(({ cluster }) => cluster));

  const backups = described.map((backup): InventoryBackup => {
    const { id, postgres, finishedAt, damagedPages } = backup.summary;
    let doubt = faults.get(id) ?? null;
    if (postgres && timelines?.missingFor(postgres).length) doubt = 'the archive lacks WAL that it needs';
    if (unconfirmed.includes(id)) doubt = 'its push has not ended';
    return {
      ...backup,
      finishedMs: Date.parse(finishedAt),
      committedMs: backup.committedAt.getTime(),
      end: postgres && { timeline: postgres.timeline, lsn: parseLsn(postgres.stopLsn) },
      isPinned: marks.pinned.has(id),
      isUnconfirmed: unconfirmed.includes(id),
      isSound: doubt === null,
      hasBadPages: damagedPages > 0,
      doubt,
    };
  });
  const streamed = await surveyPieces(repository, source);
  const archivedTimelines = timelines ? describeTimelines(timelines, backups, streamed) : [];
  return { source, backups, packs, packUse, marks, history, streamed, archivedTimelines };
}

function describeTimelines(
  timelines: Timelines,
  backups: readonly DescribedBackup[],
  streamed: readonly PieceFolder[],
): Inventory['archivedTimelines'] {
  const activeMs = new Map<number, number>();
  const note = (timeline: number, ms = 0): unknown => activeMs.set(timeline, Math.max(activeMs.get(timeline) ?? 0, ms));
  const { listing, forgotten } = timelines;
  for (const { name, timeline } of listing.places) note(timeline, listing.folder(name)?.newestMs);
  for (const folder of streamed) note(timelineOf(folder.segment), folder.activeMs);
  for (const { name, modifiedAt } of listing.folder(HISTORY_FOLDER)?.files() ?? [])
    if (!(isHistoryName(name) && forgotten.has(timelineOf(name)))) note(timelineOf(name), modifiedAt.getTime());
  return timelines.numbers([]).map((timeline) => {
    const lineage = timelines.lineage(timeline);
    const leading = backups.filter(({ summary }) => summary.postgres && lineage.includes(summary.postgres));
    return { timeline, activeMs: activeMs.get(timeline) ?? 0, backups: new Set(leading.map(({ id }) => id)) };
  });
}

/** Where a source has backups, pieces or leftovers. One that has only archived WAL has nothing to prune. */
export const PRUNED_PREFIXES = [
  BACKUPS_PREFIX,
  JOBS_PREFIX,
  STREAM_PREFIX,
  UNUSED_PREFIX,
  ...[...PACK_KINDS, ...MARK_KINDS].map((kind) => `${kind}/`),
];

/** The sources that have an object under one of these top-level names. */
export async function listSources(repository: Repository, prefixes: readonly string[]): Promise<string[]> {
  const sources = new Set<string>();
  for (const prefix of prefixes) {
    for (const name of await foldersInUse(repository, prefix, sources))
      if (/^(\d+|dir-[0-9a-f]+)(\.[\w.-]+)?$/.test(name)) sources.add(name);
  }
  return [...sources].sort();
}
