import type { Lineage } from '../../../archive/lineage.js';
import type { Acl } from '../../../io/acl.js';
import type { IoChoice } from '../../../io/direct-file.js';
import type { Job } from '../../../job/job.js';
import type { MirrorArchive } from '../../../mirrors/mirror-set.js';
import type { ClusterInfo, WalMark } from '../../../postgres/cluster-info.js';
import type { DataDirectory } from '../../../postgres/data-directory.js';
import type { WalPosition } from '../../../postgres/summaries/chain.js';
import type { ChangedBlocks, Unusable } from '../../../postgres/summaries/changed-blocks.js';

/**
 * What is backed up: a running cluster (running.ts), a stopped one (stopped.ts) or a plain directory (plain.ts). It
 * only names files, which the workers read. `push` calls, in this order, `begin`, `entries`, `closingEntries` and
 * `finish`, each only after every file named so far has been read; and always `close`.
 */
export interface Source {
  /** The real, absolute path of the directory. */
  readonly dir: string;
  /** A cluster's system identifier in decimal; null for a plain directory. */
  readonly systemId: string | null;
  /** Of a cluster's last checkpoint when it was opened. The backup will need no earlier WAL. */
  readonly redoLsn?: bigint;
  /** The real paths of `dir` and of the tablespaces and linked `pg_wal` outside it. */
  readonly roots: readonly string[];
  /** Aborted, with a BackupError as its reason, as soon as the backup cannot succeed: say, the connection dropped. */
  readonly failure: AbortSignal;
  /** Known after `begin`, for a running primary that archives. */
  readonly archiving?: Archiving | undefined;

  /** What a running server last said. The first call connects to it. */
  readonly hasClientsAtWork?: () => boolean;

  /** Looks over what `entries` will name. Works before `begin`, changes nothing and warns of nothing. */
  scan(): Promise<TreeScan>;

  /** What `entries` would name now. Warns of nothing. */
  preview(): AsyncIterable<SourceEntry>;

  /** Null for a plain directory. `spareBytes` is the memory that each call of `changedSince` may take. */
  begin(spareBytes?: number): Promise<ClusterStart | null>;

  /**
   * The tree, starting with the directory itself (path `''`): depth first, each directory before its contents, names
   * in byte order. Memory grows with the largest directory, not with the tree.
   */
  entries(): AsyncIterable<SourceEntry>;

  /** What must be read last, such as pg_control, the label and WAL. Directories come before their contents. */
  closingEntries(): AsyncIterable<SourceEntry>;

  /**
   * Of pages that failed their checksum twice, which are explained by a write during this backup that replay repairs?
   * Answers for each page LSN, in order.
   */
  areBeingWritten(pageLsns: readonly bigint[]): Promise<boolean[]>;

  /** Checks that what was read is a usable backup. Null for a plain directory. */
  finish(): Promise<ClusterInfo | null>;

  /** Releases the connection and the slot within seconds, whatever state they are in. Never throws; harmless to repeat. */
  close(): Promise<void>;
}

export interface Archiving {
  /** Whether the server was seen to archive to any of the push's repositories. */
  readonly isProven: boolean;
  /** The sub-jobs of the repositories to which it archives, or is meant to. */
  readonly fed: ReadonlySet<Job>;
}

/** A cluster at the start of its backup. */
export interface ClusterStart extends Pick<ClusterInfo, 'version' | 'role' | 'checksums'>, WalPosition {
  readonly lineage: Lineage;
  /** What WAL has changed since an earlier backup's start. Only a running server can tell. */
  readonly changedSince?: (from: WalPosition) => Promise<ChangedBlocks | Unusable>;
  /** Notes the WAL that ends at a position, unless pg_wal no longer has it. Only for a running server. */
  readonly markAt?: (end: WalPosition) => Promise<WalMark | undefined>;
}

export interface TreeScan {
  /** About how many bytes there are to read. */
  readonly bytes: number;
  /** What is read beyond `roots`, because a link that is followed leads there. It need not exist yet. */
  readonly linkTargets: readonly string[];
}

export type SourceEntry = SourceDirectory | SourceSymlink | SourceFile | SourceBytes;

export interface EntryMetadata {
  /** Relative to the source, joined by `/`, in the encoding of `decodePath`. */
  readonly path: string;
  /** Permission bits only. They give nobody more than `acl` does. */
  readonly mode: number;
  readonly acl?: Acl | undefined;
  readonly uid: number;
  readonly gid: number;
  readonly mtimeNs: bigint;
}

export interface SourceDirectory extends EntryMetadata {
  readonly type: 'directory';
  /** Where its metadata comes from. */
  readonly location: string;
}

export interface SourceSymlink extends EntryMetadata {
  readonly type: 'symlink';
  readonly target: string;
}

export interface SourceFile extends EntryMetadata {
  readonly type: 'file';
  /** The absolute path to open. */
  readonly location: string;
  /** As listed. No more than this is read. */
  readonly size: number;
  readonly device: bigint;
  readonly inode: bigint;
  readonly ctimeNs: bigint;
  /** Set when the file must be read whole: vanishing or shrinking then fails the backup. */
  readonly required?: boolean;
  /** Set for relation files whose page checksums are to be checked. */
  readonly checksums?: { readonly pageSize: number; readonly firstBlock: number };
}

/** A small file whose bytes are already at hand. */
export interface SourceBytes extends EntryMetadata {
  readonly type: 'bytes';
  readonly content: Uint8Array;
}

export interface SourceOptions {
  readonly dir: string;
  /** A database name, a connection string or a URL. */
  readonly dbname?: string | undefined;
  readonly checkpoint?: 'fast' | 'spread' | undefined;
  readonly io?: IoChoice | undefined;
  /** The cluster's archive in each repository. None is touched before `begin`. Without them all WAL is carried. */
  readonly archivesOf?: ((cluster: DataDirectory) => readonly MirrorArchive[]) | undefined;
  /** The backup may need no WAL that was archived before it began. */
  readonly full?: boolean | undefined;
  readonly configFiles?: readonly { readonly path: string; readonly text: string }[] | undefined;
  readonly signal: AbortSignal;
  readonly warn: (warning: string) => void;
  /** Resolves when it is time for the source itself to read a file of this size. */
  readonly admit?: ((bytes: number) => Promise<void>) | undefined;
  /** Called when a backup that goes on slowly might fill the server's disk. */
  readonly hurry?: ((why: string) => void) | undefined;
}
