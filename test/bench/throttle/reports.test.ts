import { expect, test } from 'vitest';
import { timeChart } from '../../../bench/report/time-chart.js';
import { presentIdle } from '../../../bench/throttle/idle-report.js';
import { casesOf } from '../../../bench/throttle/impact-cases.js';
import { presentImpact } from '../../../bench/throttle/impact-report.js';

const machine = { cpu: 'cpu', cores: 2, memoryBytes: 2 ** 33, kernel: '6.1', fileSystem: 'ext4', node: 'v20' };
const run = { startedAt: '2026-01-01T00:00:00Z', scale: 40, machine };

/** Each setup's p99 and time, in two rounds of three. */
function present(byName: Record<string, number[]>, { load = 'quarter', oddMs = 999 } = {}) {
  const setups = Object.entries(byName).map(([name, [ms, seconds = 5]]) => ({
    name,
    label: name,
    trials: [ms, oddMs, ms].map((p99Ms) => ({ seconds, p50Ms: 1, p99Ms, worstMs: p99Ms, timeline: [] })),
  }));
  const one = { workload: 'read-only', load, tables: 'cold', place: 'memory', rate: 100, idleSeconds: [3], setups };
  return presentImpact({ ...run, figures: { rounds: 3, caseWords: [], cases: [one] } });
}

test.each([
  [{ none: [2], 'direct-backup': [3] }, 'met'],
  [{ none: [2], 'direct-backup': [3.1] }, 'MISSED'],
  [{ none: [8], 'direct-backup': [10] }, 'met'],
  [{ none: [8], 'direct-backup': [10.1] }, 'MISSED'],
  [{ none: [2], pgbackrest: [4] }, 'not measured'],
])('with median p99s of %j the target is %s', (p99s, outcome) => {
  expect(present(p99s).verdicts).toMatchObject([{ outcome }]);
});

test("under the light load, the time is judged against an idle host's and pgBackRest's", () => {
  const outcomes = (ours: number, theirs: number) =>
    present({ none: [1], 'direct-backup': [1, ours], pgbackrest: [9, theirs] }, { load: 'light' }).verdicts.map(
      ({ outcome }) => outcome,
    );
  expect(outcomes(6, 5)).toEqual(['met', 'met', 'MISSED']);
  expect(outcomes(7, 8)).toEqual(['met', 'MISSED', 'met']);
});

test('a case that is noisy with no backup is named as such', () => {
  expect(present({ none: [2] }).regions.impact).toContain('from round to round in: 100 read-only/s, cold, memory');
  expect(present({ none: [2] }, { oddMs: 2.5 }).regions.impact).not.toContain('from round to round');
});

test('each word narrows the cases of its own kind', () => {
  expect(casesOf(['read-only', 'read-write'], [])).toHaveLength(16);
  expect(casesOf(['read-only', 'read-write'], ['light', 'cold', 's3'])).toEqual([
    { workload: 'read-only', load: 'light', tables: 'cold', place: 's3' },
  ]);
});

test('pacing on an idle host is judged by the median ratio within pairs', () => {
  const pairs = (ratio: number) => [
    { auto: 4 * ratio, off: 4 },
    { auto: 8 * ratio, off: 8 },
    { auto: 20, off: 5 },
  ];
  const stores = [
    { store: 'directory', pairs: pairs(1.04) },
    { store: 's3', pairs: pairs(1.06) },
  ];
  const { verdicts } = presentIdle({ ...run, figures: { rounds: 1, stores } });
  expect(verdicts.map(({ outcome }) => outcome)).toEqual(['met', 'MISSED']);
});

test.each(['linear', 'log'])('a %s time chart draws zeros and empty series', (scale) => {
  const panels = [
    [],
    [[0, 0]],
    [
      [0, 0],
      [9, 250],
    ],
  ].map((points) => ({ heading: 'a < b', scale, series: [{ label: 'x', points }] }));
  const svg = timeChart({ title: 'title', subtitle: '', panels });
  expect(svg).toContain('a &lt; b');
  expect(svg).not.toMatch(/NaN|Infinity/);
});
