/** One line of pgbench's log. */
export interface Transaction {
  /** When the schedule wanted it to start, since the epoch. */
  dueMs: number;
  /** From then, so it includes any wait for a free client. */
  latencyMs: number;
}

export interface Slice {
  /** Its middle. */
  seconds: number;
  p50Ms: number;
  p99Ms: number;
}

/** Reads what `pgbench --log --rate` writes: client, number, latency in µs, script, end in s and µs, and lag in µs. */
export function parseTransactionLog(log: string): Transaction[] {
  return log
    .split('\n')
    .filter((line) => line !== '')
    .map((line) => {
      const fields = /^\d+ \d+ (\d+) \d+ (\d+) (\d+) \d+$/.exec(line);
      if (!fields) throw new Error(`pgbench logged "${line}", which is not a completed transaction`);
      const latencyMs = Number(fields[1]) / 1000;
      return { dueMs: Number(fields[2]) * 1000 + Number(fields[3]) / 1000 - latencyMs, latencyMs };
    });
}

/** Sorted. Choosing by when they were due keeps those that a stall pushed past the end. */
export function latenciesBetween(transactions: Transaction[], fromMs: number, toMs: number): Float64Array {
  return sortedLatencies(transactions.filter(({ dueMs }) => dueMs >= fromMs && dueMs < toMs));
}

/** By nearest rank, so it is always a value that occurred. */
export function percentile(sorted: Float64Array, percent: number): number {
  const value = sorted[Math.ceil((percent * sorted.length) / 100) - 1];
  if (value === undefined) throw new Error('No transaction ran in the measured time');
  return value;
}

/** Latency over time, counted from `originMs`. */
export function timeline(transactions: Transaction[], originMs: number, sliceMs: number): Slice[] {
  const slices = new Map<number, Transaction[]>();
  for (const transaction of transactions) {
    const index = Math.floor((transaction.dueMs - originMs) / sliceMs);
    if (!slices.has(index)) slices.set(index, []);
    slices.get(index)?.push(transaction);
  }
  return [...slices]
    .sort(([a], [b]) => a - b)
    .map(([index, members]) => {
      const sorted = sortedLatencies(members);
      return {
        seconds: ((index + 0.5) * sliceMs) / 1000,
        p50Ms: percentile(sorted, 50),
        p99Ms: percentile(sorted, 99),
      };
    });
}

function sortedLatencies(transactions: Transaction[]): Float64Array {
  return Float64Array.from(transactions, ({ latencyMs }) => latencyMs).sort();
}
