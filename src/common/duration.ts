import { toBackupError, usageError } from './errors.js';

const HOUR_MS = 3600_000;
const DAY_MS = 24 * HOUR_MS;
const UNITS: readonly (readonly [spellings: RegExp, ms: number])[] = [
  [/^(ms|milliseconds?)$/, 1],
  [/^(s|secs?|seconds?)$/, 1000],
  [/^(mins?|minutes?)$/, 60_000],
  [/^(h|hrs?|hours?)$/, HOUR_MS],
  [/^(d|days?)$/, DAY_MS],
  [/^(w|wks?|weeks?)$/, 7 * DAY_MS],
  // Each at its longest, so that what is kept for a month is there on the same day of the next.
  [/^(mo|mons?|months?)$/, 31 * DAY_MS],
  [/^(y|yrs?|years?)$/, 366 * DAY_MS],
];
const DURATION_MS_MAX = 1000 * 366 * DAY_MS;
const PART = /(\d+(?:\.\d+)?|\.\d+)\s*([a-z]+)(?:,?\s+and\s+(?=\d)|,\s*(?=\d)|\s*)/gy;
const CLOCK = /(?<=^|[a-z,]\s+)(\d+):([0-5]\d):([0-5]\d(?:\.\d+)?)$/;
const ISO_8601 = /^p(?=.)((?:[\d.]+[ymwd])*)(?:t((?:[\d.]+[hms])+))?$/;
const EXAMPLES = 'write a number and a unit, such as 30s, 90min, 6h, 14d or 2 weeks';

/** Milliseconds, or text as people type it: `14d`, `90 min`, `1 week, 2 days`, `1h30m`, `01:30:00`, `PT30M`. */
export type Duration = number | string;

/**
 * Milliseconds, where months make sense, so that a lone `m` is ambiguous. A refusal says what is wrong with the value;
 * the caller adds what it was given for.
 */
export function parseDuration(duration: Duration): number {
  return positive(typeof duration === 'number' ? duration : millisecondsIn(duration, false));
}

/** The same where months make no sense: `30m` is minutes. */
export function parseShortDuration(duration: Duration): number {
  return positive(typeof duration === 'number' ? duration : millisecondsIn(duration, true));
}

/** A short duration that may also be zero, which needs no unit. */
export function parseWait(wait: Duration): number {
  const isZero =
    /^0+(\.0+)?$/.test(String(wait).trim()) || (typeof wait !== 'number' && millisecondsIn(wait, true) === 0);
  return isZero ? 0 : parseShortDuration(wait);
}

function positive(ms: number): number {
  if (!(ms >= 1)) throw usageError('it is not longer than zero', EXAMPLES);
  if (ms > DURATION_MS_MAX) throw usageError('it is too long', 'give less than 1000 years');
  return Math.round(ms);
}

function millisecondsIn(typed: string, isShort: boolean): number {
  const text = withUnits(String(typed).trim().toLowerCase(), isShort);
  const parts = [...text.matchAll(PART)];
  if (text === '' || parts.map(([part]) => part).join('') !== text) throw usageError('it is not a duration', EXAMPLES);
  const unitsMs = parts.map(([, , unit = '']) => UNITS.find(([spellings]) => spellings.test(unit))?.[1]);
  let total = 0;
  for (const [i, [, number, unit]] of parts.entries()) {
    // After hours or before seconds it can only be minutes.
    const isMinutes = unit === 'm' && (isShort || unitsMs[i - 1] === HOUR_MS || unitsMs[i + 1] === 1000);
    const unitMs = isMinutes ? 60_000 : unitsMs[i];
    if (unitMs !== undefined) total += Number(number) * unitMs;
    else if (unit === 'm') throw usageError('m can mean minutes or months', `write ${number}min or ${number}mo`);
    else throw usageError(`${unit} is not a unit of time`, hintFor(`${number}`, `${unit}`));
  }
  return total;
}

/** Spells out the forms in which a number's place gives its unit. */
function withUnits(text: string, isShort: boolean): string {
  if (/^[\d.]+$/.test(text))
    throw usageError(
      'it has no unit',
      `add one, as in ${isShort ? `${text}s, ${text}min or ${text}h` : `${text}d or ${text}h`}`,
    );
  const [, larger, smaller] = /^(\d+):(\d\d)$/.exec(text) ?? [];
  if (larger !== undefined) {
    const hint = `write ${Number(larger)}h${smaller}min or ${Number(larger)}min${smaller}s`;
    throw usageError('it can mean hours and minutes, or minutes and seconds', hint);
  }
  const [, date, time = ''] = ISO_8601.exec(text) ?? [];
  if (date !== undefined) return date.replace('m', 'mo') + time.replace('m', 'min');
  return text.replace(CLOCK, '$1h$2min$3s');
}

function hintFor(number: string, unit: string): string {
  const names = ['seconds', 'minutes', 'hours', 'days', 'weeks', 'months', 'years'];
  const meant = names.find((name) => name.startsWith(unit.slice(0, unit.startsWith('m') ? 2 : 1)));
  return meant ? `did you mean "${number} ${meant}"?` : EXAMPLES;
}

/** Milliseconds. A refusal names the option. */
export function readDuration(option: string, value: Duration, parse: (value: Duration) => number): number {
  try {
    return parse(value);
  } catch (error) {
    const { message, hint } = toBackupError(error);
    throw usageError(`cannot use ${JSON.stringify(value)} for ${option}: ${message}`, hint);
  }
}
