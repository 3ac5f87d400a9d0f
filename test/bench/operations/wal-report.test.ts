import { expect, test } from 'vitest';
import { presentWal } from '../../../bench/operations/wal-push/report.js';

const machine = { cpu: 'a CPU', cores: 2, memoryBytes: 2 ** 30, kernel: '6.1', fileSystem: 'ext4', node: 'v20' };
const run = (drainSeconds, steadyCpuMs, replaySeconds) => ({ drainSeconds, steadyCpuMs, replaySeconds, storedMiB: 1 });

function outcomes(ours, delta) {
  const deltas = [
    { dataMiB: 1000, changedMiB: 20, writtenMiB: 20, kernelWrittenMiB: 20, deltaSeconds: 3, fullSeconds: 5, ...delta },
  ];
  const archivers = [ours, [run(10, 100, 10)], [run(8, 50, 5)]].map((runs) => ({ label: 'a tool', runs }));
  const figures = { segments: 60, archivers, deltas };
  return presentWal({ startedAt: '2026-01-01', scale: 1, machine, figures }).verdicts.map(({ outcome }) => outcome);
}

test('the medians are judged beside the faster peer for the backlog, and beside pgBackRest for the rest', () => {
  expect(outcomes([run(1, 1, 1), run(5, 100, 10), run(9, 999, 99)], {})).toEqual(Array(5).fill('met'));
  expect(outcomes([run(5.1, 101, 10.1)], { deltaSeconds: 3.1 })).toEqual([
    'MISSED',
    'MISSED',
    'MISSED',
    'met',
    'MISSED',
  ]);
});

test('a delta restore is judged by the larger of its own count and the kernel’s', () => {
  expect(outcomes([run(1, 1, 1)], { writtenMiB: 20, kernelWrittenMiB: 100 })[3]).toBe('MISSED');
  expect(outcomes([run(1, 1, 1)], { writtenMiB: 100, kernelWrittenMiB: 0 })[3]).toBe('MISSED');
});
