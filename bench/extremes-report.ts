import { provenance } from './machine.js';
import { paragraphs, table } from './markdown.js';
import type { Presentation, Report, SuiteOptions } from './suite.js';
import { judge, verdictTable } from './targets.js';

export const READERS = 2;
const MEMORY_MAX_MIB = 400;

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
    judge(`${label}: memory MiB, highest step`, Math.max(...runs.map((run) => run.peakMemoryMiB)), {
      atMost: MEMORY_MAX_MIB,
    }),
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
  const region = paragraphs(
    `${source}\nThe load average was ${report.machine.loadAverage.toFixed(1)} at the start.`,
    table(['source', 'step', 'wall s', 'CPU s', 'memory MiB'], rows),
    verdictTable(verdicts),
  );
  return { regions: { extremes: region }, charts: {}, verdicts };
}
