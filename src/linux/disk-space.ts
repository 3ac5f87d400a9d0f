import { stat, statfs } from 'node:fs/promises';
import { encodePath } from '../common/paths.js';

const MIB = 2 ** 20;
const RESERVE_SHARE = 0.1;
const RESERVE_BYTES_MAX = 4096 * MIB;
/** ext4, XFS and tmpfs, by statfs(2)'s magic numbers. Others may compress, or hide a file system that does. */
const UNCOMPRESSED_TYPES = new Set([0xef53, 0x58465342, 0x01021994]);

/** The free space on one file system. */
export interface DiskSpace {
  readonly device: number;
  /** What an unprivileged user, such as PostgreSQL's, can still write. */
  readonly freeBytes: number;
  /** What this process can still write: root may use the blocks that are kept back from the others. */
  readonly writableBytes: number;
  /** What should stay free where a database lives: a tenth of the disk, up to 4 GiB. */
  readonly reserveBytes: number;
  /** True when more than `writableBytes` certainly does not fit. */
  readonly isExact: boolean;
}

/** `path` must exist. */
export async function diskSpace(path: string): Promise<DiskSpace> {
  const encoded = encodePath(path);
  const [{ dev }, { type, bavail, bfree, blocks, bsize }] = await Promise.all([stat(encoded), statfs(encoded)]);
  return {
    device: dev,
    freeBytes: bavail * bsize,
    writableBytes: (process.geteuid?.() === 0 ? bfree : bavail) * bsize,
    reserveBytes: Math.min(blocks * bsize * RESERVE_SHARE, RESERVE_BYTES_MAX),
    // A tmpfs without a limit reports no blocks at all.
    isExact: UNCOMPRESSED_TYPES.has(type) && blocks > 0,
  };
}

export function inMib(bytes: number): string {
  return `${Math.ceil(bytes / MIB)} MiB`;
}
