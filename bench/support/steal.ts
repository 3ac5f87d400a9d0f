// A hypervisor that takes the CPUs away stalls queries far more than any backup does, and at random.
import { readFileSync } from 'node:fs';
import type { Transaction } from '../throttle/latency.js';

const SAMPLE_MS = 250;
/** However much was stolen, at least this share of the time is kept. */
const KEPT_SHARE_MIN = 0.25;

export interface StealSample {
  atMs: number;
  /** Stolen so far, in hundredths of a second. */
  ticks: number;
}

/** Samples until the returned function is called. */
export function watchSteal(): () => StealSample[] {
  const samples: StealSample[] = [];
  const sample = (): void => {
    samples.push({ atMs: Date.now(), ticks: Number(readFileSync('/proc/stat', 'utf8').split(/\s+/, 9)[8]) });
  };
  sample();
  const timer = setInterval(sample, SAMPLE_MS).unref();
  return () => {
    clearInterval(timer);
    sample();
    return samples;
  };
}

/** Those that were due in intervals in which nothing was stolen, nor in the one before; or else, in which least was. */
export function withoutStolenTime(transactions: Transaction[], samples: StealSample[]): Transaction[] {
  const intervals = samples.slice(1).map(({ atMs, ticks }, i) => ({
    fromMs: samples[i]?.atMs ?? atMs,
    toMs: atMs,
    stolen: ticks - (samples[Math.max(0, i - 1)]?.ticks ?? ticks),
  }));
  const limit = intervals.map(({ stolen }) => stolen).sort((a, b) => a - b)[
    Math.floor(intervals.length * KEPT_SHARE_MIN)
  ];
  const kept = intervals.filter(({ stolen }) => stolen <= (limit ?? 0));
  return transactions.filter(({ dueMs }) => kept.some(({ fromMs, toMs }) => dueMs >= fromMs && dueMs < toMs));
}
