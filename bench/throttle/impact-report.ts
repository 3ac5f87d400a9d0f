import { BASELINE, OURS } from '../operations/push/contenders.js';
import { figure, paragraphs, table } from '../report/markdown.js';
import { type Point, type TimePanel, timeChart } from '../report/time-chart.js';
import { judge, type Verdict, verdictTable } from '../report/verdicts.js';
import type { Presentation, Report } from '../suite.js';
import { provenance } from '../support/machine.js';
import { median } from '../support/median.js';
import type { ImpactCase } from './impact-cases.js';
import { SLICE_MS, type Trial } from './impact-trial.js';

export const NO_BACKUP = { name: 'none', label: 'no backup' };

const ALLOWED_RISE = { ms: 1, share: 0.25 };
const TIMES_IDLE_MAX = 2;
const PLACE_LABELS = { memory: 'memory', directory: 'same disk', s3: 'MinIO' };

export interface Setup {
  name: string;
  label: string;
  trials: Trial[];
}

export interface CaseFigures extends ImpactCase {
  rate: number;
  /** Our backup's times with no load. Empty unless the load is light. */
  idleSeconds: number[];
  setups: Setup[];
}

export interface ImpactFigures {
  rounds: number;
  /** What narrowed the run. */
  caseWords: string[];
  cases: CaseFigures[];
}

export function presentImpact(report: Report<ImpactFigures>): Presentation {
  const { rounds, caseWords, cases } = report.figures;
  const narrowed = caseWords.length > 0 ? ` --case ${caseWords}` : '';
  const verdicts = cases.flatMap(judgeCase);
  const source = provenance(report, `impact --scale ${report.scale} --rounds ${rounds}${narrowed}`);
  const [charted] = cases;
  const image = charted ? '![Latency over time, in the first case](charts/impact.svg)' : '';
  const all = table(
    ['load, tables, repository', 'during', 'p50 ms', 'p99 ms', 'p99 by round', 'worst ms', 'backup s'],
    cases.flatMap(rowsOf),
  );
  const noisy = cases.filter(isNoisy).map(nameOf);
  const caution =
    noisy.length > 0
      ? `With no backup, the p99 varied by over 1 ms and 25% from round to round in: ${noisy.join('; ')}.`
      : '';
  return {
    details: paragraphs(source, all, caution, verdictTable(verdicts)),
    regions: { impact: paragraphs(all, caution, image, source) },
    headlines: { latency: headline(report.figures) },
    charts: charted && { impact: chartOf(charted) },
    verdicts,
  };
}

function nameOf({ workload, rate, tables, place }: CaseFigures): string {
  return `${rate} ${workload}/s, ${tables}, ${PLACE_LABELS[place]}`;
}

function medianOf({ setups }: CaseFigures, name: string, metric: Exclude<keyof Trial, 'timeline'>): number | null {
  const trials = setups.find((setup) => setup.name === name)?.trials;
  return trials ? median(trials.map((trial) => trial[metric])) : null;
}

/** Over the p99 of a server that is left alone. */
export function allowedRiseMs(p99Ms: number): number {
  return Math.max(ALLOWED_RISE.ms, p99Ms * ALLOWED_RISE.share);
}

function allowedRiseIn(figures: CaseFigures): number {
  return allowedRiseMs(medianOf(figures, NO_BACKUP.name, 'p99Ms') ?? 0);
}

/** Such a case is judged like any other, but cannot show a difference as small as the target's. */
function isNoisy(figures: CaseFigures): boolean {
  const p99s = figures.setups.find(({ name }) => name === NO_BACKUP.name)?.trials.map(({ p99Ms }) => p99Ms) ?? [];
  return Math.max(...p99s) - Math.min(...p99s) > allowedRiseIn(figures);
}

function judgeCase(figures: CaseFigures): Verdict[] {
  const name = nameOf(figures);
  const [during, without] = [OURS, NO_BACKUP.name].map((setup) => medianOf(figures, setup, 'p99Ms'));
  const rise = during && without ? during - without : null;
  const verdicts = [judge(`${name}: rise in p99, ms`, rise, { atMost: Number(allowedRiseIn(figures).toFixed(2)) })];
  if (figures.load !== 'light') return verdicts;
  const seconds = medianOf(figures, OURS, 'seconds');
  const ratioTo = (other: number | null): number | null => (seconds && other ? seconds / other : null);
  const idle = figures.idleSeconds.length > 0 ? median(figures.idleSeconds) : null;
  return [
    ...verdicts,
    judge(`${name}: time, ratio to an idle host's`, ratioTo(idle), { atMost: TIMES_IDLE_MAX }),
    judge(`${name}: time, ratio to pgBackRest's`, ratioTo(medianOf(figures, BASELINE, 'seconds')), { atMost: 1 }),
  ];
}

function rowsOf(figures: CaseFigures): (string | number)[][] {
  return figures.setups.map(({ name, label, trials }, number) => {
    const cell = (metric: Exclude<keyof Trial, 'timeline'>): number | string => medianOf(figures, name, metric) ?? '';
    const p99s = trials.map(({ p99Ms }) => p99Ms);
    const range = `${figure(Math.min(...p99s))} to ${figure(Math.max(...p99s))}`;
    const seconds = name === NO_BACKUP.name ? '' : cell('seconds');
    return [number === 0 ? nameOf(figures) : '', label, cell('p50Ms'), cell('p99Ms'), range, cell('worstMs'), seconds];
  });
}

function headline({ rounds, cases }: ImpactFigures): string {
  const setups = cases[0]?.setups ?? [];
  const shown = cases.filter(({ tables, place }) => tables === 'cached' && place === 'memory');
  const rows = shown.map((figures) => [
    nameOf(figures),
    ...setups.map(({ name }) => medianOf(figures, name, 'p99Ms') ?? ''),
  ]);
  return paragraphs(
    `The p99 latency of all pgbench transactions during a full backup, in ms, median of ${rounds} rounds:`,
    table(['load, tables, repository', ...setups.map(({ label }) => label)], rows),
  );
}

function chartOf(figures: CaseFigures): string {
  const shown = figures.setups.flatMap(({ name, label, trials }) => {
    const typical = trials.toSorted((a, b) => a.p99Ms - b.p99Ms)[Math.floor(trials.length / 2)];
    return typical ? [{ name, label, ...typical }] : [];
  });
  const including = shown.flatMap(({ timeline }) => timeline.flatMap(({ p50Ms, p99Ms }) => [p50Ms, p99Ms]));
  const panels = shown.map(
    ({ name, label, seconds, timeline }): TimePanel => ({
      heading: label,
      scale: 'log',
      including,
      series: [
        { label: 'p99', points: timeline.map(({ seconds, p99Ms }): Point => [seconds, p99Ms]) },
        { label: 'p50', points: timeline.map(({ seconds, p50Ms }): Point => [seconds, p50Ms]) },
      ],
      ...(name !== NO_BACKUP.name && { shaded: { fromSeconds: 0, toSeconds: seconds } }),
    }),
  );
  return timeChart({
    title: `Query latency during a full backup: ${nameOf(figures)}`,
    subtitle: `Milliseconds on a log scale, for each ${SLICE_MS} ms; lower is better. The backup runs in the shaded time.`,
    panels,
  });
}
