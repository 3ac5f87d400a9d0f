import { parseLsn } from '../../postgres/lsn.js';
import type { RecordedJob } from '../../repository/job-records.js';
import { MARK_KINDS, type MarkKind, packIdOf } from '../../repository/layout.js';
import { lostBackups } from '../../repository/lost-backups.js';
import { listMarks } from '../../repository/marks.js';
import type { Repository } from '../../repository/repository.js';
import { checkPacks, listPacks } from '../../repository/stored-packs.js';
import { type DescribedBackup, loadHistories } from '../../wal/cluster-history.js';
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
  readonly timelines: Timelines | null;
  readonly branches: readonly (Branch & { readonly timeline: number })[];
}

/** Reads every listing and every manifest, one at a time, and throws unless all can be read. */
export async function takeStock(
  repository: Repository,
  source: string,
  listJobs: () => Promise<readonly RecordedJob[]>,
): Promise<Stock> {
  // It can be put back only while its packs are there.
  const [lost] = await lostBackups(repository, source);
  if (lost) throw lost.damage;
  // In this order: a mark's subject is older than the mark, and a backup's packs and WAL are older than its manifest.
  const none: ReadonlySet<string> = new Set();
  const marks = { committed: none, damaged: none, pinned: none, trimmed: none };
  for (const kind of MARK_KINDS) marks[kind] = await listMarks(repository, kind, source);
  const listed = await repository.listBackups(source);
  const unconfirmed = (await listJobs()).flatMap(({ hasStopped, commits }) => (hasStopped ? [] : commits));
  const packs = await listPacks(repository, source);

  const described: (DescribedBackup & { hasItsPacks: boolean })[] = [];
  for (const backup of listed) {
    const manifest = await repository.readManifest(backup);
    const { present, lost } = checkPacks(manifest, packs);
    const hasItsPacks = lost.length === 0 && !present.some((name) => marks.damaged.has(packIdOf(name, source) ?? ''));
    described.push({ ...backup, summary: manifest.summary, hasItsPacks });
  }
  const [history] = await loadHistories(repository, described);
  const timelines = history?.timelines ?? null;
  await history?.timelines.examineNeeded(history.backups.map(({ cluster }) => cluster));

  const backups = described.map(({ hasItsPacks, ...backup }): StockedBackup => {
    const { id, postgres, finishedAt } = backup.summary;
    let doubt = hasItsPacks ? null : 'some of its packs are missing or damaged';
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
      doubt,
    };
  });
  return { source, backups, packs, marks, timelines, branches: timelines ? branchesOf(timelines, backups) : [] };
}

function branchesOf(timelines: Timelines, backups: readonly DescribedBackup[]): Stock['branches'] {
  const activeMs = new Map<number, number>();
  for (const { name, modifiedAt } of timelines.files) {
    const timeline = Number.parseInt(name.slice(0, 8), 16);
    activeMs.set(timeline, Math.max(activeMs.get(timeline) ?? 0, modifiedAt.getTime()));
  }
  return timelines.numbers([]).map((timeline) => {
    const lineage = timelines.lineage(timeline);
    const leading = backups.filter(({ summary }) => summary.postgres && lineage.includes(summary.postgres));
    return { timeline, activeMs: activeMs.get(timeline) ?? 0, backups: new Set(leading.map(({ id }) => id)) };
  });
}
