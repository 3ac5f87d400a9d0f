import fc from 'fast-check';
import { describe, expect, test } from 'vitest';
import { AT_REST, baselineOf, control } from '../../../src/operations/backpressure/control/controller.js';
import { policyOf } from '../../../src/operations/backpressure/control/policy.js';

const [MB, GB, SEGMENT] = [1e6, 1e9, 16 * 2 ** 20];
const INTERVAL = 15;
const OUTAGE = { from: 300, until: 1500 };

const FULL_SCALE = {
  diskBytes: 30 * GB,
  demand: 45 * MB,
  demandCpus: 8,
  storeRate: 100 * MB,
  slowRate: 4 * MB,
  /** A checkpoint frees what was archived before the last one began, once this much more WAL is written. */
  checkpointBytes: 1 * GB,
  checkpointTimeout: 300,
  clients: 8,
  /** With asynchronous commit or recycled segments it does nothing; with the latter it can stop commits too. */
  writeCap: 'works' as 'works' | 'leaks' | 'stalls',
  options: { baseline: 500 * MB } as object,
  isProtected: true,
  seconds: 3600,
};

/** A server whose store is slow for 20 minutes, a second at a time. The controller sees only whole segments. */
function simulate(changes: Partial<typeof FULL_SCALE> = {}) {
  const world = { ...FULL_SCALE, ...changes };
  const policy = policyOf(world.options);
  const whole = (bytes: number) => Math.floor(bytes / SEGMENT) * SEGMENT;
  const total = { made: 0, archived: 0, cpu: 0 };
  let last = { ...total, second: 0 };
  let [freed, checkpoint, stalledSeconds] = [0, { made: 0, second: 0 }, 0];
  let controller = AT_REST;
  const passes = [];
  for (let second = 1; second <= world.seconds; second++) {
    const { cpus, writeBytesPerSecond } = controller.decision;
    const isStalled = world.writeCap === 'stalls' && writeBytesPerSecond !== null;
    stalledSeconds = isStalled ? stalledSeconds + 1 : 0;
    const byWrites = world.writeCap === 'works' ? (writeBytesPerSecond ?? Infinity) / 2 : Infinity;
    const rate = isStalled ? 0 : Math.min(world.demand * Math.min(1, (cpus ?? Infinity) / world.demandCpus), byWrites);
    total.made += rate;
    total.cpu += (rate / world.demand) * world.demandCpus;
    const isSlow = second > OUTAGE.from && second <= OUTAGE.until;
    total.archived = Math.min(whole(total.made), total.archived + (isSlow ? world.slowRate : world.storeRate));
    if (
      total.made - checkpoint.made >= world.checkpointBytes ||
      second - checkpoint.second >= world.checkpointTimeout
    ) {
      freed = Math.min(whole(total.archived), checkpoint.made);
      checkpoint = { made: total.made, second };
    }
    const roomBytes = world.diskBytes - (total.made - freed);
    if (roomBytes <= 0) return { filledAt: second, passes, controller };
    if (!world.isProtected || (second - last.second < INTERVAL && stalledSeconds < 3)) continue;

    const seconds = second - last.second;
    const backlogSegments = (whole(total.made) - whole(total.archived)) / SEGMENT;
    const seen = {
      seconds,
      segmentBytes: SEGMENT,
      madeBytes: whole(total.made) - whole(last.made),
      drainedBytes: whole(total.archived) - whole(last.archived),
      clientCpuSeconds: total.cpu - last.cpu,
      writtenBytes: 3 * (total.made - last.made),
      backlogSegments,
      roomBytes,
      reserveBytes: Math.min(world.diskBytes / 10, 4 * 2 ** 30),
      stalledSeconds,
      runningClients: world.clients,
    };
    controller = control(controller, seen, policy);
    passes.push({
      second,
      backlogSegments,
      stalledSeconds,
      rate: (total.made - last.made) / seconds,
      ...controller.decision,
    });
    last = { ...total, second };
  }
  return { filledAt: null, passes, controller };
}

/** How often a cap turned from tightening to easing or back. */
function turnsOf(caps: (number | null)[]) {
  const values = caps.map((cap) => cap ?? Number.MAX_VALUE);
  const steps = values.flatMap((value, i) =>
    i > 0 && value !== values[i - 1] ? Math.sign(value - values[i - 1]) : [],
  );
  return steps.filter((step, i) => i > 0 && step !== steps[i - 1]).length;
}

describe('45 MB/s of WAL on a 500 MB/s disk, and 20 minutes of a store at 4 MB/s', () => {
  test('fill the disk when nothing protects it', () => {
    expect(simulate({ isProtected: false }).filledAt).toBeLessThan(OUTAGE.until);
  });

  test.each(['works', 'leaks', 'stalls'] as const)(
    'do not when the write cap %s, and all ends by itself',
    (writeCap) => {
      const { filledAt, passes } = simulate({ writeCap });
      expect(filledAt).toBe(null);
      expect(passes.filter(({ second }) => second <= OUTAGE.from).every(({ rate }) => rate > 44.9 * MB)).toBe(true);
      expect(Math.max(...passes.map(({ backlogSegments }) => backlogSegments))).toBeLessThan(1100);
      expect(Math.max(...passes.map(({ stalledSeconds }) => stalledSeconds))).toBeLessThanOrEqual(3);
      expect(Math.min(...passes.filter((pass) => !pass.stalledSeconds).map(({ rate }) => rate))).toBeGreaterThan(
        3 * MB,
      );
      expect(turnsOf(passes.map(({ cpus }) => cpus))).toBeLessThanOrEqual(3);
      for (const pass of passes.filter(({ second }) => second > OUTAGE.until + 600))
        expect(pass).toMatchObject({ tier: 0, cpus: null, writeBytesPerSecond: null });
    },
  );

  test('take the tiers in turn, and the CPU cap is eased in small steps', () => {
    const { passes } = simulate({ diskBytes: 2000 * GB });
    const caps = passes
      .map(({ writeBytesPerSecond }) => writeBytesPerSecond)
      .filter((cap, i, all) => cap !== all[i - 1]);
    expect(caps).toEqual([null, 400 * MB, 250 * MB, 100 * MB, 250 * MB, 400 * MB, null]);
    const jumps = passes.slice(1).map(({ rate }, i) => rate / passes[i].rate);
    expect(Math.max(...jumps)).toBeLessThan(1.5);
  });

  test('are held back before the first tier where the disk is too small to reach it', () => {
    const { filledAt, passes } = simulate({ diskBytes: 3.2 * GB, checkpointBytes: 0.4 * GB, writeCap: 'leaks' });
    expect(filledAt).toBe(null);
    expect(passes.find(({ cpus }) => cpus !== null).tier).toBe(0);
  });

  test('do not fill it after the store has recovered either, while the next checkpoint is far off', () => {
    const rare = { checkpointBytes: 12 * GB, checkpointTimeout: 1800, diskBytes: 28 * GB, seconds: 7200 };
    const { filledAt, passes } = simulate({ ...rare, storeRate: 400 * MB });
    expect(filledAt).toBe(null);
    expect(passes.at(-1).cpus).toBe(null);
  });

  test('leave a crowd of clients enough CPU time for a new connection to get through', () => {
    const { passes } = simulate({ slowRate: 0, clients: 400, diskBytes: 60 * GB });
    const fewest = Math.min(...passes.map(({ cpus }) => cpus ?? Infinity));
    expect(fewest).toBeGreaterThanOrEqual(0.6);
    expect(fewest).toBeLessThan(0.7);
  });

  test('leave clients their floor when the store stops altogether', () => {
    const options = { baseline: 500 * MB, floor: { bytesPerSecond: 3 * MB } };
    const { filledAt, passes } = simulate({ slowRate: 0, options });
    expect(filledAt).toBe(null);
    expect(Math.min(...passes.map(({ rate }) => rate))).toBeGreaterThan(2.5 * MB);
  });

  test('give a baseline from what was written before any cap, when none is given', () => {
    const { filledAt, passes, controller } = simulate({ options: {}, seconds: OUTAGE.until });
    expect(filledAt).toBe(null);
    expect(baselineOf(controller, policyOf({})) / MB).toBeCloseTo(135, 0);
    expect(passes.find(({ tier }) => tier === 1).writeBytesPerSecond / MB).toBeCloseTo(108, 0);
  });
});

test('no disk with room for a few minutes of WAL fills, whatever the rates', () => {
  const world = fc.record({
    demand: fc.integer({ min: 5 * MB, max: 400 * MB }),
    demandCpus: fc.integer({ min: 2, max: 64 }),
    slowShare: fc.integer({ min: 5, max: 90 }),
    diskSeconds: fc.integer({ min: 200, max: 5000 }),
    checkpointSeconds: fc.integer({ min: 5, max: 40 }),
    writeCap: fc.constantFrom('works', 'leaks', 'stalls'),
  });
  fc.assert(
    fc.property(world, ({ demand, slowShare, diskSeconds, checkpointSeconds, ...rest }) => {
      const sizes = { diskBytes: demand * diskSeconds, checkpointBytes: demand * checkpointSeconds };
      const rates = { demand, slowRate: (demand * slowShare) / 100, storeRate: 2 * demand };
      const { filledAt, passes } = simulate({ ...rest, ...sizes, ...rates });
      expect(filledAt).toBe(null);
      expect(passes.at(-1)).toMatchObject({ tier: 0, cpus: null });
    }),
    { seed: 8, numRuns: 60 },
  );
});

test('a backlog that hovers at a threshold does not switch the cap on and off', () => {
  const policy = policyOf({ baseline: 500 * MB });
  const steady = { seconds: 15, segmentBytes: SEGMENT, madeBytes: GB, drainedBytes: GB, clientCpuSeconds: 9 };
  const roomy = {
    ...steady,
    writtenBytes: GB,
    roomBytes: 500 * GB,
    reserveBytes: GB,
    stalledSeconds: 0,
    runningClients: 8,
  };
  let controller = AT_REST;
  const tiers = [99, 100, 99, 101, 98, 102, 97, 100, 80, 70].map((backlogSegments) => {
    controller = control(controller, { ...roomy, backlogSegments }, policy);
    return controller.decision.tier;
  });
  expect(tiers).toEqual([0, 1, 0, 1, 1, 1, 1, 1, 1, 0]);
});

test('a store that takes two intervals for each segment does not make the CPU cap flap', () => {
  const { filledAt, passes } = simulate({
    demand: 2 * MB,
    slowRate: 0.5 * MB,
    diskBytes: 0.6 * GB,
    checkpointBytes: 0.1 * GB,
    writeCap: 'leaks',
    options: { tiers: [{ segments: 20, percent: 20 }] },
  });
  expect(filledAt).toBe(null);
  expect(turnsOf(passes.map(({ cpus }) => cpus))).toBeLessThanOrEqual(3);
  expect(passes.at(-1)).toMatchObject({ tier: 0, cpus: null });
});
