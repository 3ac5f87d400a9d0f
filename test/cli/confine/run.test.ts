import { afterEach, expect, test, vi } from 'vitest';
import { runConfined } from '../../../src/cli/confine/run.js';

vi.mock('../../../src/linux/cgroups/confine.js', () => ({
  confine: async () => ({
    unit: 'a.scope',
    manager: 'user',
    limits: [
      { name: 'MemoryHigh', inForce: true, value: 2 ** 28 },
      { name: 'IOReadIOPSMax', inForce: false, value: null, device: 'md0', note: 'not delegated' },
      { name: 'IOWeight', inForce: false, value: null, note: 'it needs BFQ' },
    ],
    finish: () => ({ bytes: 2 ** 20, from: 'memory.peak' }),
  }),
}));

const COMMAND = { commandName: 'verify', args: [], settings: { timeout: 1000 } };

afterEach(() => vi.useRealTimers());

test('the outcome lists every limit, and warns of a cap that does nothing', async () => {
  const { result, lines } = await runConfined(COMMAND, {}, async () => ({ result: { ok: true }, lines: ['Checked'] }));
  expect(result).toMatchObject({
    ok: true,
    warnings: ['IOReadIOPSMax on md0 is not in force: not delegated'],
    confinement: { unit: 'a.scope', memoryPeak: { bytes: 2 ** 20 } },
  });
  expect(lines).toEqual([
    'Checked',
    '',
    'Confined in a.scope (user)',
    '  MemoryHigh            256 MiB',
    '  IOReadIOPSMax on md0  not in force: not delegated',
    '  IOWeight              not in force: it needs BFQ',
    '  peak memory           1.00 MiB, from memory.peak',
  ]);
});

test('a job that cannot stop fails with TIMEOUT before systemd would kill it', async () => {
  vi.useFakeTimers();
  const stuck = () => {
    queueMicrotask(() => vi.advanceTimersByTime(150_000));
    return new Promise<never>(() => {});
  };
  await expect(runConfined(COMMAND, {}, stuck)).rejects.toMatchObject({ code: 'TIMEOUT' });
});
