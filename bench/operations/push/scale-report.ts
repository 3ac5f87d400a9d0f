import { figure, paragraphs, table } from '../../report/markdown.js';
import { GB, GIB, MIB } from '../../report/units.js';
import { judge, type Verdict, verdictTable } from '../../report/verdicts.js';
import type { Presentation, Report } from '../../suite.js';
import { provenance } from '../../support/machine.js';

export const COPIES = 10;
export const WIDE_READERS = 48;
const WIDE_BUDGET_GIB = 3;
export const WIDE_ARGS = ['--readers', String(WIDE_READERS), '--max-memory', `${WIDE_BUDGET_GIB}GiB`];

/** Linear and flat are ratios of 1; the rest allows for noise, and for a heap that a short run never fills. */
const TIME_PER_GIB_RATIO_MAX = 1.1;
const MEMORY_RATIO_MAX = 1.15;
const MAIN_THREAD_SECONDS_PER_GIB = 0.1;

const REFERENCE_HOST = { vcpus: 48, dataBytes: 467 * GB, diskBytesPerSecond: 6.6 * GB };

const COLUMNS = {
  dataGiB: 'data GiB',
  readers: 'readers',
  wallSeconds: 'wall s',
  cpuSecondsPerGiB: 'CPU s/GiB',
  mainThreadSecondsPerGiB: 'main thread s/GiB',
  busiestThreadShare: "busiest thread's share",
  peakMemoryMiB: 'memory MiB',
  storedMiB: 'stored MiB',
};

const PUBLISHED_COLUMNS = ['dataGiB', 'readers', 'wallSeconds', 'cpuSecondsPerGiB', 'peakMemoryMiB'] as const;

export type ScaleRun = Record<keyof typeof COLUMNS, number>;

type RunName = 'small' | 'large' | 'wide';

export interface Scaling {
  runs: Record<RunName, ScaleRun[]>;
  medians: Record<RunName, ScaleRun>;
}

export function presentScaling(report: Report<Scaling>): Presentation {
  const { runs, medians } = report.figures;
  const verdicts = checkScaling(report.figures);
  const names = Object.keys(COLUMNS) as (keyof ScaleRun)[];
  const row = (label: string, run: ScaleRun): (string | number)[] => [label, ...names.map((name) => run[name])];
  const figures = table(
    ['copies', ...Object.values(COLUMNS)],
    [row('1', medians.small), row(`${COPIES}`, medians.large), row(`${COPIES}, wide`, medians.wide)],
  );
  const source = provenance(report, `scale --scale ${report.scale} --rounds ${runs.small.length}`);
  const summary = table(
    PUBLISHED_COLUMNS.map((name) => COLUMNS[name]),
    [medians.small, medians.large, medians.wide].map((run) => PUBLISHED_COLUMNS.map((name) => run[name])),
  );
  const setting = `${source}\nThe last row has \`${WIDE_ARGS.join(' ')}\`.`;
  return {
    details: paragraphs(setting, figures, verdictTable(verdicts), projection(medians.wide)),
    regions: { scale: paragraphs(summary, setting) },
    verdicts,
  };
}

function checkScaling({ runs, medians: { small, large, wide } }: Scaling): Verdict[] {
  const timeRatio = large.wallSeconds / large.dataGiB / (small.wallSeconds / small.dataGiB);
  // A budget holds for every run, not for the median one.
  const widePeakMiB = Math.max(...runs.wide.map((run) => run.peakMemoryMiB));
  return [
    judge(`wall s per GiB, ${COPIES} copies to 1`, timeRatio, { atMost: TIME_PER_GIB_RATIO_MAX }),
    judge(`memory, ${COPIES} copies to 1`, large.peakMemoryMiB / small.peakMemoryMiB, { atMost: MEMORY_RATIO_MAX }),
    judge('wide: memory MiB, highest round', widePeakMiB, { atMost: (WIDE_BUDGET_GIB * GIB) / MIB }),
    judge('wide: main thread s/GiB', wide.mainThreadSecondsPerGiB, { below: MAIN_THREAD_SECONDS_PER_GIB }),
  ];
}

/** Each resource sets a least time, and the largest of those is the projection. */
function projection(wide: ScaleRun): string {
  const { vcpus, dataBytes, diskBytesPerSecond } = REFERENCE_HOST;
  const dataGiB = dataBytes / GIB;
  const cpuSeconds = wide.cpuSecondsPerGiB * dataGiB;
  const bounds = [
    { name: 'the disks', basis: `${diskBytesPerSecond / GB} GB/s, given`, seconds: dataBytes / diskBytesPerSecond },
    {
      name: 'all vCPUs',
      basis: `${figure(wide.cpuSecondsPerGiB)} CPU s/GiB over ${vcpus}`,
      seconds: cpuSeconds / vcpus,
    },
    {
      name: 'the main thread',
      basis: `${figure(wide.mainThreadSecondsPerGiB)} s/GiB`,
      seconds: wide.mainThreadSecondsPerGiB * dataGiB,
    },
    {
      name: 'the busiest thread',
      basis: `${figure(100 * wide.busiestThreadShare)}% of the CPU time`,
      seconds: wide.busiestThreadShare * cpuSeconds,
    },
  ];
  const slowest = bounds.reduce((a, b) => (b.seconds > a.seconds ? b : a));
  const storedBytes = ((wide.storedMiB * MIB) / (wide.dataGiB * GIB)) * dataBytes;
  return paragraphs(
    `**A projection, not a measurement:** ${dataBytes / GB} GB on ${vcpus} vCPUs would take about ` +
      `${Math.round(slowest.seconds)} s (${figure(dataBytes / GB / slowest.seconds)} GB/s), limited by ${slowest.name}.\n` +
      `The network and the object store would have to take ${figure((8 * storedBytes) / GB / slowest.seconds)} Gbit/s.`,
    'It assumes vCPUs as fast as these when all are busy, data that compresses alike, and an idle database.',
    table(
      ['limit', 'from', 'least time, s'],
      bounds.map(({ name, basis, seconds }) => [name, basis, seconds]),
    ),
  );
}
