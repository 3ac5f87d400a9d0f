import type { WalSegment } from '../postgres/wal/segment.js';

export interface NamedSegment extends WalSegment {
  readonly name: string;
}

/**
 * Why replay cannot go on, although WAL did. `missing`: the archive has no such files. `damaged`: it cannot be read.
 * `offline`: it lies in an archive storage class.
 * `torn`: its records break off. `diverged`: it does not join the one before. `resized`: what follows has another size.
 * `minimal`: the server ran with that wal_level from there.
 */
export type GapCause = 'missing' | 'damaged' | 'offline' | 'torn' | 'diverged' | 'resized' | 'minimal';

/** Segments through which replay cannot pass. */
export interface Gap {
  readonly first: NamedSegment;
  readonly last: NamedSegment;
  readonly cause: GapCause;
  /** Prune deleted them on purpose. */
  readonly isPruned?: boolean;
  /** The fault is in the pieces of a segment that is not archived. */
  readonly isStreamed?: boolean;
}

/** Completes "the archive lacks …". */
export function describeGap({ first, last, cause, isPruned, isStreamed }: Gap): string {
  const names = first.name === last.name ? `segment ${first.name}` : `segments ${first.name} to ${last.name}`;
  if (isStreamed && (cause === 'damaged' || cause === 'torn'))
    return `${cause === 'torn' ? 'the rest of ' : ''}${names} (its streamed pieces are damaged or incomplete)`;
  const words: Record<GapCause, string> = {
    missing: isPruned ? `${names} (deleted by prune)` : names,
    damaged: `${names} (its object is damaged)`,
    offline: `${names} (it is in an archive storage class, and cannot be read now)`,
    torn: `the rest of ${names} (it is torn)`,
    diverged: `the WAL that leads to ${names} (the one before it is from another history of that timeline)`,
    minimal: `what was written from ${names} on (the server ran with wal_level = minimal, which cannot be replayed)`,
    resized: `WAL from segment ${first.name} on (pg_resetwal has changed the size of segments)`,
  };
  return words[cause];
}
