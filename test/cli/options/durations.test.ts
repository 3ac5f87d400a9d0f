import { expect, test } from 'vitest';
import { resolveSettings } from '../../../src/cli/options/settings.js';
import { parseDuration } from '../../../src/common/duration.js';
import { refusal } from '../refusal.js';

const MINUTE = 60_000;
const DAY = 24 * 60 * MINUTE;

test.each([
  ['01:30:00', 90 * MINUTE],
  ['1 day 00:00:01.5', DAY + 1500],
  ['PT30M', 30 * MINUTE],
  ['P1M', 31 * DAY],
  ['P1MT1M', 31 * DAY + MINUTE],
  ['p2w', 14 * DAY],
  ['1 week, 2 days', 9 * DAY],
  ['1 hour and 30 minutes', 90 * MINUTE],
])('%j is read', (text, ms) => expect(parseDuration(text)).toBe(ms));

test.each(['1:30', '1:90:00', '1:00:00:00', 'P', 'PT', 'P1H', '1,5h', '1h,', '1h and', '1h-30min', '1 mnth 2d'])(
  '%j is refused',
  (text) => void refusal(() => parseDuration(text)),
);

test.each(['timeout', 'finishWithin', 'lockWait', 'interval', 'maxAge', 'maxWalAge'] as const)(
  '30m is minutes for %s',
  (name) => expect(resolveSettings([name], { [name]: ['30m'] }, {})).toEqual({ [name]: 30 * MINUTE }),
);

test.each(['keepWithin', 'keepWal', 'maxPackAge', 'maxDrillAge'] as const)('30m can be months for %s', (name) => {
  expect(refusal(() => resolveSettings([name], { [name]: ['30m'] }, {})).hint).toBe('write 30min or 30mo');
});
