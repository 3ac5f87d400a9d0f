import { afterEach, beforeEach, expect, test, vi } from 'vitest';
import { Hedge } from '../../src/storage/http/hedge.js';

beforeEach(() => void vi.useFakeTimers({ toFake: ['setTimeout', 'clearTimeout', 'setImmediate', 'performance'] }));
afterEach(() => void vi.useRealTimers());

/** One request, whose tries take these times. */
async function ask(hedge: Hedge, ...timesMs: number[]) {
  const outcome = { tries: 0, discarded: [], reply: undefined };
  const request = () => {
    const ms = timesMs[outcome.tries++];
    return new Promise((resolve) => setTimeout(resolve, ms, ms));
  };
  const asking = hedge.first(request, (late) => outcome.discarded.push(late));
  await vi.runAllTimersAsync();
  return { ...outcome, reply: await asking };
}

test('only a reply that is late beside the others is asked for again, and the loser is discarded', async () => {
  const hedge = new Hedge();
  for (let i = 0; i < 10; i++) expect(await ask(hedge, 200)).toEqual({ tries: 1, discarded: [], reply: 200 });
  expect(await ask(hedge, 2000, 200)).toEqual({ tries: 2, discarded: [2000], reply: 200 });
  expect(await ask(hedge, 700, 2000)).toEqual({ tries: 2, discarded: [2000], reply: 700 });
});

test('a store that turns slow for every request gets few more of them', async () => {
  const hedge = new Hedge();
  let tries = 0;
  for (let i = 0; i < 100; i++) tries += (await ask(hedge, 2000 * 1.1 ** i, 2000 * 1.1 ** i)).tries;
  expect(tries).toBeLessThan(115);
});
