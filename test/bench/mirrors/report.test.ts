import { expect, test } from 'vitest';
import { presentRepositories } from '../../../bench/mirrors/report.js';

const ONE = { wallSeconds: 5, cpuSeconds: 10, readMiB: 2000, storedMiB: 300, peakMemoryMiB: 200 };
const machine = { cpu: 'cpu', cores: 2, memoryBytes: 2 ** 33, kernel: '6.1', fileSystem: 'ext4', node: 'v20' };

function outcomes(two: object, encrypted: object, one = {}) {
  const rounds = (run: object) => [
    { ...ONE, ...run },
    { ...ONE, cpuSeconds: 99, ...one },
    { ...ONE, ...run },
  ];
  const figures = { one: rounds(one), two: rounds(two), encrypted: rounds(encrypted) };
  const report = { suite: 'repositories', startedAt: '2026-01-01T00:00:00Z', scale: 40, machine, figures };
  return presentRepositories(report).verdicts.map(({ outcome }) => outcome);
}

test('the medians are judged against one plain repository', () => {
  expect(outcomes({ cpuSeconds: 13.4 }, { cpuSeconds: 11.4 })).toEqual(Array(4).fill('met'));
  const missed = outcomes({ cpuSeconds: 13.5, readMiB: 2016 }, { cpuSeconds: 11.5, peakMemoryMiB: 257 });
  expect(missed).toEqual(Array(4).fill('MISSED'));
});

test('reads that the kernel did not count meet no target', () => {
  expect(outcomes({ readMiB: 0 }, {}, { readMiB: 0 })[0]).toBe('not measured');
});
