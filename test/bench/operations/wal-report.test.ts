import { expect, test } from 'vitest';
import { presentWal } from '../../../bench/operations/wal-push/report.js';

const machine = { cpu: 'a CPU', cores: 2, memoryBytes: 2 ** 30, kernel: '6.1', fileSystem: 'ext4', node: 'v20' };
const run = (drainSeconds, replaySeconds) => ({ drainSeconds, replaySeconds, storedMiB: 1 });

function outcomes(ours, written) {
  const delta = { dataMiB: 1000, changedMiB: 20, deltaSeconds: 1, fullSeconds: 2, ...written };
  const figures = { segments: 60, baselineVersion: 'pgBackRest', runs: { ours, baseline: [run(5, 10)] }, delta };
  return presentWal({ startedAt: '2026-01-01', scale: 1, machine, figures }).verdicts.map(({ outcome }) => outcome);
}

test('the median must archive 1.25 times as fast and replay no slower', () => {
  const written = { writtenMiB: 20, kernelWrittenMiB: 20 };
  expect(outcomes([run(1, 1), run(4, 10), run(9, 99)], written)).toEqual(['met', 'met', 'met']);
  expect(outcomes([run(4.1, 10.1)], written)).toEqual(['MISSED', 'MISSED', 'met']);
});

test('a delta restore is judged by the larger of its own count and the kernel’s', () => {
  expect(outcomes([run(1, 1)], { writtenMiB: 20, kernelWrittenMiB: 100 })[2]).toBe('MISSED');
  expect(outcomes([run(1, 1)], { writtenMiB: 100, kernelWrittenMiB: 0 })[2]).toBe('MISSED');
});
