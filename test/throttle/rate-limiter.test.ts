import fc from 'fast-check';
import { expect, test } from 'vitest';
import { admitRead, capsOf, readBytesMax } from '../../src/throttle/caps.js';
import { book, CREDIT_MS, newRateLimiter } from '../../src/throttle/rate-limiter.js';
import { refusal } from '../cli/refusal.js';

const at = (ms) => BigInt(Math.round((1e6 + ms) * 1e6));

test('no stretch of time gets more than its share, the credit and one turn, however the calls come', () => {
  const calls = fc.array(fc.tuple(fc.oneof(fc.constant(0), fc.nat(5000)), fc.nat(100_000)), { maxLength: 40 });
  const property = fc.property(fc.integer({ min: 10_000, max: 1e8 }), calls, (perSecond, asked) => {
    const limiter = newRateLimiter(perSecond);
    let nowMs = 0;
    const turns = asked.map(([pauseMs, amount]) => {
      nowMs += pauseMs;
      return { amount, startMs: nowMs + book(structuredClone(limiter), amount, at(nowMs)) };
    });
    for (const [first, { startMs }] of turns.entries()) {
      let before = 0;
      for (const turn of turns.slice(first)) {
        expect(before).toBeLessThanOrEqual(((turn.startMs - startMs + CREDIT_MS + 0.001) * perSecond) / 1000);
        before += turn.amount;
      }
    }
  });
  fc.assert(property, { seed: 1, numRuns: 60 });
});

test('a caller whose timers fire late still reaches the rate', () => {
  const property = fc.property(fc.array(fc.nat(CREDIT_MS), { minLength: 200, maxLength: 200 }), (lateness) => {
    const limiter = newRateLimiter(1e6);
    let nowMs = 0;
    for (const lateMs of lateness) nowMs += book(limiter, 50_000, at(nowMs)) + lateMs;
    expect(Math.abs(nowMs - 10_000)).toBeLessThan(100);
  });
  fc.assert(property, { seed: 1, numRuns: 30 });
});

test('an abort ends a wait of hours', async () => {
  const caps = capsOf({ maxReadRate: 10_000 });
  const stop = new AbortController();
  await admitRead(caps, 1e9, stop.signal);
  const waiting = admitRead(caps, 1, stop.signal);
  stop.abort();
  await expect(waiting).rejects.toMatchObject({ code: 'ABORTED' });
});

test('a rate makes reads small, but never too small to reach it within a cap on their number', () => {
  expect(readBytesMax(capsOf({ maxReadIops: 10 }))).toBe(Number.POSITIVE_INFINITY);
  expect(readBytesMax(capsOf({ maxReadRate: 10_000 }))).toBe(65_536);
  expect(readBytesMax(capsOf({ maxReadRate: 20 * 2 ** 20 }))).toBe(2 ** 20);
  expect(readBytesMax(capsOf({ maxReadRate: 20 * 2 ** 20, maxReadIops: 5 }))).toBe(8 * 2 ** 20);
});

test.each([
  [{ maxReadRate: 9999 }, '--max-read-rate must be a number of at least 10000 bytes a second, not 9999'],
  [{ maxUploadRate: Number.NaN }, '--max-upload-rate'],
  [{ maxUploadRate: '20MB/s' }, '--max-upload-rate'],
  [{ maxReadIops: 0 }, 'at least 1 read a second'],
])('%j is refused', (options, message) => {
  expect(refusal(() => capsOf(options)).message).toContain(message);
});
