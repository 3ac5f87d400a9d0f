import type { ClusterName } from '../../datasets/dataset.js';
import { judge, type Limit, type Verdict } from '../../report/verdicts.js';
import type { StoreName } from '../../support/stores.js';
import { BASELINE, OURS } from './contenders.js';
import { METRICS, type Metric, type Metrics, type Operation } from './trial.js';

/** A limit on one of our medians. Without a cluster or a store, it holds for each. */
interface Target {
  operation: Operation;
  metric: Metric;
  limit: Limit;
  /** The limit is on the ratio to the baseline's median. */
  relative?: boolean;
  cluster?: ClusterName;
  store?: StoreName;
  /** It holds only on a machine of this size. */
  cores?: number;
}

export const HEADLINE_CASE = { cluster: 'fresh', store: 's3' } as const;

const TARGETS: Target[] = [
  { ...HEADLINE_CASE, operation: 'push', metric: 'wallSeconds', relative: true, limit: { atMost: 0.6 } },
  { ...HEADLINE_CASE, operation: 'push', metric: 'cpuSecondsPerGiB', relative: true, limit: { atMost: 0.5 } },
  { ...HEADLINE_CASE, operation: 'push', metric: 'storedMiB', relative: true, limit: { atMost: 0.77 } },
  { ...HEADLINE_CASE, operation: 'restore', metric: 'wallSeconds', relative: true, limit: { atMost: 0.7 } },
  { ...HEADLINE_CASE, operation: 'push', metric: 'peakMemoryMiB', cores: 2, limit: { atMost: 256 } },
  { operation: 'push', metric: 'wallSeconds', relative: true, limit: { below: 1 } },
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
  return TARGETS.map(({ operation, metric, limit, relative, cluster, store, cores }) => {
    const values = results
      .filter((result) => result.contender === OURS && result.operation === operation)
      .filter((result) => result.cluster === (cluster ?? result.cluster) && result.store === (store ?? result.store))
      .flatMap((result) => {
        const base = relative ? mediansOf(results, { ...result, contender: BASELINE })?.[metric] : 1;
        return base === undefined ? [] : [result.median[metric] / base];
      });
    const measured = values.length > 0 && machineCores === (cores ?? machineCores);
    const where = [cluster, store, cores && `${cores} vCPUs`].filter(Boolean).join(', ') || 'worst case';
    const target = `${operation} ${METRICS[metric]}${relative ? ', ratio to pgBackRest zst 1' : ''} (${where})`;
    return judge(target, measured ? Math.max(...values) : null, limit);
  });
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
