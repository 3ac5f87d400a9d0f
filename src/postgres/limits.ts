/** The settings that a server must have at least as high as the one whose WAL it replays while it takes queries. */
export type Limits = Readonly<Record<string, number>>;

/** In the order in which pg_control and a parameter change record have them, each with PostgreSQL's default. */
export const LIMIT_DEFAULTS: Limits = {
  max_connections: 100,
  max_worker_processes: 8,
  max_wal_senders: 10,
  max_prepared_transactions: 0,
  max_locks_per_transaction: 64,
};

/** `wordAt` gives the 32-bit number at an offset from the first of them. */
export function readLimits(wordAt: (offset: number) => number): Limits {
  return Object.fromEntries(Object.keys(LIMIT_DEFAULTS).map((name, i) => [name, wordAt(4 * i)]));
}

/** The higher of each. Whatever else they name is left out. */
export function highestLimits(first: Limits = {}, second: Limits = {}): Limits {
  return Object.fromEntries(
    Object.keys(LIMIT_DEFAULTS).map((name) => [name, Math.max(first[name] ?? 0, second[name] ?? 0)]),
  );
}
