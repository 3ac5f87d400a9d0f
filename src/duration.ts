import { BackupError, toBackupError } from './errors.js';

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
const PART = /(\d+(?:\.\d+)?|\.\d+)\s*([a-z]+)\s*/gy;
const EXAMPLES = 'write a number and a unit, such as 30s, 90min, 6h, 14d or 2 weeks';

/** Milliseconds, or text as people type it: `14d`, `90 min`, `2 weeks`, `1h30m`. */
export type Duration = number | string;

/** Milliseconds. A refusal says what is wrong with the value; the caller adds what it was given for. */
export function parseDuration(duration: Duration): number {
  const ms = typeof duration === 'number' ? duration : millisecondsIn(String(duration).trim().toLowerCase());
  if (!(ms >= 1)) throw refusal('it is not longer than zero', EXAMPLES);
  if (ms > DURATION_MS_MAX) throw refusal('it is too long', 'give less than 1000 years');
  return Math.round(ms);
}

/** A duration that may also be zero, which needs no unit. */
export function parseWait(wait: Duration): number {
  const text = String(wait).trim().toLowerCase();
  const isZero = /^0+(\.0+)?$/.test(text) || (typeof wait !== 'number' && millisecondsIn(text) === 0);
  return isZero ? 0 : parseDuration(wait);
}

function millisecondsIn(text: string): number {
  if (/^[\d.]+$/.test(text)) throw refusal('it has no unit', `add one, as in ${text}d or ${text}h`);
  const parts = [...text.matchAll(PART)];
  if (text === '' || parts.map(([part]) => part).join('') !== text) throw refusal('it is not a duration', EXAMPLES);
  const unitsMs = parts.map(([, , unit = '']) => UNITS.find(([spellings]) => spellings.test(unit))?.[1]);
  let total = 0;
  for (const [i, [, number, unit]] of parts.entries()) {
    // After hours or before seconds it can only be minutes.
    const isMinutes = unit === 'm' && (unitsMs[i - 1] === HOUR_MS || unitsMs[i + 1] === 1000);
    const unitMs = isMinutes ? 60_000 : unitsMs[i];
    if (unitMs !== undefined) total += Number(number) * unitMs;
    else if (unit === 'm') throw refusal('m can mean minutes or months', `write ${number}min or ${number}mo`);
    else throw refusal(`${unit} is not a unit of time`, hintFor(`${number}`, `${unit}`));
  }
  return total;
}

function hintFor(number: string, unit: string): string {
  const names = ['seconds', 'minutes', 'hours', 'days', 'weeks', 'months', 'years'];
  const meant = names.find((name) => name.startsWith(unit.slice(0, unit.startsWith('m') ? 2 : 1)));
  return meant ? `did you mean "${number} ${meant}"?` : EXAMPLES;
}

function refusal(message: string, hint: string): BackupError {
  return new BackupError('USAGE', message, { hint });
}

/** Milliseconds. A refusal names the option. */
export function readDuration(option: string, value: Duration, parse: (value: Duration) => number): number {
  try {
    return parse(value);
  } catch (error) {
    const { message, hint } = toBackupError(error);
    throw new BackupError('USAGE', `cannot use ${JSON.stringify(value)} for ${option}: ${message}`, { hint });
  }
}
