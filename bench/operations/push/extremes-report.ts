import { paragraphs, table } from '../../report/markdown.js';
import { judge, verdictTable } from '../../report/verdicts.js';
import type { Presentation, Report, SuiteOptions } from '../../suite.js';
import { provenance } from '../../support/machine.js';

export const READERS = 2;
const MEMORY_MAX_MIB = 400;
const INCREMENTAL_RATIO_MAX = 0.5;
const PUBLISHED_STEPS = ['push', 'incremental push', 'restore'];

export interface StepRun {
  step: string;
  wallSeconds: number;
  cpuSeconds: number;
  peakMemoryMiB: number;
}

export interface Extremes extends Pick<SuiteOptions, 'files' | 'sparseGiB' | 'unpaced' | 'allSteps'> {
  crowded: StepRun[];
  sparse: StepRun[];
}

export function presentExtremes(report: Report<Extremes>): Presentation {
  const { files, sparseGiB, unpaced, allSteps, crowded, sparse } = report.figures;
  const sources = Object.entries({
    [`${files.toLocaleString('en-US')} files`]: crowded,
    [`a sparse ${sparseGiB} GiB file`]: sparse,
  });
  const verdicts = sources.map(([label, runs]) =>
    judge(`${label}: memory MiB, highest step`, mostMemoryMiB(runs), { atMost: MEMORY_MAX_MIB }),
  );
  const secondsOf = (step: string): number => Number(crowded.find((run) => run.step === step)?.wallSeconds);
  const incrementalRatio = secondsOf('incremental push') / secondsOf('push');
  verdicts.push(
    judge('many unchanged files: incremental s, ratio to full', incrementalRatio, { atMost: INCREMENTAL_RATIO_MAX }),
  );
  const rows = sources.flatMap(([label, runs]) =>
    runs.map(({ step, wallSeconds, cpuSeconds, peakMemoryMiB }) => [
      label,
      step,
      wallSeconds,
      cpuSeconds,
      peakMemoryMiB,
    ]),
  );
  const source = provenance(
    report,
    `extremes --files ${files} --sparse-gib ${sparseGiB}${unpaced ? ' --unpaced' : ''}${allSteps ? ' --all-steps' : ''}`,
  );
  const load = `The load average was ${report.machine.loadAverage.toFixed(1)} at the start.`;
  const details = paragraphs(
    `${source}\n${load}`,
    table(['source', 'step', 'wall s', 'CPU s', 'memory MiB'], rows),
    verdictTable(verdicts),
  );
  const summary = table(
    ['source', ...PUBLISHED_STEPS.map((step) => `${step} s`), 'most memory MiB'],
    sources.map(([label, runs]) => [
      label,
      ...PUBLISHED_STEPS.map((step) => runs.find((run) => run.step === step)?.wallSeconds ?? ''),
      mostMemoryMiB(runs),
    ]),
  );
  return { details, regions: { extremes: paragraphs(summary, `${source}\n${load}`) }, verdicts };
}

function mostMemoryMiB(runs: StepRun[]): number {
  return Math.max(...runs.map((run) => run.peakMemoryMiB));
}
