import { expect, test } from 'vitest';
import { timeChart } from '../../../bench/report/time-chart.js';
import { withoutStolenTime } from '../../../bench/support/steal.js';
import { presentIdle } from '../../../bench/throttle/idle-report.js';
import { presentImpact, summarize } from '../../../bench/throttle/impact-report.js';

const machine = { cpu: 'cpu', cores: 2, memoryBytes: 2 ** 33, kernel: '6.1', fileSystem: 'ext4', node: 'v20' };
const run = { startedAt: '2026-01-01T00:00:00Z', scale: 40, machine };

function present(p99ByName: Record<string, number>) {
  const trial = (ms: number) =>
    summarize(
      {
        seconds: 5,
        latenciesMs: Float64Array.of(ms),
        allLatenciesMs: Float64Array.of(ms),
        timeline: [{ seconds: 1, p50Ms: 1, p99Ms: ms }],
      },
      1,
    );
  const setups = Object.entries(p99ByName).map(([name, ms]) => ({
    name,
    label: name,
    trials: [ms, 999, ms].map(trial),
  }));
  const workloads = [{ workload: 'read-only', sustainedRate: 400, rate: 100, setups }];
  return presentImpact({ ...run, figures: { rounds: 3, store: 'memory', workloads } });
}

test.each([
  [{ none: 2, 'direct-backup': 4, pgbackrest: 10 }, 'met'],
  [{ none: 2, 'direct-backup': 4.1, pgbackrest: 10 }, 'MISSED'],
  [{ none: 2, 'direct-backup': 4, pgbackrest: 1.9 }, 'not measured'],
  [{ none: 2, 'direct-backup': 4 }, 'not measured'],
])('with median p99s of %j the target is %s', (p99s, outcome) => {
  expect(present(p99s).verdicts).toMatchObject([{ outcome }]);
});

test('the aim is reported apart from the target', () => {
  expect(present({ none: 2, 'direct-backup': 2.08 }).details).toContain('no backup, was met');
  expect(present({ none: 2, 'direct-backup': 2.12 }).details).toContain('no backup, was not met');
});

test('the README gets the p99 of all transactions, and the page says what share the quiet one keeps', () => {
  const [latenciesMs, allLatenciesMs] = [Float64Array.of(2), Float64Array.of(2, 3, 4, 90)];
  const trials = [summarize({ seconds: 5, latenciesMs, allLatenciesMs, timeline: [] }, 1)];
  const setups = [{ name: 'direct-backup', label: 'ours', trials }];
  const workloads = [{ workload: 'read-write', sustainedRate: 400, rate: 100, setups }];
  const { headlines, regions, charts } = presentImpact({ ...run, figures: { rounds: 1, store: 'memory', workloads } });
  expect(headlines.latency).toMatch(/ours +\| +90 \| +5 \|/);
  expect(regions.impact).toMatch(/ours +\| +5 \| +90 \| +25 \| +2 \|/);
  expect(Object.keys(charts)).toEqual(['impact-read-write']);
});

test('slow transactions are those above the p99 with no backup', () => {
  const [latenciesMs, allLatenciesMs] = [Float64Array.of(1, 2, 3, 4), Float64Array.of(1, 2, 3, 4, 90)];
  const { metrics } = summarize({ seconds: 1, latenciesMs, allLatenciesMs, timeline: [] }, 2);
  expect(metrics).toEqual({
    seconds: 1,
    p50Ms: 2,
    p99Ms: 4,
    worstMs: 4,
    slow: 50,
    counted: 80,
    allP99Ms: 90,
    allWorstMs: 90,
  });
});

test('time that the hypervisor stole is left out with the interval after it, but never all the time', () => {
  const kept = (ticks: number[]) =>
    withoutStolenTime(
      ticks.slice(1).map((_, i) => ({ dueMs: i * 250 + 1, latencyMs: i })),
      ticks.map((count, i) => ({ atMs: i * 250, ticks: count })),
    ).map(({ latencyMs }) => latencyMs);
  expect(kept([5, 5, 5, 9, 9, 9, 9])).toEqual([0, 1, 4, 5]);
  expect(kept([0, 1, 2, 9, 20])).toEqual([0, 1]);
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
