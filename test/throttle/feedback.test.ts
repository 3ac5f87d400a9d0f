import fc from 'fast-check';
import { describe, expect, test } from 'vitest';
import { onSchedule } from '../../src/throttle/deadline.js';
import { LoadMeter } from '../../src/throttle/load.js';
import { loadCounters } from '../../src/throttle/load-counters.js';
import { FIRST_PACE, FULL_SPEED, nextPace } from '../../src/throttle/pace.js';
import { useKernelRoots } from '../linux/kernel-roots.js';
import { KIB, MIB, treeOf } from '../support/trees.js';

const TICK = 0.1;

/** A host with four CPUs. Each call passes one interval, in which these things happen. */
function host() {
  const sum = {
    cpu: 0,
    othersCpu: 0,
    asked: 0,
    read: 0,
    wrote: 0,
    written: 0,
    loopback: 0,
    fetched: 0,
    dirty: 0,
    ticks: 0,
  };
  const counters = (inFlight = 0) => ({
    atSeconds: sum.ticks * TICK,
    spareSecondsByCpu: new Map([0, 1, 2, 3].map((n) => [n, (sum.ticks - (sum.cpu + sum.othersCpu) / 4) * TICK])),
    ownCpuSeconds: sum.cpu * TICK,
    ownReadBytes: sum.asked,
    ownWriteBytes: sum.wrote,
    loopbackBytes: sum.loopback + sum.fetched,
    fetchedBytes: sum.fetched,
    dirtyBytes: 1000 * MIB + sum.dirty,
    ioStallSeconds: 0,
    disks: { readBytes: sum.read, writeBytes: sum.written, requests: 0, requestSeconds: 0, inFlight },
  });
  const meter = new LoadMeter(counters());
  return ({ inFlight = 0, isDrained = false, ...changes }) => {
    for (const [name, change] of Object.entries({ ...changes, ticks: 1 })) sum[name] += change;
    return meter.next(counters(inFlight), isDrained);
  };
}

describe('telling our load from that of others', () => {
  test('our own reads are never taken for theirs, however late the disk counts them', () => {
    const step = fc.record({ asked: fc.nat(64 * MIB), doneShare: fc.double({ min: 0, max: 1, noNaN: true }) });
    fc.assert(
      fc.property(fc.array(step), (steps) => {
        const pass = host();
        let pending = 0;
        for (const { asked, doneShare } of steps) {
          const read = Math.floor((pending + asked) * doneShare);
          pending += asked - read;
          expect(pass({ asked, read, inFlight: Math.sign(pending) }).othersUseDisk).not.toBe(true);
        }
      }),
      { seed: 7 },
    );
  });

  test('one page that another reads is seen once our reads have run dry', () => {
    const pass = host();
    expect(pass({ asked: 40 * MIB, read: 32 * MIB + 8 * KIB, inFlight: 2 }).othersUseDisk).toBe(null);
    expect(pass({ read: 8 * MIB, inFlight: 1, isDrained: true }).othersUseDisk).toBe(true);
    expect(pass({ asked: MIB, read: MIB }).othersUseDisk).toBe(false);
  });

  test('what we cause is ours: our journal, the pages that our reads flush, and a store on this host', () => {
    expect(host()({ wrote: 16 * MIB, written: 17 * MIB }).othersUseDisk).toBe(false);
    expect(host()({ dirty: -40 * MIB, written: 40 * MIB }).othersUseDisk).toBe(false);
    const pass = host();
    expect(pass({ loopback: 16 * MIB, cpu: 2, othersCpu: 0.5 })).toMatchObject({ othersCpu: 0, othersUseDisk: false });
    expect(pass({ written: 16 * MIB, cpu: 2, othersCpu: 0.5 })).toMatchObject({ othersCpu: 0, othersUseDisk: false });
  });

  test('a store on this host may read ahead of our downloads, but reads that we never get are theirs', () => {
    const pass = host();
    for (const [read, fetched] of [
      [30, 2],
      [20, 10],
      [8, 0],
      [0, 30],
      [25, 10],
      [0, 31],
    ])
      expect(pass({ read: read * MIB, fetched: fetched * MIB }).othersUseDisk).toBe(false);
    const evidence = Array.from({ length: 10 }, () => pass({ read: 30 * MIB, fetched: 10 * MIB }).othersUseDisk);
    expect(evidence.slice(4)).toEqual(Array(6).fill(true));
    for (let tick = 0; tick < 11; tick++) pass({});
    expect(pass({ read: 8 * KIB }).othersUseDisk).toBe(true);
  });

  test("a commit's write and a query's CPU time are theirs", () => {
    const load = host()({ written: 8 * KIB, cpu: 3, othersCpu: 0.75, loopback: 4 * KIB });
    expect(load.othersUseDisk).toBe(true);
    expect(load.othersCpu).toBeCloseTo(0.75);
  });

  test('only the CPUs that we may use count, and a kernel that hides our I/O shows no disk', async () => {
    const files = {
      'self/status': 'Cpus_allowed_list:\t0,2-3\n',
      stat: ['cpu  9 9 9 9 9 9 9 9', ...[0, 1, 2, 3].map((n) => `cpu${n} 5 5 5 100 20 3 4 1 0 0`)].join('\n'),
      'pressure/io': 'some avg10=0.00 avg60=0.00 avg300=0.00 total=2500000\nfull avg10=0.00 total=1',
      'disk/stat': '  10 0 80 30 5 0 16 20 2 40 50 0 0 0 0',
    };
    const hidden = await treeOf(files);
    const shown = await treeOf({ ...files, 'self/io': 'rchar: 9\nread_bytes: 4096\nwrite_bytes: 512' });
    useKernelRoots({ proc: shown });
    expect(loadCounters(() => [`${shown}/disk`])()).toMatchObject({
      spareSecondsByCpu: new Map([0, 2, 3].map((n) => [n, 1.28])),
      ownReadBytes: 4096,
      ioStallSeconds: 2.5,
      disks: { readBytes: 40960, writeBytes: 8192, requests: 15, requestSeconds: 0.05, inFlight: 2 },
    });
    useKernelRoots({ proc: hidden });
    expect(loadCounters(() => [`${hidden}/disk`])().disks.readBytes).toBe(0);
  });
});

const CPU_SECONDS_PER_BYTE = 5 / 2 ** 30;
const QUIET = { othersCpu: 0, othersUseDisk: false, latencySeconds: 0.001, queue: 0.3, ioPressure: 0 };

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
  const sharing = run(idle, 10, { othersUseDisk: true });

  test('is full speed on an idle host from the first look, and stays so through a stray write', () => {
    expect(run(FIRST_PACE, TICK).pace).toEqual(FULL_SPEED);
    expect(run(idle, TICK, { othersUseDisk: true }).pace).toEqual(FULL_SPEED);
    expect(run(idle, 5, { othersCpu: 0.1, othersUseDisk: null }).pace).toEqual(FULL_SPEED);
  });

  test('falls to short, few reads within a fifth of a second when others use the disk', () => {
    const { pace } = run(idle, 0.2, { othersUseDisk: true });
    expect(pace.readBytesMax).toBeLessThanOrEqual(256 * KIB);
    expect(pace.bytesPerSecond).toBeLessThan(20 * MIB);
  });

  test('takes up to half of a disk that copes, and drops to its floor when latency rises or requests queue', () => {
    expect(sharing.pace.bytesPerSecond / MIB).toBeCloseTo(100, 0);
    for (const sign of [{ latencySeconds: 0.005 }, { queue: 4, ioPressure: 0.5 }])
      expect(run(sharing, 0.3, { othersUseDisk: true, ...sign }).pace.bytesPerSecond / MIB).toBeCloseTo(20, 0);
  });

  test('leaves most of the spare CPU alone when others are at work, and keeps a floor when there is none', () => {
    const cpusUsed = (othersCpu: number) => run(idle, 10, { othersCpu }).pace.bytesPerSecond * CPU_SECONDS_PER_BYTE;
    expect(run(idle, 0.2, { othersCpu: 3 }).pace.bytesPerSecond).toBeLessThan(400 * MIB);
    expect(cpusUsed(1)).toBeLessThan(1.5);
    expect(cpusUsed(1)).toBeGreaterThan(cpusUsed(2));
    expect(cpusUsed(4)).toBeGreaterThan(0.15);
  });

  test('is full speed again within two seconds of the others stopping', () => {
    expect(run(run(sharing, 5, { othersCpu: 4, othersUseDisk: true }), 2).pace).toEqual(FULL_SPEED);
  });

  test('never falls below its floor, and cuts reads only where direct I/O can', () => {
    const amount = (max: number) => fc.double({ min: 0, max, noNaN: true });
    const input = fc.record({
      seconds: fc.double({ min: 0.001, max: 100, noNaN: true }),
      cpus: fc.nat(256),
      drives: fc.integer({ min: 1, max: 64 }),
      ownCpu: amount(256),
      othersCpu: amount(256),
      othersUseDisk: fc.constantFrom(true, false, null),
      latencySeconds: fc.option(amount(60)),
      queue: amount(1000),
      ioPressure: amount(1),
      bytes: fc.nat(2 ** 31 - 1),
      streamBytesPerSecond: fc.option(amount(2 ** 40)),
    });
    fc.assert(
      fc.property(fc.array(input), (inputs) => {
        const { pace } = inputs.reduce(nextPace, FIRST_PACE);
        expect(pace.bytesPerSecond).toBeGreaterThanOrEqual(2 * MIB);
        expect([256 * KIB, Number.POSITIVE_INFINITY]).toContain(pace.readBytesMax);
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
