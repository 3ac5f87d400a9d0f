import { type Cell, figure, paragraphs, table } from '../../report/markdown.js';
import { type Point, timeChart } from '../../report/time-chart.js';
import { MIB } from '../../report/units.js';
import { judge, type Verdict } from '../../report/verdicts.js';
import type { Presentation, Report } from '../../suite.js';
import { provenance } from '../../support/machine.js';
import {
  CHECKPOINT_SECONDS,
  FIRST_TIER_SEGMENTS,
  HEALTHY_SECONDS,
  LOADS,
  type Pair,
  type Run,
  type Sample,
  SLOW_SECONDS_PER_SEGMENT,
  WAL_DISK_MIB,
} from './scenario.js';

export interface BackpressureFigures {
  pairs: Pair[];
}

type Cap = 'writeBytesPerSecond' | 'cpus';

const RATE_SLICE_SECONDS = 3;
/** For a time that never came, which misses its target. */
const NEVER = 'never';

const TARGETS: { target: string; atMost: number; of: (pair: Pair) => number | typeof NEVER }[] = [
  { target: 'unprotected: s until the disk is full and PostgreSQL panics', atMost: 120, of: secondsToFill },
  { target: 'protected: crashes or failed clients', atMost: 0, of: (pair) => (pair.protected.stayedUp ? 0 : 1) },
  {
    target: 'longest s without a transaction',
    atMost: 10,
    of: ({ protected: run }) => longestGap(run.transactions, run),
  },
  { target: 'archiver, % slower than unprotected', atMost: 10, of: archiverLossPercent },
  {
    target: 'longest s without a finished checkpoint',
    atMost: 2 * CHECKPOINT_SECONDS,
    of: ({ protected: run }) => longestGap(run.checkpoints, run),
  },
  {
    target: 's from recovery until the backlog has drained',
    atMost: 60,
    of: (pair) => secondsToClear(pair.protected, ({ backlog }) => backlog >= FIRST_TIER_SEGMENTS),
  },
  {
    target: 's from recovery until no cap or subgroup is left',
    atMost: 60,
    of: (pair) => secondsToClear(pair.protected, ({ subgroups }) => subgroups > 0),
  },
  { target: 'changes of direction, write cap', atMost: 6, of: (pair) => turns(pair.protected, 'writeBytesPerSecond') },
  { target: 'changes of direction, CPU cap', atMost: 6, of: (pair) => turns(pair.protected, 'cpus') },
];

const FIGURES: Record<string, (pair: Pair) => Cell> = {
  'recycled segments when the store slows': (pair) => pair.protected.recycledSegments,
  's survived with the slow store': ({ protected: run }) => run.recoveredSeconds ?? endOf(run),
  'largest backlog, unprotected': (pair) => Math.max(...pair.unprotected.samples.map(({ backlog }) => backlog)),
  'largest backlog, protected': (pair) => Math.max(...pair.protected.samples.map(({ backlog }) => backlog)),
  'least free MiB, protected': (pair) => Math.min(...pair.protected.samples.map(({ freeBytes }) => freeBytes)) / MIB,
  'transactions/s, unprotected': ({ unprotected: run }) => rate(run.transactions, 0, endOf(run)),
  'transactions/s, second half of the slowdown': ({ protected: run }) => {
    const end = run.recoveredSeconds ?? endOf(run);
    return rate(run.transactions, end / 2, end);
  },
};

export function presentBackpressure(report: Report<BackpressureFigures>): Presentation {
  const { pairs } = report.figures;
  const labels = pairs.map(({ load }) => LOADS[load].label);
  const rows = TARGETS.map(({ target, atMost, of }) => {
    const verdicts = pairs.map((pair): Verdict => {
      const value = of(pair);
      const verdict = judge(`${target} (${LOADS[pair.load].label})`, value === NEVER ? null : value, { atMost });
      return value === NEVER ? { ...verdict, outcome: 'MISSED' } : verdict;
    });
    const outcome = verdicts.every((verdict) => verdict.outcome === 'met') ? 'met' : 'MISSED';
    return { verdicts, cells: [target, `at most ${atMost}`, ...verdicts.map(({ value }) => value ?? NEVER), outcome] };
  });
  const source = `${provenance(report, 'backpressure')}\nThe guest has one emulated CPU and Linux ${pairs[0]?.kernel}.`;
  const details = paragraphs(
    source,
    table(
      ['target', 'limit', ...labels, 'outcome'],
      rows.map(({ cells }) => cells),
    ),
    table(
      ['', ...labels],
      Object.entries(FIGURES).map(([name, of]) => [name, ...pairs.map(of)]),
    ),
  );
  const summary = table(
    ['load', 'unprotected: panic after s', 'protected: stayed up', 'longest stall s'],
    pairs.map((pair) => [
      LOADS[pair.load].label,
      secondsToFill(pair),
      pair.protected.stayedUp ? 'yes' : 'no',
      longestGap(pair.protected.transactions, pair.protected),
    ]),
  );
  const charted = pairs.find(({ load }) => load === 'sync');
  const image = charted ? '![Backlog, caps and transactions over time](charts/backpressure-sync.svg)' : '';
  return {
    details,
    regions: { backpressure: paragraphs(summary, image, source) },
    charts: charted && { 'backpressure-sync': chart(charted) },
    verdicts: rows.flatMap(({ verdicts }) => verdicts),
  };
}

function secondsToFill({ unprotected }: Pair): number | typeof NEVER {
  return unprotected.filledSeconds ?? NEVER;
}

function archiverLossPercent(pair: Pair): number | typeof NEVER {
  const segmentsPerSecond = (run: Run): number => {
    const end = run.recoveredSeconds ?? run.filledSeconds ?? endOf(run);
    const times = run.archived.filter((seconds) => seconds > SLOW_SECONDS_PER_SEGMENT && seconds <= end);
    // A stall that lasts to the end must count, and the segment that was under way must not.
    const last = Math.max(Number(times.at(-1)), end - 2 * SLOW_SECONDS_PER_SEGMENT);
    return (times.length - 1) / (last - Number(times[0]));
  };
  const loss = 100 * (1 - segmentsPerSecond(pair.protected) / segmentsPerSecond(pair.unprotected));
  return Number.isFinite(loss) ? loss : NEVER;
}

/** From the slowdown to the end of the run. */
function longestGap(times: number[], run: Run): number {
  const edges = [0, ...times.filter((seconds) => seconds > 0 && seconds < endOf(run)), endOf(run)];
  return edges.reduce((longest, seconds, i) => Math.max(longest, seconds - (edges[i - 1] ?? 0)), 0);
}

/** Until the trouble is gone for good. */
function secondsToClear(run: Run, isTroubled: (sample: Sample) => boolean): number | typeof NEVER {
  const clear = run.samples[run.samples.findLastIndex(isTroubled) + 1];
  if (!clear || !run.stayedUp || run.recoveredSeconds === null) return NEVER;
  return Math.max(0, clear.seconds - run.recoveredSeconds);
}

/** Between tightening and easing, however slightly. Down once and up once is 1. */
function turns({ samples }: Run, cap: Cap): number {
  const values = samples.map((sample) => sample[cap] ?? Number.MAX_VALUE);
  const moves = values.map((value, i) => Math.sign(value - (values[i - 1] ?? value))).filter((move) => move !== 0);
  return moves.filter((move, i) => i > 0 && move !== moves[i - 1]).length;
}

function rate(times: number[], fromSeconds: number, toSeconds: number): number {
  return times.filter((seconds) => seconds >= fromSeconds && seconds < toSeconds).length / (toSeconds - fromSeconds);
}

function endOf({ samples }: Run): number {
  return samples.at(-1)?.seconds ?? 0;
}

function chart(pair: Pair): string {
  const run = pair.protected;
  const shaded = { fromSeconds: 0, toSeconds: run.recoveredSeconds ?? endOf(run) };
  const both = (pointsOf: (run: Run) => Point[]): { label: string; points: Point[] }[] =>
    (['protected', 'unprotected'] as const).map((label) => ({ label, points: pointsOf(pair[label]) }));
  const cap = (name: Cap, factor: number): { label: string; points: Point[] }[] => [
    { label: 'protected', points: run.samples.map((sample) => [sample.seconds, (sample[name] ?? 0) * factor]) },
  ];
  const { filledSeconds } = pair.unprotected;
  const fate = filledSeconds === null ? '' : ` Unprotected, PostgreSQL panics after ${figure(filledSeconds)} s.`;
  const panels = [
    {
      heading: 'Backlog, segments of 1 MiB',
      series: both(({ samples }) => samples.map((s) => [s.seconds, s.backlog])),
    },
    { heading: 'Write cap, MiB/s (0 is no cap)', series: cap('writeBytesPerSecond', 1 / MIB) },
    { heading: 'CPU cap, % of one CPU (0 is no cap)', series: cap('cpus', 100) },
    { heading: 'Transactions per second', series: both(transactionRates) },
  ];
  return timeChart({
    title: `Backpressure with ${LOADS[pair.load].label}`,
    subtitle: `pg_wal is on a ${WAL_DISK_MIB} MiB disk. In the shaded time the store is slow.${fate}`,
    panels: panels.map((panel) => ({ ...panel, scale: 'linear', shaded })),
  });
}

function transactionRates(run: Run): Point[] {
  const slices = Math.floor((endOf(run) + HEALTHY_SECONDS) / RATE_SLICE_SECONDS);
  const points = Array.from({ length: slices }, (_, i): Point => {
    const from = i * RATE_SLICE_SECONDS - HEALTHY_SECONDS;
    return [from + RATE_SLICE_SECONDS / 2, rate(run.transactions, from, from + RATE_SLICE_SECONDS)];
  });
  return run.filledSeconds === null ? points : [...points, [endOf(run), 0]];
}
