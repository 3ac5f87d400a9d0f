/** The settings that a server must have at least as high as the one whose WAL it replays while it takes queries. */
export type Limits = Readonly<Record<string, number>>;

/** In the order in which pg_control and a parameter change record have them. */
const NAMES = [
  'max_connections',
  'max_worker_processes',
  'max_wal_senders',
  'max_prepared_transactions',
  'max_locks_per_transaction',
];

/** `wordAt` gives the 32-bit number at an offset from the first of them. */
export function readLimits(wordAt: (offset: number) => number): Limits {
  return Object.fromEntries(NAMES.map((name, i) => [name, wordAt(4 * i)]));
}

/** The higher of each. Whatever else they name is left out. */
export function highestLimits(first: Limits = {}, second: Limits = {}): Limits {
  return Object.fromEntries(NAMES.map((name) => [name, Math.max(first[name] ?? 0, second[name] ?? 0)]));
}
