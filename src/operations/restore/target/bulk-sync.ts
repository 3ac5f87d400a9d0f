import { constants, type FileHandle, open, statfs } from 'node:fs/promises';
import { release } from 'node:os';
import { fileError } from '../../../common/errors.js';
import { encodePath } from '../../../common/paths.js';
import { checked, nativeIo } from '../../../io/native-io.js';
import type { Job } from '../../../job/job.js';

/** Below this, an fsync for each file takes seconds in all, and does not wait for what other programs have written. */
const FILES_MIN = 10_000;
/** ext4 and XFS, by statfs(2)'s magic numbers. On some others, such as FUSE, syncfs promises less than fsync. */
const TRUSTED_TYPES = [0xef53, 0x58465342];
/** Before this, syncfs does not report a failed write. */
const KERNEL_MIN = '5.8';

/** Makes very many small files durable with one syncfs for each file system, instead of an fsync for each file. */
export class BulkSync {
  readonly #roots = new Map<number, { readonly location: string; readonly handle: FileHandle }>();

  /** Call before anything is written: syncfs reports only the failures since its descriptor was opened. */
  static async open(job: Job, directories: readonly string[], files: number): Promise<BulkSync> {
    const bulk = new BulkSync();
    if (files < FILES_MIN || release().localeCompare(KERNEL_MIN, 'en', { numeric: true }) < 0) return bulk;
    for (const location of directories) {
      try {
        if (!TRUSTED_TYPES.includes((await statfs(encodePath(location))).type)) continue;
        const handle = await open(encodePath(location), constants.O_RDONLY | constants.O_DIRECTORY);
        job.defer(() => handle.close());
        bulk.#roots.set((await handle.stat()).dev, { location, handle });
      } catch (error) {
        throw fileError(error, `write ${location}`);
      }
    }
    return bulk;
  }

  /** Those that `finish` covers. */
  get devices(): number[] {
    return [...this.#roots.keys()];
  }

  async finish(): Promise<void> {
    for (const { location, handle } of this.#roots.values()) {
      try {
        checked(await nativeIo().syncFileSystem(handle.fd), 'syncfs', location);
        // Until Linux 5.17, syncfs drops the error of a journal that failed to commit. This meets it again.
        await handle.sync();
      } catch (error) {
        throw fileError(error, `write ${location}`);
      }
    }
  }
}
