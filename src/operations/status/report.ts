import type { DrillRecord, VerifyRecord } from '../../repository/records/results.js';
import type { RestoreOutlook } from '../list/outlook.js';
import type { RecoverableSpan, WalGap } from '../list/recovery-spans.js';

/** The health of the backups. */
export interface StatusResult {
  /** True when `problems` is empty. */
  readonly ok: boolean;
  /** The moment from which the ages are counted. */
  readonly checkedAt: string;
  /** For each source that is not retired, what a plain `restore` from all these repositories would give. */
  readonly restores: readonly RestoreOutlook[];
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
  /** The source that has taken over its name, as after pg_upgrade. A retired source is not checked. */
  readonly retiredBy: string | null;
  /** From this repository alone. */
  readonly restore: RestoreOutlook;
  /** Of its packs, manifests and WAL. */
  readonly bytesStored: number;
  readonly lastBackup: {
    readonly id: string;
    readonly finishedAt: string;
    /** Only for a standby that may have been behind: the time of its data, from which the age then counts. */
    readonly replayedTo?: string;
    readonly ageSeconds: number;
    readonly durationSeconds: number;
    readonly bytesTotal: number;
    /** What it added to the repository. */
    readonly bytesStored: number;
  } | null;
  readonly lastWal: { readonly name: string; readonly archivedAt: string; readonly ageSeconds: number } | null;
  /** Null unless `wal-stream` has stored something. */
  readonly stream: StreamStatus | null;
  readonly lastDrill: (DrillRecord & { readonly ageSeconds: number }) | null;
  readonly lastVerify: (Omit<VerifyRecord, 'damagedWal'> & { readonly ageSeconds: number }) | null;
  readonly recoverable: readonly RecoverableSpan[];
  /** Every gap, also those that a later backup has made harmless. */
  readonly gaps: readonly WalGap[];
}

/** What the newest piece of a source shows of `wal-stream`. */
export interface StreamStatus {
  /** `stopped`: WAL has been archived since, and no piece has followed. An idle server counts as `streaming`. */
  readonly state: 'streaming' | 'stopped' | 'retired';
  /** 0 for a synchronous service, and null for a retired one. */
  readonly intervalSeconds: number | null;
  readonly segment: string;
  readonly storedAt: string;
  readonly ageSeconds: number;
}

/** The segments in pg_wal that wait to be archived. */
export interface BacklogStatus {
  readonly dir: string;
  readonly segments: number;
  readonly oldest: { readonly name: string; readonly finishedAt: string; readonly ageSeconds: number } | null;
}

export const STATUS_CHECKS = [
  'repository',
  'credentials',
  'backup-age',
  'restore-refused',
  'damage',
  'offline',
  'bad-pages',
  'stale-standby',
  'future-date',
  'wal-gap',
  'wal-age',
  'stream-stopped',
  'drill-failed',
  'drill-age',
  'backlog',
  'archiver-stalled',
  'archiving-off',
  'wal-lost',
  'wal-clash',
  'sealed',
  'other-history',
] as const;
/** The subject of a problem that `status` reports. */
export type StatusCheck = (typeof STATUS_CHECKS)[number];

/** A reason for ill health. */
export interface StatusProblem {
  readonly check: StatusCheck;
  /** The repository's URL; null for a problem of the server, or of its streaming. */
  readonly repo: string | null;
  readonly source: string | null;
  readonly message: string;
  /** What to do about it. */
  readonly hint: string;
}

export type StatusFinding = Pick<StatusProblem, 'check' | 'message' | 'hint'>;

/** Never negative, though another host's clock may be ahead. */
export function secondsSince(time: string, nowMs: number): number {
  return Math.max(0, Math.round(nowMs - Date.parse(time)) / 1000);
}
