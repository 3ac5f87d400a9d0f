// Copying WAL into an archive that lacks it, and the rule that keeps a clone's WAL out.
import { join } from 'node:path';
import { hasCode, messageOf } from '../common/errors.js';
import { firstOf } from '../common/iterate.js';
import type { DataDirectory } from '../postgres/data-directory.js';
import { isSegmentName, parseSegmentName } from '../postgres/wal/segment.js';
import { OfflineReadError } from '../storage/objects.js';
import type { StoreOutcome, WalArchive } from './archive.js';
import type { ArchiveListing } from './listing.js';

/**
 * The rule. A clone has its original's system identifier and writes the same file names, so a name proves nothing:
 * two places hold one cluster's WAL only if a file that both have has the same hash. With a hash lacking, the answer is
 * `unknown`. That is no proof for a caller that needs one, and no objection for one that has other grounds.
 */
export function compareWal(ours: string | undefined, theirs: string | undefined): 'same' | 'different' | 'unknown' {
  if (ours === undefined || theirs === undefined) return 'unknown';
  return ours === theirs ? 'same' : 'different';
}

/** The file by which to compare two archives, of those in one. Earlier ones may be from before the cloning. */
export function lastSharedSegment(listing: ArchiveListing, isShared: (name: string) => boolean): string | undefined {
  return firstOf(listing.namesBackwards(), (name) => isSegmentName(name) && isShared(name));
}

/** The hash in a file's first frame; undefined if that cannot be read, whatever the reason. */
export async function hashIfReadable(archive: WalArchive, name: string): Promise<string | undefined> {
  return (await archive.readInfo(name).catch(() => null))?.hash;
}

/** A place that WAL files can be copied from. */
export interface WalOrigin {
  /** Those that it is asked for. Without them, any. */
  readonly names?: Pick<ReadonlySet<string>, 'has'>;
  /** Never overwrites: a name that `to` has with other content is WAL_CONFLICT. */
  send(name: string, to: WalArchive): Promise<StoreOutcome>;
}

/** Another archive of the source. A file is checked against its hash first, and keeps its digest and its time. */
export function fromArchive(from: WalArchive): WalOrigin {
  return { send: async (name, to) => to.store(await from.readEncoded(name)) };
}

/** A cluster's pg_wal. `admit` resolves when it is time to read that many bytes. */
export function fromPgWal(cluster: DataDirectory, admit?: (bytes: number) => Promise<void>): WalOrigin {
  const { walSegmentSize } = cluster.control;
  return {
    async send(name, to) {
      if (parseSegmentName(name, walSegmentSize)) await admit?.(walSegmentSize);
      return to.storeFrom(cluster, join(cluster.dir, 'pg_wal', name));
    },
  };
}

interface CopyMissingOptions {
  readonly atOnce?: number;
  /** Hears the first error for each file that no origin could supply. */
  readonly onFailure?: (error: unknown) => void;
}

/** Copies each file from the first origin that can supply it, and returns the outcomes of those that are now in `to`. */
export async function copyMissing(
  names: readonly string[],
  origins: readonly WalOrigin[],
  to: WalArchive,
  { atOnce = 1, onFailure }: CopyMissingOptions = {},
): Promise<StoreOutcome[]> {
  const outcomes: StoreOutcome[] = [];
  const usable = new Set(origins);
  const copy = async (name: string): Promise<void> => {
    const errors: unknown[] = [];
    for (const origin of usable) {
      if (origin.names && !origin.names.has(name)) continue;
      try {
        return void outcomes.push(await origin.send(name, to));
      } catch (error) {
        errors.push(error);
        // An outage at one end or the other, which every further file would wait out again.
        if (!isFileFault(error)) usable.delete(origin);
      }
    }
    if (errors.length > 0) onFailure?.(errors[0]);
  };
  const queue = names.values();
  await Promise.all(
    Array.from({ length: atOnce }, async () => {
      for (const name of queue) await copy(name);
    }),
  );
  return outcomes;
}

/** Whether `adding` a file to an archive succeeded. A fault of that one file is a warning; an outage rejects. */
export async function addOrWarn(
  name: string,
  adding: Promise<unknown>,
  warn: (warning: string) => void,
): Promise<boolean> {
  try {
    await adding;
    return true;
  } catch (error) {
    if (!isFileFault(error)) throw error;
    warn(`could not add ${name} to the WAL archive: ${messageOf(error)}`);
    return false;
  }
}

/** What is wrong with one file, here or there, as opposed to a store or a disk that fails. */
function isFileFault(error: unknown): boolean {
  return (
    hasCode(error, 'WAL_CONFLICT', 'WAL_INVALID', 'OBJECT_DAMAGED', 'PATH_NOT_FOUND') ||
    error instanceof OfflineReadError
  );
}
