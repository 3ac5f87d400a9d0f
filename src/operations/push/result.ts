import type { BackupError } from '../../common/errors.js';
import type { IoMode } from '../../io/direct-file.js';
import type { Footprint } from '../../job/footprint.js';
import type { Stripe } from '../../linux/stripe.js';
import type { ClusterInfo } from '../../postgres/cluster-info.js';
import type { Changes } from './incremental/changes.js';
import type { DamagedPages } from './totals.js';

/** Work on spans that were stored again, in whole or in part. It includes whatever had changed in them. */
export interface Upkeep {
  spans: number;
  bytesRead: number;
  bytesStored: number;
}

/** How a backup came to be in one repository. */
export interface StoredBackup {
  readonly kind: 'full' | 'incremental';
  readonly encrypted: boolean;
  /** The backup that this one was compared with. It does not depend on it. */
  readonly parent: string | null;
  /** Null for a full backup. */
  readonly changes: Changes | null;
  /** What this push added to the repository. */
  readonly bytesStored: number;
  /** The part of the bytes read and stored that went to spans with too many or too wasteful layers or packs. */
  readonly compaction: Upkeep;
  /** The part that went to spans whose stored copy was missing or damaged. */
  readonly healing: Upkeep;
  /** The part of the bytes read that counted as unchanged, and whose turn it was to be checked. */
  readonly bytesReread: number;
  /** Stored bytes that an interrupted push had uploaded and this one reused. */
  readonly bytesResumed: number;
}

/** How a push went in one of its repositories. */
export type RepositoryOutcome =
  | ({ readonly url: string; readonly ok: true; readonly walFilesFilled: number } & StoredBackup)
  | { readonly url: string; readonly ok: false; readonly error: Pick<BackupError, 'code' | 'message' | 'hint'> };

/** Where repositories differ, it speaks of the first that got the backup. */
export interface PushResult extends StoredBackup {
  /** The same in every repository. */
  readonly id: string;
  readonly source: string;
  readonly files: number;
  readonly bytesTotal: number;
  readonly bytesRead: number;
  /** Without any wait for another job on the same directory. */
  readonly seconds: number;
  readonly footprint: Footprint;
  readonly io: {
    readonly mode: IoMode;
    readonly readSize: number;
    readonly readers: number;
    readonly stripe: Stripe | null;
  };
  readonly repos: readonly RepositoryOutcome[];
  /** Null for a plain directory. */
  readonly postgres: ClusterInfo | null;
  /** Where the WAL that the backup needs is: in the repository's archive, in the backup, or part in each. */
  readonly wal: 'archive' | 'carried' | 'both' | null;
  /** How many archived files that repositories had missed this push gave them, in all. */
  readonly walFilesFilled: number;
  /** Not empty when the cluster itself is damaged. The backup is kept all the same. */
  readonly damagedPages: readonly DamagedPages[];
  readonly warnings: readonly string[];
}

/** By `ifRole`, this node is not the one to back up. Only `prefer-standby` has touched the repository. */
export interface PushSkipped {
  readonly skipped: true;
  readonly role: ClusterInfo['role'];
  /** Why `prefer-standby` passed over a running server. */
  readonly reason?: string;
  readonly warnings: readonly string[];
}
