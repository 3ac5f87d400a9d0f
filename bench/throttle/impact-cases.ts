import type { WorkloadName } from '../support/pgbench.js';
import type { StoreName } from '../support/stores.js';

/** Transactions a second, from how many the host sustains. */
export const RATES = {
  light: (): number => 1000,
  quarter: (sustained: number): number => sustained * 0.25,
  heavy: (sustained: number): number => sustained * 0.6,
};
/** Of `--scale`. A backup that yields more takes longer, and at one size a run would take hours. */
export const SIZES = { light: 1, quarter: 0.5, heavy: 0.125 };
const TABLES = ['cached', 'cold'] as const;
/** Like a remote store, memory takes nothing from the database's disk. */
const PLACES = ['memory', 'directory', 's3'] as const;

export const CASE_WORDS: readonly string[] = [...Object.keys(RATES), ...TABLES, ...PLACES];

export interface ImpactCase {
  workload: WorkloadName;
  load: keyof typeof RATES;
  tables: (typeof TABLES)[number];
  place: 'memory' | Exclude<StoreName, 'distant'>;
}

/** Each of `words` narrows the choice of its kind. MinIO takes CPU from the database, so it is used only if named. */
export function casesOf(workloads: readonly WorkloadName[], words: readonly string[]): ImpactCase[] {
  const chosen = <Word extends string>(all: readonly Word[], otherwise = all): readonly Word[] => {
    const named = all.filter((word) => words.includes(word));
    return named.length > 0 ? named : otherwise;
  };
  return workloads.flatMap((workload) =>
    chosen(Object.keys(RATES) as ImpactCase['load'][])
      .filter((load) => load !== 'light' || workload === 'read-only')
      .flatMap((load) =>
        // A heavy load has read most of its small tables by the time that the backup starts.
        chosen(TABLES, load === 'heavy' ? ['cached'] : TABLES).flatMap((tables) =>
          chosen(PLACES, ['memory', 'directory']).map((place) => ({ workload, load, tables, place })),
        ),
      ),
  );
}
