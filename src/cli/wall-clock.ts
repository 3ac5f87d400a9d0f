import { usageError } from './usage-error.js';

/** A date and a time of day, in no zone yet. */
export interface WallClock {
  /** Whole seconds, counted as if the zone were UTC. */
  readonly ms: number;
  /** The digits after the decimal point, which a Date would cut to three. */
  readonly fraction: string;
}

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
