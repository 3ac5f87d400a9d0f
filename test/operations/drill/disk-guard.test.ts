import { expect, test } from 'vitest';
import { diskSpace } from '../../../src/linux/disk-space.js';
import { DRILL } from '../../../src/operations/drill/failure.js';
import { requireRoom } from '../../../src/operations/scratch/prepare.js';

test("a drill that fits only by using the disk's reserve is refused", async () => {
  const { freeBytes, reserveBytes } = await diskSpace('/dev/shm');
  const drilling = requireRoom(DRILL, '/dev/shm', freeBytes - reserveBytes / 2);
  await expect(drilling).rejects.toMatchObject({
    code: 'DRILL_UNAVAILABLE',
    hint: expect.stringContaining('--scratch'),
  });
});
