import type { JobOptions } from '../../common/progress.js';
import { runJob } from '../../job/job.js';
import type { ClusterInfo } from '../../postgres/cluster-info.js';
import { byOrderTaken } from '../../repository/backup-order.js';
import type { KeyOptions, RepositoryInput } from '../../repository/input.js';
import { openRepository } from '../../repository/open.js';
import { listMarks } from '../../repository/records/marks.js';
import { retiredSources } from '../../repository/retired-sources.js';
import { pickSources } from '../../repository/select-backup.js';
import type { BackupFault } from './backup-faults.js';
import type { RestoreOutlook } from './outlook.js';
import type { RecoverableSpan, WalGap } from './recovery-spans.js';
import { type RestoreFault, restoreFaults } from './restore-faults.js';
import { scanSource } from './scan.js';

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
  /** What is known to be wrong with it. */
  readonly faults: readonly BackupFault[];
  /** Exempt from `prune`. */
  readonly pinned: boolean;
  /** Null for a plain directory. */
  readonly postgres: ClusterInfo | null;
}

/** One source, as `list` shows it. */
export interface SourceInfo {
  readonly source: string;
  /** The source that has taken over its name, as after pg_upgrade. */
  readonly retiredBy: string | null;
  readonly restore: RestoreOutlook;
  /** Why that restore, or the newest backup, cannot be relied on. */
  readonly faults: readonly RestoreFault[];
}

/** What a repository holds, and the times that it can recover to. */
export interface ListResult {
  /** Complete backups, oldest first. */
  readonly backups: readonly BackupInfo[];
  readonly sources: readonly SourceInfo[];
  readonly recoverable: readonly RecoverableSpan[];
  readonly gaps: readonly WalGap[];
  readonly warnings: readonly string[];
}

export function list(options: ListOptions = {}): Promise<ListResult> {
  return runJob(options, async (job) => {
    const opened = await openRepository(job, options.repo, options);
    const { repository } = opened;
    await repository.mustExist();
    const listed = await repository.listBackups();
    const retired = retiredSources(listed);
    const nowMs = Date.now();
    const backups: BackupInfo[] = [];
    const sources: SourceInfo[] = [];
    const recoverable: RecoverableSpan[] = [];
    const gaps: WalGap[] = [];
    for (const source of pickSources([...new Set(listed.map((backup) => backup.source))], options.source)) {
      const scan = await scanSource(job, opened, { source, listed, isThorough: true, nowMs, warn: job.warn });
      const pins = await listMarks(repository, 'pinned', source);
      for (const { id, summary, faults } of scan.backups) {
        const { owner: _, ...shown } = summary;
        backups.push({ ...shown, source, pinned: pins.has(id), faults });
      }
      sources.push({
        source,
        retiredBy: retired.get(source)?.successor ?? null,
        restore: scan.outlook,
        faults: restoreFaults(scan, nowMs),
      });
      recoverable.push(...scan.recoverable);
      gaps.push(...scan.gaps);
    }
    backups.sort(byOrderTaken);
    return { backups, sources, recoverable, gaps, warnings: job.warnings };
  });
}
