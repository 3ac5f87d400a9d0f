import { expect, test } from 'vitest';
import { checkTargets } from '../../../bench/operations/push/targets.js';
import { judge } from '../../../bench/report/verdicts.js';
import { medians } from '../../../bench/support/median.js';

const push = (contender, cluster, store, wallSeconds) => ({
  contender,
  cluster,
  store,
  operation: 'push',
  median: { wallSeconds, cpuSecondsPerGiB: 1, storedMiB: 1, peakMemoryMiB: 100, cacheAddedMiB: 1 },
  rounds: [],
});

const verdictOn = (target, results, cores = 2) =>
  checkTargets(results, cores).find((verdict) => verdict.target === target);

test('a value on the limit is "at most" it, and not "below" it', () => {
  expect(judge('x', 0.6, { atMost: 0.6 }).outcome).toBe('met');
  expect(judge('x', 0.6, { below: 0.6 }).outcome).toBe('MISSED');
  expect(judge('x', Number.NaN, { atMost: 0.6 }).outcome).toBe('MISSED');
});

test('a target is judged on its own cluster and store, or else on the worst', () => {
  const results = [
    push('direct-backup', 'fresh', 's3', 4),
    push('pgbackrest', 'fresh', 's3', 10),
    push('direct-backup', 'aged', 'directory', 6),
    push('pgbackrest', 'aged', 'directory', 4),
  ];
  const wall = 'push wall s, ratio to pgBackRest zst 1';
  expect(verdictOn(`${wall} (fresh, s3)`, results)).toMatchObject({ value: 0.4, outcome: 'met' });
  expect(verdictOn(`${wall} (worst case)`, results)).toMatchObject({ value: 1.5, outcome: 'MISSED' });
});

test('WAL-G counts with its best setting', () => {
  const seconds = { 'direct-backup': 4, 'wal-g': 20, 'wal-g-lz4-direct': 8, pgbackrest: 5 };
  const results = Object.entries(seconds).map(([name, wall]) => push(name, 'fresh', 's3', wall));
  expect(verdictOn("push wall s, ratio to WAL-G's best (fresh, s3)", results)).toMatchObject({
    value: 0.5,
    outcome: 'MISSED',
  });
});

test('a target is not measured without its baseline, or on a machine of another size', () => {
  const results = [push('direct-backup', 'fresh', 's3', 5)];
  const memory = 'push memory MiB (fresh, s3, 2 vCPUs)';
  expect(verdictOn('push wall s, ratio to pgBackRest zst 1 (fresh, s3)', results).outcome).toBe('not measured');
  expect(verdictOn(memory, results, 2).outcome).toBe('met');
  expect(verdictOn(memory, results, 8).outcome).toBe('not measured');
});

test('each figure has its own median', () => {
  expect(
    medians([
      { a: 1, b: 30 },
      { a: 10, b: 10 },
      { a: 2, b: 20 },
    ]),
  ).toEqual({ a: 2, b: 20 });
  expect(medians([{ a: 1 }, { a: 2 }])).toEqual({ a: 1.5 });
});
