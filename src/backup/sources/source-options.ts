import type { IoChoice } from '../../io/direct-file.js';
import type { Branch } from '../../pipeline/branches.js';
import type { DataDirectory } from '../../postgres/data-directory.js';
import type { WalArchive } from '../../wal/wal-archive.js';

export interface SourceOptions {
  readonly dir: string;
  /** A database name, a connection string or a URL. */
  readonly dbname?: string | undefined;
  readonly checkpoint?: 'fast' | 'spread' | undefined;
  readonly io?: IoChoice | undefined;
  /** The cluster's archive in each repository. None is touched before `begin`. Without them all WAL is carried. */
  readonly archivesOf?: ((cluster: DataDirectory) => readonly ArchiveBranch[]) | undefined;
  /** The backup may need no WAL that was archived before it began. */
  readonly full?: boolean | undefined;
  readonly signal: AbortSignal;
  readonly warn: (warning: string) => void;
  /** Resolves when it is time for the source itself to read a file of this size. */
  readonly admit?: ((bytes: number) => Promise<void>) | undefined;
  /** Called when a backup that goes on slowly might fill the server's disk. */
  readonly hurry?: ((why: string) => void) | undefined;
}

/** The cluster's archive in one of a push's repositories. */
export interface ArchiveBranch extends Branch {
  readonly url: string;
  readonly optional: boolean;
  readonly archive: WalArchive;
}
