// The scratch space may share its disk with the database, which panics when that is full.
import { diskSpace, inMib } from '../host/disk-space.js';
import type { Job } from '../pipeline/job.js';
import { LARGER_DISK_HINT, unavailable } from './failure.js';

const CHECK_INTERVAL_MS = 1000;

/** Refuses a restore of `bytes` that would eat into the disk's reserve, and stops the job if replay does. */
export async function guardDisk(job: Job, dir: string, bytes: number): Promise<void> {
  const { freeBytes, reserveBytes, isExact } = await diskSpace(dir);
  const reserve = `${inMib(reserveBytes)} must stay free`;
  if (isExact && freeBytes - reserveBytes < bytes)
    throw unavailable(
      `it needs ${inMib(bytes)}, and the disk of ${dir} has ${inMib(freeBytes)}, of which ${reserve}`,
      LARGER_DISK_HINT,
    );
  job.every(CHECK_INTERVAL_MS, async () => {
    if ((await diskSpace(dir)).freeBytes < reserveBytes)
      throw unavailable(`the disk of ${dir} is nearly full, and ${reserve}`, LARGER_DISK_HINT);
  });
}
