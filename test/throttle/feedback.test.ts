import { writeFileSync } from 'node:fs';
import fc from 'fast-check';
import { describe, expect, test } from 'vitest';
import { onSchedule } from '../../src/throttle/deadline.js';
import { LoadMeter } from '../../src/throttle/load.js';
import { FIRST_PACE, FULL_SPEED, nextPace } from '../../src/throttle/pace.js';
import { useKernelRoots } from '../linux/kernel-roots.js';
import { KIB, MIB, treeOf } from '../support/trees.js';

const TICK = 0.1;

test('the load is that of the CPUs that we may use, and of the disks that are named', async () => {
  const stat = (idle: number) => [0, 1, 2, 3].map((n) => `cpu${n} 5 5 5 ${idle} 20 3 4 1 0 0`).join('\n');
  const proc = await treeOf({
    'self/status': 'Cpus_allowed_list:\t0,2-3\n',
    stat: stat(100),
    'disk/stat': '  10 0 80 30 5 0 16 20 2 40 50 0 0 0 0',
  });
  useKernelRoots({ proc });
  const meter = new LoadMeter();
  meter.watch(`${proc}/disk`);
  writeFileSync(`${proc}/stat`, stat(150));
  writeFileSync(`${proc}/disk/stat`, '  16 0 80 40 9 0 16 30 2 40 50 0 0 0 0');
  const { seconds, spareByCpu, waitsByDisk } = meter.next();
  expect([...spareByCpu.keys()]).toEqual([0, 2, 3]);
  expect(spareByCpu.get(2) * seconds).toBeCloseTo(0.5);
  expect(waitsByDisk.get(`${proc}/disk`)).toEqual({ count: 10, seconds: expect.closeTo(0.02, 6) });
});

const CPU_SECONDS_PER_BYTE = 5 / 2 ** 30;
const QUIET = {
  ...{ othersCpu: 0, latencySeconds: 0.001, clientsWork: false, clientsUseDisk: false },
  ...{ waitSeconds: null, baselineWaitSeconds: 20e-6 },
};
const LIGHT = { clientsWork: true, othersCpu: 0.05, waitSeconds: 30e-6 };
const ON_DISK = { ...LIGHT, clientsUseDisk: true };

/** Runs a job that could do 800 MiB/s on four CPUs, and whose short reads go at 200 MiB/s. */
function run(state, seconds: number, others = {}) {
  for (let tick = 0; tick < Math.round(seconds / TICK); tick++) {
    const rate = Math.min(state.pace.bytesPerSecond, 800 * MIB);
    const job = { bytes: rate * TICK, ownCpu: rate * CPU_SECONDS_PER_BYTE, streamBytesPerSecond: 200 * MIB };
    state = nextPace(state, { ...QUIET, ...job, seconds: TICK, cpus: 4, drives: 1, ...others });
  }
  return state;
}

describe('the pace', () => {
  const idle = run(FIRST_PACE, 5);
  const sharing = run(idle, 10, ON_DISK);
  const cpusUsed = (others) => run(idle, 10, { ...LIGHT, ...others }).pace.bytesPerSecond * CPU_SECONDS_PER_BYTE;

  test('is full speed while no client is at work, whatever else the host does', () => {
    expect(run(idle, 5, { othersCpu: 4, latencySeconds: 1 })).toMatchObject({ pace: FULL_SPEED, cpusMax: null });
  });

  test('keeps off a CPU at the first sign of a client, however light, and is not slowed besides', () => {
    expect(run(idle, TICK, LIGHT)).toMatchObject({ pace: FULL_SPEED, cpusMax: 3 });
    expect(run(idle, 10, { ...LIGHT, cpus: 2 })).toMatchObject({ pace: FULL_SPEED, cpusMax: 1 });
  });

  test('leaves others twice the CPU that they use, and keeps a floor when that is all', () => {
    expect(run(idle, 10, { ...LIGHT, cpus: 16, othersCpu: 2.9 }).cpusMax).toBe(10);
    expect(cpusUsed({ othersCpu: 1.7 })).toBeCloseTo(0.6, 1);
    expect(cpusUsed({ othersCpu: 4 })).toBeCloseTo(0.2, 1);
  });

  test('falls to its floor while backends wait longer for a CPU than before the job', () => {
    expect(cpusUsed({ waitSeconds: 500e-6 })).toBeCloseTo(0.2, 1);
    expect(cpusUsed({ waitSeconds: 500e-6, baselineWaitSeconds: 450e-6 })).toBe(Number.POSITIVE_INFINITY);
    expect(run(run(idle, 10, { ...LIGHT, waitSeconds: 1 }), 3, LIGHT).pace).toEqual(FULL_SPEED);
  });

  test('makes short transfers at once when clients use the disk', () => {
    expect(run(idle, TICK, ON_DISK).pace.readBytesMax).toBe(256 * KIB);
  });

  test('takes up to three quarters of a disk that copes, and drops to its floor when latency rises', () => {
    expect(sharing.pace.bytesPerSecond / MIB).toBeCloseTo(150, 0);
    expect(run(sharing, 0.4, { ...ON_DISK, latencySeconds: 0.005 }).pace.bytesPerSecond / MIB).toBeCloseTo(20, 0);
  });

  test('lets a private server work for the share of the CPU or the disk that is left', () => {
    expect(run(idle, 10, LIGHT).serverShare).toBe(1);
    expect(sharing.serverShare).toBe(0.75);
    expect(run(idle, 10, { ...LIGHT, othersCpu: 4 }).serverShare).toBe(0.2);
    expect(run(sharing, 1.1).serverShare).toBe(1);
  });

  test('is full speed again a second after the clients stop', () => {
    expect(run(run(sharing, 5, { ...ON_DISK, othersCpu: 4 }), 1.1)).toMatchObject({ pace: FULL_SPEED, cpusMax: null });
  });

  test('never falls below its floor, and cuts reads only where direct I/O can', () => {
    const amount = (max: number) => fc.double({ min: 0, max, noNaN: true });
    const input = fc.record({
      seconds: fc.double({ min: 0.001, max: 100, noNaN: true }),
      cpus: fc.nat(256),
      drives: fc.integer({ min: 1, max: 64 }),
      ownCpu: amount(256),
      othersCpu: amount(256),
      clientsWork: fc.boolean(),
      clientsUseDisk: fc.boolean(),
      waitSeconds: fc.option(amount(1)),
      baselineWaitSeconds: amount(1),
      latencySeconds: fc.option(amount(60)),
      bytes: fc.nat(2 ** 31 - 1),
      streamBytesPerSecond: fc.option(amount(2 ** 40)),
    });
    fc.assert(
      fc.property(fc.array(input), (inputs) => {
        const { pace, cpusMax } = inputs.reduce(nextPace, FIRST_PACE);
        expect(pace.bytesPerSecond).toBeGreaterThanOrEqual(2 * MIB);
        expect([256 * KIB, Number.POSITIVE_INFINITY]).toContain(pace.readBytesMax);
        expect(cpusMax ?? 1).toBeGreaterThanOrEqual(1);
      }),
      { seed: 7 },
    );
  });
});

describe('a deadline', () => {
  const yielding = { bytesPerSecond: 2 * MIB, readBytesMax: 256 * KIB };
  const secondsToFinish = (paceAt: (second: number) => typeof yielding) => {
    let secondsElapsed = 0;
    for (let bytesLeft = 500_000 * MIB; bytesLeft > 0; secondsElapsed++) {
      const { bytesPerSecond } = onSchedule(paceAt(secondsElapsed), { seconds: 7200, secondsElapsed, bytesLeft });
      bytesLeft -= Math.min(bytesPerSecond, 400 * MIB);
    }
    return secondsElapsed;
  };

  test.each([
    ['idle', () => FULL_SPEED],
    ['always busy', () => yielding],
    ['busy for the first hour', (second: number) => (second < 3600 ? yielding : FULL_SPEED)],
  ])('spreads the work over most of its time on a host that is %s', (_, paceAt) => {
    expect(secondsToFinish(paceAt)).toBeGreaterThan(0.85 * 7200);
    expect(secondsToFinish(paceAt)).toBeLessThan(0.95 * 7200);
  });

  test('that has passed lifts every limit', () => {
    expect(onSchedule(yielding, { seconds: 60, secondsElapsed: 61, bytesLeft: 1 })).toEqual(FULL_SPEED);
  });
});
