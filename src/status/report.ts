import type { RecoverableSpan, WalGap } from '../maintain/list.js';
import type { DrillRecord } from '../repository/drill-records.js';

/** The health of the backups. */
export interface StatusResult {
  /** True when `problems` is empty. */
  readonly ok: boolean;
  /** The moment from which the ages are counted. */
  readonly checkedAt: string;
  readonly repos: readonly RepositoryStatus[];
  /** Null unless `dir` is a cluster whose pg_wal could be read. */
  readonly backlog: BacklogStatus | null;
  readonly problems: readonly StatusProblem[];
  readonly warnings: readonly string[];
}

/** What `status` found in one repository. */
export interface RepositoryStatus {
  readonly url: string;
  readonly ok: boolean;
  /** False when it is missing or cannot be read. It then shows no sources. */
  readonly readable: boolean;
  readonly sources: readonly SourceStatus[];
}

/** What `status` found of one source. */
export interface SourceStatus {
  readonly source: string;
  readonly ok: boolean;
  readonly lastBackup: {
    readonly id: string;
    readonly finishedAt: string;
    /** Only for a standby that may have been behind: the time of its data, from which the age then counts. */
    readonly replayedTo?: string;
    readonly ageSeconds: number;
  } | null;
  readonly lastWal: { readonly name: string; readonly archivedAt: string; readonly ageSeconds: number } | null;
  readonly lastDrill: (DrillRecord & { readonly ageSeconds: number }) | null;
  readonly recoverable: readonly RecoverableSpan[];
  /** Every gap, also those that a later backup has made harmless. */
  readonly gaps: readonly WalGap[];
}

/** The segments in pg_wal that wait to be archived. */
export interface BacklogStatus {
  readonly dir: string;
  readonly segments: number;
  readonly oldest: { readonly name: string; readonly finishedAt: string; readonly ageSeconds: number } | null;
}

export const STATUS_CHECKS = [
  'repository',
  'backup-age',
  'restore-refused',
  'wal-gap',
  'wal-age',
  'drill-failed',
  'drill-age',
  'backlog',
  'archiver-stalled',
] as const;
/** The subject of a problem that `status` reports. */
export type StatusCheck = (typeof STATUS_CHECKS)[number];

/** A reason for ill health. */
export interface StatusProblem {
  readonly check: StatusCheck;
  /** The repository's URL; null for a problem of the backlog. */
  readonly repo: string | null;
  readonly source: string | null;
  readonly message: string;
  /** What to do about it. */
  readonly hint: string;
}

export type Finding = Pick<StatusProblem, 'check' | 'message' | 'hint'>;
