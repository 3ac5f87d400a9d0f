import { expect, test } from 'vitest';
import { guardDisk } from '../../src/drill/disk-guard.js';
import { diskSpace } from '../../src/host/disk-space.js';
import { runJob } from '../../src/pipeline/job.js';

test("a drill that fits only by using the disk's reserve is refused", async () => {
  const { freeBytes, reserveBytes } = await diskSpace('/dev/shm');
  const drilling = runJob({}, (job) => guardDisk(job, '/dev/shm', freeBytes - reserveBytes / 2));
  await expect(drilling).rejects.toMatchObject({
    code: 'DRILL_UNAVAILABLE',
    hint: expect.stringContaining('--scratch'),
  });
});
