import fc from 'fast-check';
import { expect, test } from 'vitest';
import { COMMANDS } from '../../../src/cli/commands/index.js';
import { applyConfig } from '../../../src/cli/config/apply-config.js';
import { resolveSettings } from '../../../src/cli/options/settings.js';
import { parseRate } from '../../../src/cli/options/sizes.js';
import { refusal } from '../refusal.js';

test.each([
  ...['20MB/s', '20 mb/s', '20MBps', '20M', ' 20 MB / S ', '20MB per second', '20000000', '72GB/h', '1.2GB/min'].map(
    (text) => [text, 20e6],
  ),
  ['20 MiB/sec', 20 * 2 ** 20],
  ['.5kB/s', 500],
  ...['100Mbps', '100Mbit/s', '100 mbit/s', '0.1 gigabits per second'].map((text) => [text, 12.5e6]),
])('%j is %d bytes a second', (text, bytes) => expect(parseRate(text)).toBe(bytes));

test.each([
  ['100mbps', 'write 12.5MB/s if you meant bits, or 100MB/s'],
  ['100 Mb/s', '12.5MB/s'],
  ['20MB/day', 'write 20MB/s'],
  ['1B/h', '20MB/s'],
  ['fast', '20MB/s'],
  ['-1MB/s', '20MB/s'],
  ['', '20MB/s'],
])('%j is refused with a hint', (text, hint) => expect(refusal(() => parseRate(text)).hint).toContain(hint));

test('any text gives a whole rate or a usage error', () => {
  const parts = fc.constantFrom('1', '0', '.', ',', ' ', 'M', 'i', 'B', 'b', 'bit', 'ps', '/', 's', 'h', ' per ', '\n');
  const property = fc.property(fc.array(parts, { maxLength: 6 }), (typed) => {
    let outcome: unknown;
    try {
      const rate = parseRate(typed.join(''));
      outcome = Number.isSafeInteger(rate) && rate > 0;
    } catch (error) {
      outcome = error.code === 'USAGE' && !/undefined|NaN/.test(error.hint);
    }
    expect(outcome).toBe(true);
  });
  fc.assert(property, { seed: 1, numRuns: 3000 });
});

test('a rate may come from a flag, the environment or the configuration file', () => {
  const env = { DIRECT_BACKUP_MAX_UPLOAD_RATE: '2 MiB/sec' };
  expect(resolveSettings(['maxReadRate', 'maxUploadRate'], { maxReadRate: ['20MBps'] }, env)).toEqual({
    maxReadRate: 20e6,
    maxUploadRate: 2 * 2 ** 20,
  });
  const bytes = Buffer.from('max-read-rate = 20_000_000\nmax-upload-rate = "5 mb/s"\nmax-read-iops = 200');
  const push = COMMANDS.find(({ name }) => name === 'push');
  expect(
    applyConfig(push, { files: [{ path: '/c.toml', bytes }], given: {}, flags: {}, commands: COMMANDS }).settings,
  ).toEqual({
    maxReadRate: 20e6,
    maxUploadRate: 5e6,
    maxReadIops: 200,
  });
});
