import type { LazyTree } from '../../lazy/lazy-tree.js';
import type { PostmasterProcess } from '../../server/postmaster.js';
import type { ServedServer } from './options.js';

export type WatchedServer = Pick<PostmasterProcess, 'complaints' | 'ended' | 'stop'>;

/** A server that accepts connections. */
export interface Running {
  readonly about: Omit<ServedServer, 'user' | 'dir' | 'seconds'>;
  readonly postmaster: WatchedServer;
  /** Null for a fill that had ended before. */
  readonly tree: LazyTree | null;
  /** Called once the caller has been told of it. */
  begin(): void;
  /** Ends it as the caller asked, or after it has shut down cleanly by itself. */
  stop(): Promise<void>;
}
