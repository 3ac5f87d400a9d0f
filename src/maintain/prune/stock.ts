import { parseLsn } from '../../postgres/lsn.js';
import { isHistoryName, timelineOf } from '../../postgres/wal-segment.js';
import { type DamageError, onlyDamage } from '../../repository/damage.js';
import type { RecordedJob } from '../../repository/job-records.js';
import { MARK_KINDS, type MarkKind } from '../../repository/layout.js';
import { lostBackups } from '../../repository/lost-backups.js';
import { listMarks } from '../../repository/marks.js';
import type { Repository } from '../../repository/repository.js';
import { listPacks } from '../../repository/stored-packs.js';
import { packFlawOf } from '../../restore/backup-flaws.js';
import { type ClusterHistory, type DescribedBackup, loadHistories } from '../../wal/cluster-history.js';
import type { Timelines } from '../../wal/timelines.js';
import type { Branch, Candidate } from './retention.js';

export interface StockedBackup extends DescribedBackup, Candidate {
  /** Why it does not count towards the rules; null when it is sound. */
  readonly doubt: string | null;
}

/** What one source holds. Only what is listed here can be deleted, so whatever arrives later is safe. */
export interface Stock {
  readonly source: string;
  readonly backups: readonly StockedBackup[];
  /** Sizes, by object name. */
  readonly packs: ReadonlyMap<string, number>;
  readonly marks: Readonly<Record<MarkKind, ReadonlySet<string>>>;
  /** Null unless the source has a backup of a cluster. */
  readonly history: ClusterHistory | null;
  readonly branches: readonly (Branch & { readonly timeline: number })[];
}

/**
 * Reads every listing and every manifest, one at a time. It throws unless all can be read, or `onDamage` takes those
 * that cannot.
 */
export async function takeStock(
  repository: Repository,
  source: string,
  listJobs: () => Promise<readonly RecordedJob[]>,
  onDamage = (_id: string, damage: DamageError): void => {
    throw damage;
  },
): Promise<Stock> {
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
  const flaws = new Map<string, string | null>();
  for (const backup of listed) {
    const manifest = await repository
      .readManifest(backup)
      .catch((error: unknown) => void onDamage(backup.id, onlyDamage(error)));
    if (!manifest) continue;
    flaws.set(backup.id, packFlawOf(manifest, packs, marks.damaged));
    described.push({ ...backup, summary: manifest.summary });
  }
  const [history = null] = await loadHistories(repository, described);
  const timelines = history?.timelines ?? null;
  await history?.timelines.examineNeeded(history.backups.map(({ cluster }) => cluster));

  const backups = described.map((backup): StockedBackup => {
    const { id, postgres, finishedAt, damagedPages } = backup.summary;
    let doubt = flaws.get(id) ?? null;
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
  return { source, backups, packs, marks, history, branches: timelines ? branchesOf(timelines, backups) : [] };
}

function branchesOf(timelines: Timelines, backups: readonly DescribedBackup[]): Stock['branches'] {
  const activeMs = new Map<number, number>();
  for (const { name, modifiedAt } of timelines.files) {
    const timeline = timelineOf(name);
    if (isHistoryName(name) && timelines.forgotten.has(timeline)) continue;
    activeMs.set(timeline, Math.max(activeMs.get(timeline) ?? 0, modifiedAt.getTime()));
  }
  return timelines.numbers([]).map((timeline) => {
    const lineage = timelines.lineage(timeline);
    const leading = backups.filter(({ summary }) => summary.postgres && lineage.includes(summary.postgres));
    return { timeline, activeMs: activeMs.get(timeline) ?? 0, backups: new Set(leading.map(({ id }) => id)) };
  });
}
