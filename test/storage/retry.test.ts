import { expect, test, vi } from 'vitest';
import { BackupError } from '../../src/common/errors.js';
import { withRetry } from '../../src/storage/retry.js';

const waitsMs = vi.hoisted(() => []);
vi.mock('node:timers/promises', () => ({ setTimeout: async (ms: number) => void waitsMs.push(ms) }));

test('waits between tries grow to a limit, and differ so that clients do not come back together', async () => {
  const put = async () => {
    if (waitsMs.length < 20) throw new BackupError('STORAGE_UNAVAILABLE', 'busy', { hint: 'wait' });
  };
  const policy = { retryDelayMs: 100, retryBudgetMs: 300_000 };
  await withRetry({ url: 'busy://', put }, policy, { hasAnswered: () => true, warn: () => {} }).put('a', Buffer.of(1));

  const longest = waitsMs.slice(10);
  expect(waitsMs[0]).toBeLessThanOrEqual(100);
  expect(longest.filter((ms) => ms >= 7500 && ms <= 15_000)).toHaveLength(10);
  expect(new Set(longest).size).toBe(10);
});
