import { barChart } from './chart.js';
import { BASELINE, OURS } from './contenders.js';
import { type ClusterName, DATASET_POSTGRES_VERSION } from './dataset.js';
import type { Limits } from './limits.js';
import { provenance } from './machine.js';
import { figure, paragraphs, table } from './markdown.js';
import type { StoreName } from './stores.js';
import type { Presentation, Report } from './suite.js';
import { checkTargets, HEADLINE_CASE, mediansOf, type Result, verdictTable } from './targets.js';
import { METRICS, type Metric, type Metrics, OPERATIONS, type Operation } from './trial.js';
import { GIB, MIB } from './units.js';

export interface Comparison {
  rounds: number;
  tools: { name: string; label: string; version: string | null }[];
  notOnPath: string[];
  clusters: { name: ClusterName; dataBytes: number; limits: Limits }[];
  results: Result[];
}

/** One cluster and one store, with the medians of each tool that ran there. */
interface Heat {
  cluster: ClusterName;
  store: StoreName;
  title: string;
  chartName: string;
  tools: ({ name: string; label: string } & Record<Operation, Metrics>)[];
}

const STORE_LABELS: Record<StoreName, string> = { s3: 'MinIO over TLS', directory: 'a directory' };
const METRIC_NAMES = Object.keys(METRICS) as Metric[];

const KEY_FIGURES: { heading: string; operation: Operation; metric: Metric }[] = [
  { heading: 'backup s', operation: 'push', metric: 'wallSeconds' },
  { heading: 'CPU s/GiB', operation: 'push', metric: 'cpuSecondsPerGiB' },
  { heading: 'stored MiB', operation: 'push', metric: 'storedMiB' },
  { heading: 'restore s', operation: 'restore', metric: 'wallSeconds' },
  { heading: 'cache left MiB', operation: 'push', metric: 'cacheAddedMiB' },
];

export function presentComparison(report: Report<Comparison>): Presentation {
  const { figures, machine, scale } = report;
  const verdicts = checkTargets(figures.results, machine.cores);
  const heats = listHeats(figures);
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
  const leading = heats.find(
    ({ cluster, store }) => cluster === HEADLINE_CASE.cluster && store === HEADLINE_CASE.store,
  );
  return {
    regions: {
      comparison: paragraphs(setting.join('\n'), ...heats.map(heatSection)),
      limits: limitsTable(figures),
      targets: verdictTable(verdicts),
    },
    headline: leading && headline(leading, conditions),
    charts: Object.fromEntries(heats.map((heat) => [heat.chartName, heatChart(heat, conditions)])),
    verdicts,
  };
}

function listHeats({ clusters, tools, results }: Comparison): Heat[] {
  const heats = clusters.flatMap(({ name: cluster, dataBytes }) =>
    (Object.keys(STORE_LABELS) as StoreName[]).map((store) => ({
      cluster,
      store,
      title: `The ${cluster} cluster (${figure(dataBytes / GIB)} GiB) to ${STORE_LABELS[store]}`,
      chartName: `${cluster}-${store}`,
      tools: tools.flatMap(({ name, label }) => {
        const [push, restore] = OPERATIONS.map((operation) =>
          mediansOf(results, { contender: name, cluster, store, operation }),
        );
        return push && restore ? [{ name, label, push, restore }] : [];
      }),
    })),
  );
  return heats.filter((heat) => heat.tools.length > 0);
}

function heatSection({ title, chartName, tools }: Heat): string {
  const tables = OPERATIONS.map((operation) => {
    const metrics = METRIC_NAMES.filter((metric) => operation === 'push' || metric !== 'storedMiB');
    return table(
      [operation === 'push' ? 'backup' : operation, ...metrics.map((metric) => METRICS[metric])],
      tools.map((tool) => [tool.label, ...metrics.map((metric) => tool[operation][metric])]),
    );
  });
  return paragraphs(`### ${title}`, `![${title}](charts/${chartName}.svg)`, ...tables);
}

function heatChart({ title, tools }: Heat, conditions: string): string {
  return barChart({
    title,
    subtitle: `${conditions}. Shorter is better.`,
    panels: KEY_FIGURES.map(({ heading }) => heading),
    rows: tools.map((tool) => ({ label: tool.label, highlighted: tool.name === OURS, values: keyFigures(tool) })),
  });
}

function headline({ title, chartName, tools }: Heat, conditions: string): string | undefined {
  const [ours, baseline] = [OURS, BASELINE].map((name) => tools.find((tool) => tool.name === name));
  if (!ours || !baseline) return undefined;
  const ratios = KEY_FIGURES.map(({ operation, metric }) => ours[operation][metric] / baseline[operation][metric]);
  return paragraphs(
    `${title}; ${conditions}:`,
    table(
      ['', ...KEY_FIGURES.map(({ heading }) => heading)],
      [...[ours, baseline].map((tool) => [tool.label, ...keyFigures(tool)]), ['ratio', ...ratios]],
    ),
    `![${title}](docs/charts/${chartName}.svg)`,
  );
}

function keyFigures(tool: Record<Operation, Metrics>): number[] {
  return KEY_FIGURES.map(({ operation, metric }) => tool[operation][metric]);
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
