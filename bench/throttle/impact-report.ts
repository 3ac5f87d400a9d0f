import { BASELINE, OURS } from '../operations/push/contenders.js';
import { figure, paragraphs, table } from '../report/markdown.js';
import { type Point, type TimePanel, timeChart } from '../report/time-chart.js';
import { judge, type Verdict, verdictTable } from '../report/verdicts.js';
import type { Presentation, Report } from '../suite.js';
import { provenance } from '../support/machine.js';
import { medians } from '../support/median.js';
import type { WorkloadName } from '../support/pgbench.js';
import { type Observation, SLICE_MS } from './impact-trial.js';
import { percentile, type Slice } from './latency.js';

export const NO_BACKUP = { name: 'none', label: 'no backup' };

/** "Quiet" transactions were due while the hypervisor stole no time. "Slow" ones of those exceed the p99 with no backup. */
const COLUMNS = {
  seconds: 'wall s',
  p50Ms: 'quiet p50 ms',
  p99Ms: 'quiet p99 ms',
  worstMs: 'quiet worst ms',
  slow: 'slow %',
  counted: 'quiet %',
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
  const source = `${provenance(report, `impact --scale ${report.scale} --rounds ${rounds}`)}\nThe repository was ${STORE_LABELS[store]}.`;
  const charted = workloads.find(({ workload }) => workload === 'read-write');
  const image = charted ? '![Latency over time, read-write](charts/impact-read-write.svg)' : '';
  return {
    details: paragraphs(source, ...workloads.map(describeWorkload), verdictTable(verdicts)),
    regions: { impact: paragraphs(...workloads.map(summarizeWorkload), image, source) },
    headlines: { latency: headline(report.figures) },
    charts: charted && { 'impact-read-write': chartOf(charted) },
    verdicts,
  };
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

/** Of every transaction: the figures that leave out stolen time need more words than a README has. */
function headline({ rounds, workloads }: ImpactFigures): string {
  const rows = [NO_BACKUP.name, OURS, BASELINE].flatMap((name) => {
    const setups = workloads.flatMap((workload) => workload.setups.filter((setup) => setup.name === name));
    const cells = setups.flatMap(({ trials }) => {
      const { allP99Ms, seconds } = mediansOf(trials);
      return [allP99Ms, name === NO_BACKUP.name ? '' : seconds];
    });
    return setups[0] ? [[setups[0].label, ...cells]] : [];
  });
  return paragraphs(
    `The p99 latency of all pgbench transactions during a full backup, median of ${rounds} rounds:`,
    table(['', ...workloads.flatMap(({ workload }) => [`${workload} p99 ms`, 'backup s'])], rows),
  );
}

function summarizeWorkload({ workload, rate, setups }: WorkloadFigures): string {
  const rows = setups
    .filter(({ name }) => [NO_BACKUP.name, OURS, BASELINE].includes(name))
    .map(({ label, trials }) => {
      const { seconds, allP99Ms, counted, p99Ms } = mediansOf(trials);
      return [label, seconds, allP99Ms, counted, p99Ms, rangeOfP99(trials)];
    });
  return table([`${workload}, ${rate}/s`, 'wall s', 'p99 ms', 'quiet %', 'quiet p99 ms', 'by round'], rows);
}

function rangeOfP99(trials: Trial[]): string {
  const p99s = trials.map(({ metrics }) => metrics.p99Ms);
  return `${figure(Math.min(...p99s))} to ${figure(Math.max(...p99s))}`;
}

function describeWorkload(figures: WorkloadFigures): string {
  const { workload, rate, sustainedRate, setups } = figures;
  const rows = setups.map(({ name, label, trials }) => {
    return [
      label,
      ...(Object.keys(COLUMNS) as (keyof Metrics)[]).map((metric) => mediansOf(trials)[metric]),
      name === NO_BACKUP.name ? '' : (risePercent(figures, name) ?? ''),
      rangeOfP99(trials),
    ];
  });
  const rise = risePercent(figures, OURS);
  const aim = `The aim, a p99 within ${AIM_PERCENT}% of no backup, was`;
  return paragraphs(
    `### ${workload}, ${rate} transactions a second of ${figure(sustainedRate)} sustained`,
    table(['during', ...Object.values(COLUMNS), 'quiet p99 rise %', 'by round'], rows),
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
