import { usageError } from '../../../common/errors.js';

/** A date and a time of day, in no zone yet. */
export interface WallClock {
  /** Whole seconds, counted as if the zone were UTC. */
  readonly ms: number;
  /** The digits after the decimal point, which a Date would cut to three. */
  readonly fraction: string;
}

export const MINUTE_MS = 60_000;
export const DAY_MS = 24 * 60 * MINUTE_MS;
const DATES = [/^(\d{4})-(\d\d?)-(\d\d?)(?!\d)/, /^(\d{4})\/(\d\d?)\/(\d\d?)(?!\d)/, /^(\d{4})(\d\d)(\d\d)(?!\d)/];
const YEAR_LAST = /^(\d\d?)[-/.](\d\d?)[-/.](\d{4}|\d\d)(?!\d)(.*)$/s;
const TIMES = [
  /^(?:T|\s+)(\d\d?):(\d\d)(?::(\d\d)(?:[.,](\d+))?)?(?:\s*([ap])\.?m\b\.?)?/i,
  /^\s+(\d\d?)()()()\s*([ap])\.?m\b\.?/i,
  /^T(\d\d)(\d\d)(?:(\d\d)(?:[.,](\d+))?)?/i,
];
// Without the space, the 02:30 of 2026-10-18-02:30 would pass for an offset.
const AFTER_DATE = /^(?:$|\s+[a-z+-])/i;
const AFTER_TIME = /^\s*(?:$|[a-z+-])/i;
const EXAMPLE = 'write the year first, as in 2026-10-18 02:30:00+08 or 2026-10-18 02:30 Europe/Berlin';
// Microseconds since 1970 are exact in a JavaScript number until 2255.
const YEARS = { first: 1970, last: 2200 };
// PostgreSQL's commit times are in microseconds, so no commit lies between a finer time and the one it is cut to.
const FRACTION_DIGITS = 6;

/** Reads the date and time at the start of `text`; `rest` is the zone, if any. A date alone is its first moment. */
export function readWallClock(text: string): { clock: WallClock; rest: string } {
  const date = firstMatch(DATES, text);
  if (!date) throw explainDate(text);
  const [, year = 0, month = 0, day = 0] = date.map(Number);
  const afterDate = text.slice(date[0].length);
  const midnightMs = midnightOf(year, month, day, afterDate);

  const time = firstMatch(TIMES, afterDate);
  const rest = afterDate.slice(time?.[0].length ?? 0);
  if (!(time ? AFTER_TIME : AFTER_DATE).test(rest)) {
    throw usageError(
      'what follows the date is not a time of day',
      `write hours and minutes with a colon, as in ${formatDate(year, month, day)} 02:30:00`,
    );
  }
  const fraction = (time?.[4] ?? '').slice(0, FRACTION_DIGITS);
  return { clock: { ms: time ? addTimeOfDay(midnightMs, time, rest) : midnightMs, fraction }, rest: rest.trim() };
}

/** `2026-10-18 02:30:00.123456`. */
export function formatWallClock({ ms, fraction }: WallClock): string {
  return new Date(ms).toISOString().slice(0, 19).replace('T', ' ') + (fraction && `.${fraction}`);
}

function midnightOf(year: number, month: number, day: number, rest: string): number {
  if (year < YEARS.first || year > YEARS.last) {
    throw usageError(`the year ${year} is not between ${YEARS.first} and ${YEARS.last}`, EXAMPLE);
  }
  if (month < 1 || month > 12) {
    const swapped = isDate(year, day, month) ? `did you mean ${formatDate(year, day, month)}${rest}?` : EXAMPLE;
    throw usageError(`there is no month ${month}`, swapped);
  }
  if (!isDate(year, month, day)) {
    const days = daysIn(year, month);
    throw usageError(
      `month ${month} of ${year} has the days 1 to ${days}`,
      `did you mean ${formatDate(year, month, day < 1 ? 1 : days)}${rest}?`,
    );
  }
  return Date.UTC(year, month - 1, day);
}

function addTimeOfDay(midnightMs: number, time: RegExpExecArray, rest: string): number {
  const [typedHour = 0, minute = 0, second = 0] = time.slice(1, 4).map((digits) => Number(digits ?? 0));
  const half = time[5]?.toLowerCase();
  const hour = half && typedHour <= 12 ? (typedHour % 12) + (half === 'p' ? 12 : 0) : typedHour;
  const ms = midnightMs + ((hour * 60 + minute) * 60 + second) * 1000;
  const hint = `did you mean ${formatWallClock({ ms, fraction: '' })}${rest}?`;
  if (half && (typedHour < 1 || typedHour > 12)) throw usageError(`with ${half}m, hours go from 1 to 12`, hint);
  if (hour > 23 || minute > 59 || second > 59) throw usageError('a time of day goes from 00:00:00 to 23:59:59', hint);
  return ms;
}

function explainDate(text: string): Error {
  const match = YEAR_LAST.exec(text);
  if (!match) return usageError('it is not a date and time', EXAMPLE);
  const [, first = 0, second = 0, typedYear = 0] = match.map(Number);
  const year = typedYear < 100 ? 2000 + typedYear : typedYear;
  const reading = (month: number, day: number): string[] =>
    isDate(year, month, day) ? [formatDate(year, month, day) + match[4]] : [];
  const readings = [...new Set([...reading(first, second), ...reading(second, first)])];
  return usageError(
    'unless the year comes first, the order of day and month differs between countries',
    readings.length > 0 ? `write ${readings.join(' or ')}` : EXAMPLE,
  );
}

function firstMatch(patterns: readonly RegExp[], text: string): RegExpExecArray | undefined {
  return patterns.map((pattern) => pattern.exec(text)).find((match) => match !== null);
}

function isDate(year: number, month: number, day: number): boolean {
  return month >= 1 && month <= 12 && day >= 1 && day <= daysIn(year, month);
}

function daysIn(year: number, month: number): number {
  return new Date(Date.UTC(year, month, 0)).getUTCDate();
}

function formatDate(year: number, month: number, day: number): string {
  return new Date(Date.UTC(year, month - 1, day)).toISOString().slice(0, 10);
}

// The ways in which programs print a date and time, brought to the one that wall-clock.ts reads.

const MONTHS = 'january february march april may june july august september october november december'.split(' ');
const WEEKDAYS = ['Sunday', 'Monday', 'Tuesday', 'Wednesday', 'Thursday', 'Friday', 'Saturday'];
/** Go's monotonic reading, JavaScript's name for the zone, and the age that `systemctl status` adds. */
const AFTERTHOUGHT = / m=[+-][\d.]+$|(?<=\d{4}) \([a-z ]+\)$|; [\w ]+ ago$/i;
const DAY = '(?<day>\\d\\d?)(?:st|nd|rd|th)?';
const MONTH = '(?<month>[a-z]{3,9})\\.?';
const NAMED_DATES = [`${DAY}[ /-]${MONTH}`, `${MONTH} ${DAY}`].map(
  (date) => new RegExp(`^${date}(?:,?[ /-](?<year>\\d{4}))?(?:$|,? (?:at )?|(?<=\\d{4}):)(?<rest>.*)$`, 'i'),
);
/** `date` puts the year after the zone, and PostgreSQL's own date style before it. */
const LATE_YEAR = / (\d{4})(?= |$)/;

export interface YearFirst {
  readonly text: string;
  /** From 0 for Sunday, if one was named. */
  readonly weekday: number | null;
}

/** Rewrites `Tue Dec 29 14:30:00 UTC 2026` and the like as `2026-12-29 14:30:00 UTC`. Leaves the rest as it is. */
export function yearFirst(typed: string, nowMs: number): YearFirst {
  const whole = typed.trim().replace(/\s+/g, ' ').replace(AFTERTHOUGHT, '');
  const [first = '', word = ''] = /^([a-z]{3,9})[.,]? /i.exec(whole) ?? [];
  const weekday = word === '' ? -1 : WEEKDAYS.findIndex((name) => name.toLowerCase().startsWith(word.toLowerCase()));
  const text = weekday < 0 ? whole : whole.slice(first.length);
  return { text: withMonthNumber(text, nowMs), weekday: weekday < 0 ? null : weekday };
}

/** A weekday that does not fit shows a slip in the date. */
export function checkWeekday(weekday: number | null, dayMs: number): void {
  const date = new Date(dayMs);
  if (weekday === null || weekday === date.getUTCDay()) return;
  throw usageError(
    `${date.toISOString().slice(0, 10)} is a ${WEEKDAYS[date.getUTCDay()]}, not a ${WEEKDAYS[weekday]}`,
    'check the date, or leave the weekday out',
  );
}

function withMonthNumber(text: string, nowMs: number): string {
  const found = NAMED_DATES.map((pattern) => pattern.exec(text)?.groups).find(Boolean);
  const { day = '', month: name = '', year: earlyYear, rest = '' } = found ?? {};
  const month = MONTHS.findIndex((known) => known.startsWith(name.toLowerCase())) + 1;
  if (!found || month === 0) return text;
  const year = earlyYear ?? LATE_YEAR.exec(rest)?.[1] ?? latestYearOf(month, Number(day), nowMs);
  return `${year}-${month}-${day} ${earlyYear ? rest : rest.replace(LATE_YEAR, '')}`.trimEnd();
}

/** The journal and syslog print no year. Somewhere it is a day later than in UTC. */
function latestYearOf(month: number, day: number, nowMs: number): number {
  const year = new Date(nowMs + DAY_MS).getUTCFullYear();
  return Date.UTC(year, month - 1, day) <= nowMs + DAY_MS ? year : year - 1;
}
