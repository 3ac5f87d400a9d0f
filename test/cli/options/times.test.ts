import fc from 'fast-check';
import { expect, onTestFinished, test, vi } from 'vitest';
import { parseTime } from '../../../src/cli/options/time/parse-time.js';
import { formatOffset, localZone } from '../../../src/cli/options/time/time-zone.js';
import { formatTime } from '../../../src/cli/output/format.js';
import { refusal } from '../refusal.js';

const SEEDED = { seed: 20_261_018, numRuns: 500 };
const NOW_MS = Date.parse('2026-12-30T08:00:00Z');
const inBerlin = (text) => read(text, 'Europe/Berlin', ['Europe/Berlin']);
const seconds = fc.integer({ min: Date.UTC(2000, 0) / 1000, max: Date.UTC(2037, 0) / 1000 });
// Swedish dates are written as ISO 8601 has them.
const clockIn = (timeZone, ms) => new Date(ms).toLocaleString('sv-SE', { timeZone });

function read(text: string, host: string | null, database: string[] | null): string {
  const { iso } = parseTime(text, () => host, NOW_MS);
  return typeof iso === 'string' ? iso : iso(database);
}

test.each([
  ['2026-10-18 02:30:00+08', '2026-10-18T02:30:00+08:00'],
  ['2026-10-18 02:30:00.123456+05:30', '2026-10-18T02:30:00.123456+05:30'],
  ['2026-10-18 02:30:00.05-03', '2026-10-18T02:30:00.05-03:00'],
  ['2026-10-18T02:30:00,123456789-00:30', '2026-10-18T02:30:00.123456-00:30'],
  ['2026-10-18T02:30:00.000Z', '2026-10-18T02:30:00.000+00:00'],
  ['20261018T023000+0800', '2026-10-18T02:30:00+08:00'],
  ['  2026-10-18  2:30 utc ', '2026-10-18T02:30:00+00:00'],
  ['2026/1/8 02:30 -0700', '2026-01-08T02:30:00-07:00'],
  ['2026-10-18 12:30 am GMT', '2026-10-18T00:30:00+00:00'],
  ['2026-10-18 2:30PM America/New_York', '2026-10-18T14:30:00-04:00'],
  ['2026-10-18 02:30 asia/kathmandu', '2026-10-18T02:30:00+05:45'],
  ['2026-10-18 Japan', '2026-10-18T00:00:00+09:00'],
  ['2028-02-29 +08', '2028-02-29T00:00:00+08:00'],
  // PostgreSQL's log, and its other date style
  ['2026-12-29 14:30:00.123 CET', '2026-12-29T14:30:00.123+01:00'],
  ['2026-10-25 02:30:00 CEST', '2026-10-25T02:30:00+02:00'],
  ['2026-10-25 02:30:00 cet', '2026-10-25T02:30:00+01:00'],
  ['2026-12-29 14:30:00 EST', '2026-12-29T14:30:00-05:00'],
  ['2026-07-01 14:30:00 BST', '2026-07-01T14:30:00+01:00'],
  ['2026-12-29 14:30:00 NZDT', '2026-12-29T14:30:00+13:00'],
  ['2026-12-29 14:30:00.123 -03', '2026-12-29T14:30:00.123-03:00'],
  ['Tue Dec 29 14:30:00.123456 2026 JST', '2026-12-29T14:30:00.123456+09:00'],
  // date, in the C, American and British locales and with -R
  ['Wed Dec  9 14:30:00 UTC 2026', '2026-12-09T14:30:00+00:00'],
  ['Tue Dec 29 14:30:00 +0545 2026', '2026-12-29T14:30:00+05:45'],
  ['Tue Dec 29 02:30:00 PM MSK 2026', '2026-12-29T14:30:00+03:00'],
  ['Tue 29 Dec 2026 02:30:00 PM UTC', '2026-12-29T14:30:00+00:00'],
  ['Tue 29 Dec 14:30:00 GMT 2026', '2026-12-29T14:30:00+00:00'],
  ['Tue, 29 Dec 2026 14:30:00 +0000', '2026-12-29T14:30:00+00:00'],
  // systemd
  ['Tue 2026-12-29 14:30:00 UTC', '2026-12-29T14:30:00+00:00'],
  ['Tue 2026-12-29 14:30:00 CET; 17h ago', '2026-12-29T14:30:00+01:00'],
  ['Dec 29 14:30:00 UTC', '2026-12-29T14:30:00+00:00'],
  // Go, JavaScript, Java and web servers
  ['2026-12-29 14:30:00.123456789 +0000 UTC m=+0.000012', '2026-12-29T14:30:00.123456+00:00'],
  ['2026-12-29 14:30:00 +0800 CST', '2026-12-29T14:30:00+08:00'],
  ['2026-12-29 14:30:00 -0300 -03', '2026-12-29T14:30:00-03:00'],
  ['Tue Dec 29 2026 14:30:00 GMT+0100 (Central European Standard Time)', '2026-12-29T14:30:00+01:00'],
  ['2026-12-29 14:30 UTC+05:30', '2026-12-29T14:30:00+05:30'],
  ['29/Dec/2026:14:30:00 -0500', '2026-12-29T14:30:00-05:00'],
  // People
  ['December 29th, 2026 at 2\u202fp.m. UTC', '2026-12-29T14:00:00+00:00'],
  ['10 minutes ago', '2026-12-30T07:50:00.000+00:00'],
  ['1h 30m ago', '2026-12-30T06:30:00.000+00:00'],
  ['an hour ago', '2026-12-30T07:00:00.000+00:00'],
  ['@1798554600', '2026-12-29T14:30:00+00:00'],
  ['@1798554600.000001', '2026-12-29T14:30:00.000001+00:00'],
])('"%s" is %s, whatever the zones of the host and the database', (text, iso) => {
  expect(parseTime(text, () => null, NOW_MS).iso).toBe(iso);
});

test('a time with no zone takes the offset that the local zone had on that day', () => {
  expect(inBerlin('2026-07-01 02:30')).toBe('2026-07-01T02:30:00+02:00');
  expect(inBerlin('2026-12-01')).toBe('2026-12-01T00:00:00+01:00');
  expect(inBerlin('29 Dec 2026 2pm')).toBe('2026-12-29T14:00:00+01:00');
});

test('a date with no year is the latest that has come', () => {
  expect(parseTime('Dec 31 23:00:00 UTC', undefined, Date.UTC(2027, 0, 2)).iso).toBe('2026-12-31T23:00:00+00:00');
});

test.each([
  ['2026-12-29 14:30', 'UTC', ['Europe/London', 'GMT', 'Etc/UTC', 'UTC0'], '+00:00'],
  ['2026-12-29 14:30', 'CET', ['posix/Europe/Paris', 'europe/rome', '1', '<+01>-01'], '+01:00'],
  ['2026-12-29 14:30 CST', 'UTC', ['PRC'], '+08:00'],
  ['2026-12-29 14:30 CST', 'Asia/Taipei', null, '+08:00'],
  ['2026-07-01 14:30 CST', 'UTC', ['America/Mexico_City'], '-06:00'],
  ['2026-12-29 14:30 PST', 'UTC', ['US/Pacific'], '-08:00'],
  ['2026-07-01 14:30 IST', 'Europe/Dublin', ['UTC'], '+01:00'],
  ['2026-12-29 14:30 IST', 'Europe/Dublin', ['Asia/Kolkata'], '+05:30'],
  ['2026-07-01 14:30 MST', 'UTC', ['America/Phoenix'], '-07:00'],
])('"%s" on a host in %s, of a database in %j, is at %s', (text, host, database, offset) => {
  expect(read(text, host, database)).toBe(`${text.slice(0, 10)}T14:30:00${offset}`);
});

test.each([
  ['2026-07-01 14:30', 'UTC', ['UTC', 'Europe/London'], /\(UTC\) differs from .* \(Europe\/London\)/],
  ['2026-12-29 14:30', 'Asia/Dubai', ['UTC+4'], /\(Asia\/Dubai\) differs from .* \(UTC\+4\)/],
  ['2026-12-29 14:30', 'UTC', ['localtime'], /does not tell .* \(localtime\)/],
  ['2026-12-29 14:30', 'UTC', null, /does not tell/],
  ['2026-12-29 14:30 CST', 'Asia/Shanghai', ['America/Chicago'], /CST is an abbreviation of several/],
  // These have the offset of one meaning, under another name.
  ['2026-12-29 14:30 CST', 'Asia/Singapore', ['America/New_York'], /CST is an abbreviation of several/],
  ['2026-12-29 14:30 IST', 'Europe/Berlin', ['Europe/Athens'], /IST is an abbreviation of several/],
  ['2026-07-01 14:30 CET', 'Europe/Berlin', ['Europe/Berlin'], /do not show CET on that day/],
])('"%s" on a host in %s, of a database in %j, is refused with spellings that work', (text, host, database, cause) => {
  const { message, hint } = refusal(() => read(text, host, database));
  expect(message).toMatch(cause);
  const spellings = hint.match(/\d{4}-\S+ [\d:]+(?:[+-][\d:]+| \w+\/\w+)/g);
  for (const spelling of spellings) expect(parseTime(spelling).iso).toContain(`${text.slice(0, 10)}T14:30:00`);
});

test.each([
  ['01/02/2026 02:30', 'order of day and month', 'write 2026-01-02 02:30 or 2026-02-01 02:30'],
  ['18.10.2026', 'order of day and month', 'write 2026-10-18'],
  ['2026-18-10 02:30', 'no month 18', 'did you mean 2026-10-18 02:30?'],
  ['2026-02-30 02:30Z', 'days 1 to 28', 'did you mean 2026-02-28 02:30Z?'],
  ['0226-10-18', 'year 226', 'write the year first'],
  ['yesterday', 'not a date and time', 'write the year first'],
  ['1792290600', 'not a date and time', 'write @1792290600'],
  ['Mon Dec 29 14:30:00 UTC 2026', 'is a Tuesday, not a Monday', 'check the date'],
  ['31 Nov 2026 14:30', 'days 1 to 30', '2026-11-30 14:30'],
  ['2 months ago', 'differ in length', 'count days'],
  ['10 ago', 'no unit', '10h'],
  ['2026-10-18-02:30', 'not a time of day', '2026-10-18 02:30:00'],
  ['2026-10-18 02.30', 'not a time of day', '2026-10-18 02:30:00'],
  ['2026-10-18 02:30.5', 'not a time of day', '2026-10-18 02:30:00'],
  ['2026-10-18 24:00+08', '23:59:59', 'did you mean 2026-10-19 00:00:00+08?'],
  ['2026-10-18 14:30 pm', 'from 1 to 12', 'did you mean 2026-10-18 14:30:00?'],
  ['2026-10-18 02:30+80', 'not an offset', 'up to 15:59'],
  ['2026-10-18 02:30+530', 'not an offset', '+05:30'],
  ['2026-10-18 02:30 CST', 'abbreviation', 'America/Chicago or 2026-10-18 02:30:00 Asia/Shanghai'],
  ['2026-10-18 02:30 XYZT', 'abbreviation', 'write an offset'],
  ['2026-10-18 02:30 UTC+8', 'Greenwich', '2026-10-18 02:30:00+08:00'],
  ['2026-10-18 02:30 Europe/Berln', 'not a time zone', 'did you mean 2026-10-18 02:30:00 Europe/Berlin?'],
  ['2026-10-18 02:30 New York', 'not a time zone', 'America/New_York'],
  ['2026-10-25 02:30', 'twice', '02:30:00+02:00 (the first time) or 2026-10-25 02:30:00+01:00 (the second)'],
  ['2026-03-29 02:30', 'skip', '01:30:00+01:00 (before the change) or 2026-03-29 03:30:00+02:00 (after it)'],
  ['2026-09-06 America/Santiago', 'skip', '2026-09-06 01:00:00-03:00'],
])('"%s" is refused with the cause and a spelling that works', (text, cause, spelling) => {
  const { message, hint } = refusal(() => inBerlin(text));
  expect({ message, hint }).toEqual({
    message: expect.stringContaining(cause),
    hint: expect.stringContaining(spelling),
  });
});

test.each([
  ['Asia/Tokyo', 'Asia/Tokyo'],
  [':/usr/share/zoneinfo/Europe/Berlin', 'Europe/Berlin'],
  ['Mars/Olympus', null],
  ['CST-8', null],
  ['CET-1CEST,M3.5.0,M10.5.0/3', null],
])('with TZ=%s, the local zone is %s', (variable, zone) => {
  onTestFinished(() => void vi.unstubAllEnvs());
  vi.stubEnv('TZ', variable);
  expect(localZone()).toBe(zone);
});

test('a local zone that has no name matters only to a time without a zone', () => {
  expect(refusal(() => read('2026-10-18 02:30', null, ['UTC'])).message).toContain('TZ');
  expect(parseTime('2026-10-18 02:30Z', () => null).iso).toBe('2026-10-18T02:30:00+00:00');
});

test('any moment at any offset keeps its microseconds, and reads back from how it is printed', () => {
  const parts = [seconds, fc.nat(999_999), fc.integer({ min: -959, max: 959 }), fc.constantFrom('T', ' ')];
  const property = fc.property(...parts, fc.constantFrom('', ':'), (second, micros, minutes, separator, colon) => {
    const fraction = `.${String(micros).padStart(6, '0')}`;
    const clock = clockIn('UTC', (second + minutes * 60) * 1000).replace(' ', separator);
    const iso = inBerlin(clock + fraction + formatOffset(minutes).replace(':', colon));
    expect(iso).toContain(fraction);
    expect(Date.parse(iso.replace(fraction, ''))).toBe(second * 1000);
    expect(inBerlin(formatTime(iso))).toBe(iso);
  });
  fc.assert(property, SEEDED);
});

test('what the clocks of a zone show is that moment, or is refused with that moment as one of two', () => {
  const anywhere = fc.tuple(fc.constantFrom(...Intl.supportedValuesOf('timeZone')), seconds);
  const changes = [
    ['Europe/Berlin', '2026-10-25T01:00Z'],
    ['America/New_York', '2026-03-08T07:00Z'],
    ['Australia/Lord_Howe', '2026-04-04T15:00Z'],
    ['Pacific/Apia', '2011-12-30T10:00Z'],
  ];
  const nearChange = fc
    .tuple(fc.constantFrom(...changes), fc.integer({ min: -7200, max: 7200 }))
    .map(([[zone, at], shift]) => [zone, Date.parse(at) / 1000 + shift]);
  let repeated = 0;
  const property = fc.property(fc.oneof(anywhere, nearChange), ([zone, second]) => {
    const clock = clockIn(zone, second * 1000);
    let spellings = [`${clock} ${zone}`];
    if ([-3600, -1800, 1800, 3600].some((shift) => clockIn(zone, (second + shift) * 1000) === clock)) {
      spellings = refusal(() => inBerlin(`${clock} ${zone}`)).hint.match(/\d{4}-\S+ \S+/g);
      repeated++;
    }
    expect(spellings.map((text) => Date.parse(inBerlin(text)))).toContain(second * 1000);
  });
  fc.assert(property, SEEDED);
  expect(repeated).toBeGreaterThan(10);
});

test('a time with a slip in it is a real moment or a usage error', () => {
  const valid = fc.constantFrom(
    '2026-10-18 02:30:00.123456+08',
    '20261018T0230Z',
    '01/02/2026',
    '2026-10-18 Asia/Tokyo',
    'Tue Dec 29 14:30:00 CET 2026',
    '@1798554600.5',
    '10 minutes ago',
  );
  const slip = fc.string({ unit: fc.constantFrom(...'0129-+:./ TZapm\n'), maxLength: 3 });
  const property = fc.property(valid, fc.nat(28), fc.nat(3), slip, (text, at, removed, inserted) => {
    let iso: string;
    try {
      iso = inBerlin(text.slice(0, at) + inserted + text.slice(at + removed));
    } catch (error) {
      expect(error).toMatchObject({ code: 'USAGE', hint: expect.not.stringMatching(/undefined|NaN/) });
      return;
    }
    expect(iso).toMatch(/^\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d{1,6})?[+-]\d\d:\d\d$/);
    expect(Date.parse(iso)).not.toBeNaN();
  });
  fc.assert(property, { ...SEEDED, numRuns: 2000 });
});
