import { type ClusterName, DATASET_POSTGRES_VERSION } from '../../datasets/dataset.js';
import { figure, paragraphs, table } from '../../report/markdown.js';
import { GIB, MIB } from '../../report/units.js';
import { verdictTable } from '../../report/verdicts.js';
import type { Presentation, Report } from '../../suite.js';
import { provenance } from '../../support/machine.js';
import type { StoreName } from '../../support/stores.js';
import { BASELINE, CONTENDERS, OURS, WAL_G } from './contenders.js';
import type { Limits } from './limits.js';
import { checkTargets, HEADLINE_CASE, mediansOf, type Result } from './targets.js';
import { METRICS, type Metric, type Metrics, OPERATIONS, type Operation } from './trial.js';

export interface Comparison {
  rounds: number;
  tools: { name: string; label: string; version: string | null }[];
  notOnPath: string[];
  clusters: { name: ClusterName; dataBytes: number; limits: Limits }[];
  results: Result[];
}

/** One cluster and one store, with the medians of each tool that ran there. */
interface Scenario {
  cluster: ClusterName;
  store: StoreName;
  title: string;
  tools: (Comparison['tools'][number] & Record<Operation, Metrics>)[];
}

const STORE_LABELS: Record<StoreName, string> = {
  s3: 'MinIO over TLS',
  distant: 'the distant store',
  directory: 'a directory',
};
const MAIN_TOOLS = [OURS, BASELINE, `${WAL_G}-fastest-direct`];
const METRIC_NAMES = Object.keys(METRICS) as Metric[];

const KEY_FIGURES: { heading: string; operation: Operation; metric: Metric }[] = [
  { heading: 'backup s', operation: 'push', metric: 'wallSeconds' },
  { heading: 'CPU s/GiB', operation: 'push', metric: 'cpuSecondsPerGiB' },
  { heading: 'memory MiB', operation: 'push', metric: 'peakMemoryMiB' },
  { heading: 'stored MiB', operation: 'push', metric: 'storedMiB' },
  { heading: 'cache MiB', operation: 'push', metric: 'cacheAddedMiB' },
  { heading: 'restore s', operation: 'restore', metric: 'wallSeconds' },
  { heading: 'restore memory MiB', operation: 'restore', metric: 'peakMemoryMiB' },
];

export function presentComparison(report: Report<Comparison>): Presentation {
  const { figures, machine, scale } = report;
  const verdicts = checkTargets(figures.results, machine.cores);
  const scenarios = listScenarios(figures);
  const conditions = `${machine.cores} vCPUs, cold cache, median of ${figures.rounds}`;
  const versions = new Set([
    `PostgreSQL ${DATASET_POSTGRES_VERSION}`,
    ...figures.tools.flatMap((tool) => tool.version ?? []),
  ]);
  const setting = [
    provenance(report, `compare --scale ${scale} --rounds ${figures.rounds}`),
    `Versions: ${[...versions].join(', ')}.`,
    ...figures.notOnPath.map((label) => `${label} was not measured: not on PATH.`),
  ];
  const leading = scenarios.find(isHeadlineCase);
  const main = leading?.tools.filter(({ name }) => MAIN_TOOLS.includes(name)) ?? [];
  const mainTable = keyTable(main.map((tool) => ({ ...tool, label: labelWithVersion(tool) })));
  return {
    details: paragraphs(
      setting.join('\n'),
      ...scenarios.map(describeScenario),
      limitsTable(figures),
      verdictTable(verdicts),
    ),
    regions: { comparison: paragraphs(...scenarios.map(summarizeScenario), setting.join('\n')) },
    headlines:
      leading && main.length >= 2 ? { headline: paragraphs(`${leading.title}; ${conditions}:`, mainTable) } : {},
    verdicts,
  };
}

function listScenarios({ clusters, tools, results }: Comparison): Scenario[] {
  const scenarios = clusters.flatMap(({ name: cluster, dataBytes }) =>
    (Object.keys(STORE_LABELS) as StoreName[]).map((store) => ({
      cluster,
      store,
      title: `The ${cluster} cluster (${figure(dataBytes / GIB)} GiB) to ${STORE_LABELS[store]}`,
      tools: tools.flatMap((tool) => {
        const [push, restore] = OPERATIONS.map((operation) =>
          mediansOf(results, { contender: tool.name, cluster, store, operation }),
        );
        return push && restore ? [{ ...tool, push, restore }] : [];
      }),
    })),
  );
  return scenarios.filter((scenario) => scenario.tools.length > 0);
}

function describeScenario({ title, tools }: Scenario): string {
  const tables = OPERATIONS.map((operation) => {
    const metrics = METRIC_NAMES.filter((metric) => operation === 'push' || metric !== 'storedMiB');
    return table(
      [operation === 'push' ? 'backup' : operation, ...metrics.map((metric) => METRICS[metric])],
      tools.map((tool) => [tool.label, ...metrics.map((metric) => tool[operation][metric])]),
    );
  });
  return paragraphs(`### ${title}`, ...tables);
}

/** The headline case with every tool, and each case that differs from it in one way with only the main tools. */
function summarizeScenario(scenario: Scenario): string {
  const { cluster, store, title, tools } = scenario;
  if (cluster !== HEADLINE_CASE.cluster && store !== HEADLINE_CASE.store) return '';
  const main = CONTENDERS.filter(({ name, directoryOnly }) => directoryOnly || MAIN_TOOLS.includes(name));
  const shown = tools.filter((tool) => isHeadlineCase(scenario) || main.some(({ name }) => name === tool.name));
  return paragraphs(`${title}:`, keyTable(shown));
}

function isHeadlineCase({ cluster, store }: Scenario): boolean {
  return cluster === HEADLINE_CASE.cluster && store === HEADLINE_CASE.store;
}

function keyTable(tools: Scenario['tools']): string {
  return table(
    ['', ...KEY_FIGURES.map(({ heading }) => heading)],
    tools.map((tool) => [tool.label, ...KEY_FIGURES.map(({ operation, metric }) => tool[operation][metric])]),
  );
}

/** "pgBackRest zst 1" and "pgBackRest 2.45" give "pgBackRest 2.45 zst 1". */
function labelWithVersion({ label, version }: Comparison['tools'][number]): string {
  return version ? label.replace(/^\S+/, version) : label;
}

function limitsTable({ clusters }: Comparison): string {
  return table(
    ['cluster', 'alone', 'wall s', 'MiB/s', 'CPU s/GiB', 'stored MiB'],
    clusters.flatMap(({ name, dataBytes, limits }) => {
      const { fioMiBPerSecond, zstdSeconds, zstdCpuSecondsPerGiB, zstdStoredMiB } = limits;
      const dataMiB = dataBytes / MIB;
      return [
        [name, 'fio, direct reads', dataMiB / fioMiBPerSecond, fioMiBPerSecond, '', ''],
        [name, 'zstd -1, all cores', zstdSeconds, dataMiB / zstdSeconds, zstdCpuSecondsPerGiB, zstdStoredMiB],
      ];
    }),
  );
}
