import { paragraphs, table } from '../report/markdown.js';
import { judge, verdictTable } from '../report/verdicts.js';
import type { Presentation, Report } from '../suite.js';
import { provenance } from '../support/machine.js';
import { medians } from '../support/median.js';

export const SETUPS = {
  one: { label: 'one repository', repositories: 1, encrypted: false },
  two: { label: 'two repositories', repositories: 2, encrypted: false },
  encrypted: { label: 'one, encrypted', repositories: 1, encrypted: true },
};

const COLUMNS = {
  wallSeconds: 'wall s',
  cpuSeconds: 'CPU s',
  readMiB: 'kernel read_bytes MiB',
  storedMiB: 'stored MiB in each',
  peakMemoryMiB: 'memory MiB',
};

/** The kernel's count includes the file system's own blocks, which vary a little from run to run. */
const READS_PERCENT = 0.5;
const SECOND_CPU_PERCENT = 35;
const ENCRYPTION_CPU_PERCENT = 15;
const MEMORY_ON_TWO_CORES_MIB = 256;

export type SetupName = keyof typeof SETUPS;
export type PushRun = Record<keyof typeof COLUMNS, number>;
export type RepositoriesFigures = Record<SetupName, PushRun[]>;

export function presentRepositories(report: Report<RepositoriesFigures>): Presentation {
  const { figures, machine } = report;
  const of = (name: SetupName): PushRun => medians(figures[name]);
  const one = of('one');
  // A file system that does not count reads gives 0, which proves nothing.
  const added = (name: SetupName, metric: keyof PushRun): number | null =>
    one[metric] > 0 ? (100 * (of(name)[metric] - one[metric])) / one[metric] : null;
  const memory = machine.cores === 2 ? of('encrypted').peakMemoryMiB : null;
  const verdicts = [
    judge('a second repository, % more read', added('two', 'readMiB'), { below: READS_PERCENT }),
    judge('a second repository, % more CPU', added('two', 'cpuSeconds'), { below: SECOND_CPU_PERCENT }),
    judge('encryption, % more CPU', added('encrypted', 'cpuSeconds'), { below: ENCRYPTION_CPU_PERCENT }),
    judge('encryption, memory MiB (2 vCPUs)', memory, { atMost: MEMORY_ON_TWO_CORES_MIB }),
  ];
  const rows = (Object.keys(SETUPS) as SetupName[]).map((name) => [
    SETUPS[name].label,
    ...(Object.keys(COLUMNS) as (keyof PushRun)[]).map((metric) => of(name)[metric]),
  ]);
  const details = paragraphs(
    provenance(report, `repositories --scale ${report.scale} --rounds ${figures.one.length}`),
    table(['full backup to', ...Object.values(COLUMNS)], rows),
    verdictTable(verdicts),
  );
  return { details, verdicts };
}
