import { getEventListeners } from 'node:events';
import { setTimeout as sleep } from 'node:timers/promises';
import { expect, test } from 'vitest';
import { TIMED_OUT, untilAborted, within } from '../../src/common/async.js';

const never = new Promise<never>(() => {});

test('work that ends in time gives its result or its failure', async () => {
  expect(await within(60_000, Promise.resolve(7))).toBe(7);
  expect(await within(Number.POSITIVE_INFINITY, sleep(10, 7))).toBe(7);
  await expect(within(60_000, Promise.reject(new Error('lost')))).rejects.toThrow('lost');
});

test('late work is told to stop and is not waited for', async () => {
  let given: AbortSignal | undefined;
  const deaf = (signal: AbortSignal): Promise<never> => {
    given = signal;
    return never;
  };
  expect(await within(1, deaf)).toBe(TIMED_OUT);
  expect(given?.aborted).toBe(true);
  expect(await within(1, (signal) => sleep(60_000, 7, { signal }))).toBe(TIMED_OUT);
});

test('an abort ends the wait with its reason, also one that came first', async () => {
  const stop = new AbortController();
  const waiting = untilAborted(never, stop.signal);
  stop.abort(new Error('stopped'));
  await expect(waiting).rejects.toThrow('stopped');
  await expect(untilAborted(Promise.reject(new Error('lost')), stop.signal)).rejects.toThrow('stopped');
});

test('a finished wait leaves no listener on the signal', async () => {
  const { signal } = new AbortController();
  expect(await untilAborted(Promise.resolve(7), signal)).toBe(7);
  await sleep(0);
  expect(getEventListeners(signal, 'abort')).toEqual([]);
});
