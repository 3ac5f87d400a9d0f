import { join } from 'node:path';
import pLimit from 'p-limit';
import { describe, expect, test } from 'vitest';
import { allocateAligned } from '../../src/index.js';
import { Job } from '../../src/job/job.js';
import { Pacer } from '../../src/job/pacer.js';
import { SpanOutput } from '../../src/operations/restore/worker/file-writer.js';
import { capsOf } from '../../src/throttle/caps.js';
import { onSchedule, ReadShare } from '../../src/throttle/deadline.js';
import { FULL_SPEED } from '../../src/throttle/pace.js';
import { SharedPace } from '../../src/throttle/shared-pace.js';
import { Throttle } from '../../src/throttle/throttle.js';
import { tempDir } from '../support/temp.js';
import { MIB } from '../support/trees.js';

describe('a deadline for a job that skips files', () => {
  const [FILES, FILE_BYTES, SECONDS, DISK_BYTES_PER_SECOND] = [1000, 1024 * MIB, 7200, 400 * MIB];
  const bytesTotal = FILES * FILE_BYTES;

  /** The share of its time that the job takes on an idle host. */
  function timeTaken(isRead: (file: number) => boolean) {
    const share = new ReadShare(SECONDS);
    let [secondsElapsed, bytesPassed, bytesDone] = [0, 0, 0];
    for (; bytesDone < bytesTotal; secondsElapsed++) {
      const bytesLeft = share.bytesLeft({ secondsElapsed, bytesPassed, bytesDone, bytesTotal });
      const pace = onSchedule(FULL_SPEED, { seconds: SECONDS, secondsElapsed, bytesLeft });
      const bytes = Math.ceil(Math.min(pace.bytesPerSecond, DISK_BYTES_PER_SECOND));
      bytesPassed += bytes;
      bytesDone += bytes;
      while (bytesDone < bytesTotal && !isRead(Math.floor(bytesDone / FILE_BYTES))) bytesDone += FILE_BYTES;
    }
    return secondsElapsed / SECONDS;
  }

  test.each([
    ['every file', () => true],
    ['one file in twenty', (file: number) => file % 20 === 0],
    ['only the second half', (file: number) => file >= 500],
    ['only the last tenth', (file: number) => file >= 900],
  ])('takes most of its time, and is not late, when it reads %s', (_, isRead) => {
    expect(timeTaken(isRead)).toBeGreaterThan(0.7);
    expect(timeTaken(isRead)).toBeLessThan(0.9);
  });
});

test('zeros that a restore need not write are neither paced nor timed', async () => {
  const sharedPace = new SharedPace();
  const throttle = new Throttle(sharedPace, capsOf({}));
  const attributes = { mode: 0o600, owner: null, mtime: '0' };
  const item = { location: join(await tempDir(), 'file'), offset: 0, bytes: 2 * MIB, fileBytes: 2 * MIB, attributes };
  const output = new SpanOutput(item, { io: 'auto', keepHoles: true, delta: false }, pLimit(1));
  await output.write({ offset: 0, data: allocateAligned(MIB), isZero: true }, throttle);
  expect(sharedPace.takeActivity()).toMatchObject({ bytes: 0, streamBytesPerSecond: null });
  await output.write({ offset: MIB, data: allocateAligned(MIB).fill(1), isZero: false }, throttle);
  expect(sharedPace.takeActivity().bytes).toBe(MIB);
  await output.finish();
});

test('a job that must hurry warns once, and its deadline no longer slows it', async () => {
  const job = new Job({});
  job.bytesTotal = MIB;
  const pacer = new Pacer(job, { pace: 'auto', finishWithin: '2h' });
  expect(pacer.sharedPace.pace.bytesPerSecond).toBeLessThan(MIB);
  pacer.hurry('first');
  pacer.hurry('second');
  // By its second turn, the pacer's own timer has had one.
  let turns = 0;
  await new Promise<void>((resolve) => job.every(100, () => ++turns === 2 && resolve()));
  expect(pacer.sharedPace.pace).toEqual(FULL_SPEED);
  expect(job.warnings).toEqual(['first, so it goes on without pacing']);
  await job.end();
});
