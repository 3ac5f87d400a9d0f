import { stat } from 'node:fs/promises';
import { basename, join } from 'node:path';
import { BackupError, fileError, usageError } from '../common/errors.js';
import { exists } from '../common/optional-file.js';
import { encodePath } from '../common/paths.js';
import { alignUp, allocateAligned } from '../io/aligned-buffer.js';
import { type IoMode, openDirect } from '../io/direct-file.js';
import type { DataDirectory } from '../postgres/data-directory.js';
import { statusPathOf } from '../postgres/wal/archive-status.js';
import { digestSegment, type SegmentDigest } from '../postgres/wal/digest.js';
import { headerFault, parseSegmentName } from '../postgres/wal/segment.js';
import { markOfPrevious } from './continuity.js';

const NAME = /^[A-Za-z0-9][A-Za-z0-9.]{0,63}$/;
export const SEGMENT_OR_PARTIAL = /^([0-9A-F]{24})(?:\.partial)?$/;
/** History and backup label files are a few lines. This is also the smallest segment. */
export const OTHER_FILE_BYTES_MAX = 2 ** 20;

/** A file of pg_wal, read and checked. */
export interface WalFile {
  readonly name: string;
  readonly content: Buffer;
  /** A segment's digest, under the name that it is stored by. */
  readonly summary: SegmentDigest | null;
  readonly modifiedAtMs: number;
  readonly mode: IoMode;
}

/** Reads a file past the page cache. `buffer`, if given, is aligned and as long as a segment. */
export async function readWalFile(cluster: DataDirectory, path: string, buffer?: Buffer): Promise<WalFile> {
  const name = checkWalName(basename(path));
  const { walSegmentSize } = cluster.control;
  const segmentPart = SEGMENT_OR_PARTIAL.exec(name)?.[1];
  const segment = segmentPart === undefined ? undefined : parseSegmentName(segmentPart, walSegmentSize);
  if (segment === null) throw invalid(path, `no segment of ${walSegmentSize} bytes has that name`);
  try {
    const before = await stat(encodePath(path));
    if (segment ? before.size !== walSegmentSize : before.size > OTHER_FILE_BYTES_MAX) {
      const expected = segment ? walSegmentSize : `at most ${OTHER_FILE_BYTES_MAX}`;
      throw invalid(path, `it has ${before.size} bytes and should have ${expected}`);
    }
    const target = buffer?.subarray(0, alignUp(before.size)) ?? allocateAligned(alignUp(before.size));
    const file = await openDirect(path, { io: cluster.io });
    const content = target.subarray(0, await file.read(target, 0).finally(() => file.close()));
    // PostgreSQL recycles a segment by renaming it and writing over it.
    const after = await stat(encodePath(path));
    if (content.length !== before.size || after.ino !== before.ino || after.mtimeMs !== before.mtimeMs) {
      throw invalid(path, 'it changed while it was being read');
    }
    const fault = segment && headerFault(content, cluster, segment);
    if (fault) throw invalid(path, fault);
    const digest = segment ? digestSegment(content, { version: cluster.version, startLsn: segment.startLsn }) : null;
    if (segment && digest?.seam) {
      digest.seam.previousMark = await markOfPrevious(path, segment, content, digest.seam, cluster);
      // The server offers a segment of its own timeline only once it has finished it.
      const isOffered = async (): Promise<boolean> =>
        segment.timeline >= cluster.control.timeline && exists(join(cluster.dir, statusPathOf(name, 'ready')));
      if (digest.seam.end === 'unfinished' && name === segmentPart && (await isOffered())) digest.seam.end = 'torn';
    }
    return { name, content, summary: digest, modifiedAtMs: before.mtimeMs, mode: file.mode };
  } catch (error) {
    throw fileError(error, `read ${path}`);
  }
}

export function isWalName(name: string): boolean {
  return NAME.test(name);
}

export function checkWalName(name: string): string {
  if (isWalName(name)) return name;
  throw usageError(
    `${JSON.stringify(name)} is not the name of a WAL file`,
    'a name has up to 64 letters, digits and dots; use `wal-push %p` and `wal-fetch %f %p`',
  );
}

function invalid(path: string, why: string): BackupError {
  return new BackupError('WAL_INVALID', `cannot archive ${path}: ${why}`, {
    hint: "check that it is a finished file from this cluster's pg_wal, and that the command runs in its data directory",
  });
}
