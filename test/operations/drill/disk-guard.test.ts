import { expect, test } from 'vitest';
import { runJob } from '../../../src/job/job.js';
import { diskSpace } from '../../../src/linux/disk-space.js';
import { guardDisk } from '../../../src/operations/drill/prepare.js';

test("a drill that fits only by using the disk's reserve is refused", async () => {
  const { freeBytes, reserveBytes } = await diskSpace('/dev/shm');
  const drilling = runJob({}, (job) => guardDisk(job, '/dev/shm', freeBytes - reserveBytes / 2));
  await expect(drilling).rejects.toMatchObject({
    code: 'DRILL_UNAVAILABLE',
    hint: expect.stringContaining('--scratch'),
  });
});
