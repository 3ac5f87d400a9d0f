// pg_upgrade gives a cluster a new system identifier, and so makes a new source of it. Its name joins the two.
import { timeMsOf } from './backup-order.js';
import { isClusterSource } from './format/source-identity.js';
import type { ListedBackup } from './repository.js';

type Named = Pick<ListedBackup, 'source' | 'id'>;

interface NamedCluster {
  readonly source: string;
  readonly name: string;
  /** When its first and its last backup began. */
  readonly firstMs: number;
  readonly lastMs: number;
}

export interface Retirement {
  /** The source that took over its name. */
  readonly successor: string;
  /** When the first backup of that began. */
  readonly sinceMs: number;
}

/**
 * The sources whose name has passed to a younger cluster, and that were not pushed again since. `backups` is oldest
 * first.
 */
export function retiredSources(backups: readonly Named[]): Map<string, Retirement> {
  const byAge = namedClustersIn(backups);
  const retired = new Map<string, Retirement>();
  for (const [i, old] of byAge.entries()) {
    const next = byAge.slice(i + 1).find(({ name, firstMs }) => name === old.name && firstMs > old.lastMs);
    if (next) retired.set(old.source, { successor: next.source, sinceMs: next.firstMs });
  }
  return retired;
}

/** Whether an older cluster of the same name was pushed after the first backup of `source`, and is not retired. */
export function sharesItsName(backups: readonly Named[], source: string): boolean {
  const [byAge, retired] = [namedClustersIn(backups), retiredSources(backups)];
  const at = byAge.findIndex((one) => one.source === source);
  return at > 0 && byAge.slice(0, at).some((old) => old.name === byAge[at]?.name && !retired.has(old.source));
}

/** The oldest cluster first. */
function namedClustersIn(backups: readonly Named[]): NamedCluster[] {
  const spans = new Map<string, { firstMs: number; lastMs: number }>();
  for (const { source, id } of backups) {
    if (!isClusterSource(source) || !/^\d+\./.test(source)) continue;
    // A first backup that was dated ahead says nothing of when the source began.
    const lastMs = timeMsOf(id);
    spans.set(source, { firstMs: Math.min(spans.get(source)?.firstMs ?? lastMs, lastMs), lastMs });
  }
  // A system identifier begins with the time of initdb.
  return [...spans]
    .map(([source, span]) => {
      const dot = source.indexOf('.');
      return { source, systemId: BigInt(source.slice(0, dot)), name: source.slice(dot + 1), ...span };
    })
    .sort((a, b) => Number(a.systemId - b.systemId));
}
