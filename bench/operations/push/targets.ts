import type { ClusterName } from '../../datasets/dataset.js';
import { judge, type Limit, type Verdict } from '../../report/verdicts.js';
import type { StoreName } from '../../support/stores.js';
import { BASELINE, OURS, WAL_G } from './contenders.js';
import { METRICS, type Metric, type Metrics, type Operation } from './trial.js';

/** A limit on one of our medians. Without a cluster or a store, it holds for each. */
interface Target {
  operation: Operation;
  metric: Metric;
  limit: Limit;
  /** The limit is on the ratio to this one's median; for WAL-G, to the lowest among its settings. */
  peer?: keyof typeof PEER_LABELS;
  cluster?: ClusterName;
  store?: StoreName;
  /** It holds only on a machine of this size. */
  cores?: number;
}

export const HEADLINE_CASE = { cluster: 'fresh', store: 's3' } as const;

const PEER_LABELS = { [BASELINE]: 'pgBackRest zst 1', [WAL_G]: "WAL-G's best" };

const HEADLINE_RATIOS = [
  { operation: 'push', metric: 'wallSeconds', [BASELINE]: 0.45, [WAL_G]: 0.42 },
  { operation: 'push', metric: 'cpuSecondsPerGiB', [BASELINE]: 0.43, [WAL_G]: 0.4 },
  { operation: 'push', metric: 'storedMiB', [BASELINE]: 0.76, [WAL_G]: 0.81 },
  { operation: 'restore', metric: 'wallSeconds', [BASELINE]: 0.55, [WAL_G]: 0.65 },
] as const;

const TARGETS: Target[] = [
  ...([BASELINE, WAL_G] as const).flatMap((peer) =>
    HEADLINE_RATIOS.map(({ operation, metric, [peer]: atMost }) => ({
      ...HEADLINE_CASE,
      operation,
      metric,
      peer,
      limit: { atMost },
    })),
  ),
  { ...HEADLINE_CASE, operation: 'push', metric: 'peakMemoryMiB', cores: 2, limit: { atMost: 176 } },
  { operation: 'push', metric: 'wallSeconds', peer: BASELINE, limit: { below: 1 } },
  { operation: 'push', metric: 'wallSeconds', peer: WAL_G, limit: { below: 1 } },
  { store: 'distant', operation: 'restore', metric: 'wallSeconds', peer: BASELINE, limit: { below: 1 } },
  { store: 'distant', operation: 'restore', metric: 'wallSeconds', peer: WAL_G, limit: { below: 1 } },
  { operation: 'push', metric: 'cacheAddedMiB', limit: { below: 8 } },
];

export interface Case {
  contender: string;
  cluster: ClusterName;
  store: StoreName;
  operation: Operation;
}

export interface Result extends Case {
  median: Metrics;
  rounds: Metrics[];
}

/** A target that holds in several cases is judged by the worst of those that were run. */
export function checkTargets(results: Result[], machineCores: number): Verdict[] {
  return TARGETS.map(({ operation, metric, limit, peer, cluster, store, cores }) => {
    const values = results
      .filter((result) => result.contender === OURS && result.operation === operation)
      .filter((result) => result.cluster === (cluster ?? result.cluster) && result.store === (store ?? result.store))
      .flatMap((result) => {
        const base = peer ? bestOf(results, result, peer, metric) : 1;
        return base === undefined ? [] : [result.median[metric] / base];
      });
    const measured = values.length > 0 && machineCores === (cores ?? machineCores);
    const where = [cluster, store, cores && `${cores} vCPUs`].filter(Boolean).join(', ') || 'worst case';
    const target = `${operation} ${METRICS[metric]}${peer ? `, ratio to ${PEER_LABELS[peer]}` : ''} (${where})`;
    return judge(target, measured ? Math.max(...values) : null, limit);
  });
}

function bestOf(results: Result[], ours: Case, peer: string, metric: Metric): number | undefined {
  const settings =
    peer === WAL_G ? results.map(({ contender }) => contender).filter((name) => name.startsWith(peer)) : [peer];
  const values = settings.flatMap((contender) => mediansOf(results, { ...ours, contender })?.[metric] ?? []);
  return values.length > 0 ? Math.min(...values) : undefined;
}

export function mediansOf(results: Result[], { contender, cluster, store, operation }: Case): Metrics | undefined {
  return results.find(
    (result) =>
      result.contender === contender &&
      result.cluster === cluster &&
      result.store === store &&
      result.operation === operation,
  )?.median;
}
