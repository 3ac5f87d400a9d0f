import { afterEach, expect, test, vi } from 'vitest';
import { inEachRepository } from '../../src/cli/each-repository.js';

afterEach(() => vi.restoreAllMocks());

test('--timeout and --finish-within hold for all repositories together', async () => {
  let nowMs = 0;
  vi.spyOn(performance, 'now').mockImplementation(() => nowMs);
  const shares = [];
  const run = async (_, share) => {
    shares.push(share);
    nowMs += 6000;
    return { result: {}, lines: [] };
  };
  const visits = ['/a', '/b', '/c'].map((url) => ({ url, name: undefined, run }));

  const { result } = await inEachRepository(visits, {}, 'alone', { timeout: 10_000, finishWithin: 9000 });

  expect(shares).toEqual([
    { timeout: 10_000, finishWithin: 3000 },
    { timeout: 4000, finishWithin: 1500 },
  ]);
  expect(result).toMatchObject({ ok: false, repos: [{ ok: true }, { ok: true }, { error: { code: 'TIMEOUT' } }] });
});
