import { runJob } from '../pipeline/job.js';
import { openRepository } from '../pipeline/open-repository.js';
import type { KeyOptions, RepositoryInput } from '../pipeline/repository-input.js';
import type { ClusterInfo } from '../postgres/cluster-info.js';
import type { JobOptions } from '../progress.js';
import { isMissing } from '../repository/damage.js';
import { listMarks } from '../repository/marks.js';
import { ofSource } from '../repository/select-backup.js';
import { type ClusterHistory, describeBackups, loadHistories } from '../wal/cluster-history.js';
import { describeGap, type GapCause } from '../wal/gaps.js';
import { formatMoment } from '../wal/moments.js';
import { recoverableStretches } from '../wal/recoverable.js';

/** Where `list` looks. */
export interface ListOptions extends JobOptions, KeyOptions {
  readonly repo?: RepositoryInput | undefined;
  /** Only this source, by name or identifier. */
  readonly source?: string | undefined;
}

/** One complete backup, as `list` shows it. */
export interface BackupInfo {
  readonly id: string;
  readonly kind: 'full' | 'incremental';
  readonly source: string;
  readonly host: string;
  readonly dir: string;
  readonly startedAt: string;
  readonly finishedAt: string;
  readonly files: number;
  readonly bytesTotal: number;
  readonly bytesStored: number;
  /** Pages that had a bad checksum in the cluster itself. */
  readonly damagedPages: number;
  /** Exempt from `prune`. */
  readonly pinned: boolean;
  /** Null for a plain directory. */
  readonly postgres: ClusterInfo | null;
}

/** A stretch of time to any moment of which a cluster can be restored. A backup by itself gives a single moment. */
export interface RecoverableSpan {
  readonly source: string;
  readonly timeline: number;
  readonly from: string;
  readonly to: string;
}

/** Segments that the archive lacks or cannot use, or a history file. What follows them can be reached only from a later backup. */
export interface WalGap {
  readonly source: string;
  readonly timeline: number;
  readonly firstMissing: string;
  readonly lastMissing: string;
  readonly cause: GapCause;
}

/** What a repository holds, and the times that it can recover to. */
export interface ListResult {
  /** Complete backups, oldest first. */
  readonly backups: readonly BackupInfo[];
  readonly recoverable: readonly RecoverableSpan[];
  readonly gaps: readonly WalGap[];
  readonly warnings: readonly string[];
}

/** The backups in a repository and what can be recovered. A backup whose manifest is damaged is left out, with a warning. */
export function list(options: ListOptions = {}): Promise<ListResult> {
  return runJob(options, async (job) => {
    const { repository } = await openRepository(job, options.repo, options);
    await repository.mustExist();
    const listed = ofSource(await repository.listBackups(), options.source);
    const described = await describeBackups(repository, listed, ({ id }, error) => {
      if (!isMissing(error)) job.warn(`the backup ${id} cannot be used: ${error.message}`);
    });
    const pins = new Map<string, Set<string>>();
    for (const { source } of described)
      if (!pins.has(source)) pins.set(source, await listMarks(repository, 'pinned', source));
    const backups = described.map(({ summary: { source, owner: _, ...summary } }) => ({
      ...summary,
      source: source.id,
      pinned: pins.get(source.id)?.has(summary.id) ?? false,
    }));

    const histories = await loadHistories(repository, described);
    for (const { timelines, backups } of histories) await timelines.examineAll(backups.map(({ cluster }) => cluster));
    const recovery = await describeRecovery(histories, job.warn);
    return { backups, ...recovery, warnings: job.warnings };
  });
}

export async function describeRecovery(
  histories: readonly ClusterHistory[],
  warn: (warning: string) => void,
): Promise<Pick<ListResult, 'recoverable' | 'gaps'>> {
  const recoverable: RecoverableSpan[] = [];
  const gaps = new Map<string, WalGap>();
  for (const { source, timelines, backups: ofCluster } of histories) {
    for (const { message } of timelines.damagedHistories) warn(message);
    for (const { id, cluster } of ofCluster) {
      const [missing] = timelines.missingFor(cluster);
      if (missing) warn(`the backup ${id} cannot be used: the archive lacks ${describeGap(missing)}`);
      for (const name of timelines.historiesMissingAbove(cluster.timeline)) {
        const timeline = Number.parseInt(name, 16);
        gaps.set(`${source} ${name}`, { source, timeline, firstMissing: name, lastMissing: name, cause: 'missing' });
      }
    }
    for (const { timeline, fromUs, toUs, gap } of await recoverableStretches(
      timelines,
      ofCluster.map(({ cluster }) => cluster),
    )) {
      recoverable.push({ source, timeline, from: formatMoment(fromUs), to: formatMoment(toUs) });
      // Backups before the same gap, and timelines that share it, each come to it.
      const key = `${source} ${gap?.last.name}`;
      if (gap && !gaps.has(key))
        gaps.set(key, {
          source,
          timeline: gap.last.timeline,
          firstMissing: gap.first.name,
          lastMissing: gap.last.name,
          cause: gap.cause,
        });
    }
  }
  return { recoverable, gaps: [...gaps.values()] };
}
