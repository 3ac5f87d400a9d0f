// The ways in which programs print a date and time, brought to the one that wall-clock.ts reads.
import { usageError } from './usage-error.js';

const DAY_MS = 24 * 3600_000;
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
