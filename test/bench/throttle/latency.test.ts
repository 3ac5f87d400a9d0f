import { expect, test } from 'vitest';
import { latenciesBetween, parseTransactionLog, percentile, timeline } from '../../../bench/throttle/latency.js';

test('a logged transaction was due its latency before it ended', () => {
  expect(parseTransactionLog('3 17 2500 0 1700000000 4500 2000\n')).toEqual([{ dueMs: 1700000000002, latencyMs: 2.5 }]);
});

test.each(['3 17 failed 0 1700000000 4500 0', '3 17 2500 0 1700000000 4500', '3 17'])('"%s" is refused', (line) => {
  expect(() => parseTransactionLog(line)).toThrow('not a completed transaction');
});

test('a window holds what was due in it, however late that ended', () => {
  const transactions = [999, 1000, 1999, 2000].map((dueMs, index) => ({ dueMs, latencyMs: [1, 10000, 9, 2][index] }));
  expect([...latenciesBetween(transactions, 1000, 2000)]).toEqual([9, 10000]);
});

test('percentiles go by nearest rank, and need a transaction', () => {
  const sorted = Float64Array.from({ length: 200 }, (_, index) => index + 1);
  expect([50, 99, 100].map((percent) => percentile(sorted, percent))).toEqual([100, 198, 200]);
  expect(() => percentile(new Float64Array(), 99)).toThrow('No transaction');
});

test('a timeline is in order of time, from before its origin', () => {
  const transactions = [1100, 900, 1400].map((dueMs, index) => ({ dueMs, latencyMs: index + 1 }));
  expect(timeline(transactions, 1000, 500)).toEqual([
    { seconds: -0.25, p50Ms: 2, p99Ms: 2 },
    { seconds: 0.25, p50Ms: 1, p99Ms: 3 },
  ]);
});
