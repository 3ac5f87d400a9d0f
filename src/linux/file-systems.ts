import { statfsSync } from 'node:fs';
import { hasCode } from '../common/errors.js';
import { encodePath } from '../common/paths.js';

/** ext4, XFS and Btrfs, by statfs(2)'s magic numbers. tmpfs, for one, never does, and NFS leaves it to the server. */
const STAMPING_MAPPED_WRITES = [0xef53, 0x58465342, 0x9123683e];

/** Whether a write through mmap to a clean page is known to change the file's times. Null if the file has gone. */
export function stampsMappedWrites(location: string): boolean | null {
  try {
    return STAMPING_MAPPED_WRITES.includes(statfsSync(encodePath(location)).type >>> 0);
  } catch (error) {
    return hasCode(error, 'ENOENT', 'ENOTDIR') ? null : false;
  }
}
