import { BASELINE, OURS } from './contenders.js';
import { type Observation, SLICE_MS } from './impact-trial.js';
import { percentile, type Slice } from './latency.js';
import { provenance } from './machine.js';
import { figure, paragraphs, table } from './markdown.js';
import { medians } from './median.js';
import type { WorkloadName } from './pgbench.js';
import type { Presentation, Report } from './suite.js';
import { judge, type Verdict, verdictTable } from './targets.js';
import { type Point, type TimePanel, timeChart } from './time-chart.js';

export const NO_BACKUP = { name: 'none', label: 'no backup' };

const COLUMNS = {
  seconds: 'wall s',
  p50Ms: 'p50 ms',
  p99Ms: 'p99 ms',
  worstMs: 'worst ms',
  slow: 'slow %',
  counted: 'counted %',
  allP99Ms: 'p99 of all',
  allWorstMs: 'worst of all',
};

const STORE_LABELS = {
  memory: 'a directory in memory (tmpfs)',
  directory: "a directory on the database's disk",
  s3: 'MinIO on the same host',
};

const SHARE_OF_BASELINE_RISE = 0.25;
const AIM_PERCENT = 5;

type Metrics = Record<keyof typeof COLUMNS, number>;

interface Trial {
  metrics: Metrics;
  timeline: Slice[];
}

export interface WorkloadFigures {
  workload: WorkloadName;
  sustainedRate: number;
  rate: number;
  setups: { name: string; label: string; trials: Trial[] }[];
}

export interface ImpactFigures {
  rounds: number;
  store: keyof typeof STORE_LABELS;
  workloads: WorkloadFigures[];
}

export function presentImpact(report: Report<ImpactFigures>): Presentation {
  const { rounds, store, workloads } = report.figures;
  const verdicts = workloads.map(judgeRise);
  const region = paragraphs(
    provenance(report, `impact --scale ${report.scale} --rounds ${rounds}`),
    `The repository was ${STORE_LABELS[store]}.`,
    ...workloads.map(describeWorkload),
    verdictTable(verdicts),
  );
  const charts = Object.fromEntries(workloads.map((figures) => [`impact-${figures.workload}`, chartOf(figures)]));
  return { regions: { impact: region }, charts, verdicts };
}

export function summarize({ seconds, latenciesMs, allLatenciesMs, timeline }: Observation, slowMs: number): Trial {
  const metrics = {
    seconds,
    p50Ms: percentile(latenciesMs, 50),
    p99Ms: percentile(latenciesMs, 99),
    worstMs: percentile(latenciesMs, 100),
    slow: (100 * latenciesMs.filter((latencyMs) => latencyMs > slowMs).length) / latenciesMs.length,
    counted: (100 * latenciesMs.length) / allLatenciesMs.length,
    allP99Ms: percentile(allLatenciesMs, 99),
    allWorstMs: percentile(allLatenciesMs, 100),
  };
  return { metrics, timeline };
}

function judgeRise(figures: WorkloadFigures): Verdict {
  const ours = risePercent(figures, OURS);
  const theirs = risePercent(figures, BASELINE);
  // Where pgBackRest did no harm, there is nothing to take a share of.
  const share = ours !== null && theirs !== null && theirs > 0 ? ours / theirs : null;
  return judge(`${figures.workload}: rise in p99, ratio to pgBackRest's`, share, { atMost: SHARE_OF_BASELINE_RISE });
}

/** Of the median p99, over that with no backup. */
function risePercent({ setups }: WorkloadFigures, name: string): number | null {
  const [during, without] = [name, NO_BACKUP.name].map((wanted) => setups.find((setup) => setup.name === wanted));
  return during && without ? 100 * (mediansOf(during.trials).p99Ms / mediansOf(without.trials).p99Ms - 1) : null;
}

function mediansOf(trials: Trial[]): Metrics {
  return medians(trials.map(({ metrics }) => metrics));
}

function describeWorkload(figures: WorkloadFigures): string {
  const { workload, rate, sustainedRate, setups } = figures;
  const rows = setups.map(({ name, label, trials }) => {
    const p99s = trials.map(({ metrics }) => metrics.p99Ms);
    return [
      label,
      ...(Object.keys(COLUMNS) as (keyof Metrics)[]).map((metric) => mediansOf(trials)[metric]),
      name === NO_BACKUP.name ? '' : (risePercent(figures, name) ?? ''),
      `${figure(Math.min(...p99s))} to ${figure(Math.max(...p99s))}`,
    ];
  });
  const rise = risePercent(figures, OURS);
  const aim = `The aim, a p99 within ${AIM_PERCENT}% of no backup, was`;
  return paragraphs(
    `### ${workload}, ${rate} transactions a second of ${figure(sustainedRate)} sustained`,
    `![Latency over time, ${workload}](charts/impact-${workload}.svg)`,
    table(['during', ...Object.values(COLUMNS), 'p99 rise %', 'p99 by round'], rows),
    rise === null ? '' : `${aim} ${rise <= AIM_PERCENT ? 'met' : 'not met'}.`,
  );
}

function chartOf({ workload, rate, setups }: WorkloadFigures): string {
  const shown = setups.flatMap(({ name, label, trials }) => {
    const typical = trials.toSorted((a, b) => a.metrics.p99Ms - b.metrics.p99Ms)[Math.floor(trials.length / 2)];
    return typical ? [{ name, label, ...typical }] : [];
  });
  const including = shown.flatMap(({ timeline }) => timeline.flatMap(({ p50Ms, p99Ms }) => [p50Ms, p99Ms]));
  const panels = shown.map(
    ({ name, label, metrics, timeline }): TimePanel => ({
      heading: label,
      scale: 'log',
      including,
      series: [
        { label: 'p99', points: timeline.map(({ seconds, p99Ms }): Point => [seconds, p99Ms]) },
        { label: 'p50', points: timeline.map(({ seconds, p50Ms }): Point => [seconds, p50Ms]) },
      ],
      ...(name !== NO_BACKUP.name && { shaded: { fromSeconds: 0, toSeconds: metrics.seconds } }),
    }),
  );
  return timeChart({
    title: `Query latency during a full backup: ${workload}, ${rate} transactions a second`,
    subtitle: `Milliseconds on a log scale, for each ${SLICE_MS} ms; lower is better. The backup runs in the shaded time.`,
    panels,
  });
}
