import { expect, test } from 'vitest';
import { presentIncremental } from '../../../bench/operations/push/incremental/report.js';

const machine = { cpu: 'a CPU', cores: 2, memoryBytes: 2 ** 30, kernel: '6.1', fileSystem: 'ext4', node: 'v20' };
const pushOf = (readMiB, storedMiB) => ({ method: 'wal', dataMiB: 1000, readMiB, storedMiB });
const runs = (...seconds) => seconds.map((wallSeconds) => ({ wallSeconds, cpuSeconds: 1, peakMemoryMiB: 1 }));

function present({ peer = { version: 'pgBackRest 2.60', storedMiB: 46 }, excess = 1 }) {
  const figures = {
    sizes: { full: pushOf(1000, 200), unchanged: pushOf(0, 0.99 * excess), scattered: pushOf(9, 23 * excess), peer },
    smaller: { version: 18, scale: 10 },
    smallChange: pushOf(99 * excess, 1),
    history: {
      keepLast: 7,
      pushes: [270, 200 * excess].map((packsMiB) => ({ changeMiB: 1, compactionMiB: 1, packsMiB })),
      firstFullMiB: 90,
      lastFullMiB: 100,
      repositoryMiB: 300,
      restores: { incremental: runs(1, 3 * excess, 9), full: runs(2, 2, 2) },
    },
  };
  const { verdicts, details, regions } = presentIncremental({ startedAt: '2026-01-01', scale: 40, machine, figures });
  return { outcomes: verdicts.map(({ outcome }) => outcome), text: details, published: regions.incremental };
}

test('each target is met at its limit and missed just beyond, and the worst round is reported', () => {
  expect(present({}).outcomes).toEqual(Array(5).fill('met'));
  expect(present({ excess: 1.02 }).outcomes).toEqual(Array(5).fill('MISSED'));
  expect(present({}).text).toContain("packs were 3 times a full's");
});

test('without a pgBackRest that has block incrementals, nothing is said of it', () => {
  expect(present({}).published).toContain('pgBackRest 2.60 stored 46');
  expect(present({ peer: null }).outcomes[0]).toBe('not measured');
  expect(present({ peer: null }).published).not.toContain('pgBackRest');
});
