import { formatTime } from '../time-text.js';

// PostgreSQL keeps time in microseconds, and so does a recovery target. Date stops at milliseconds.
const ISO_WITH_OFFSET = /^(\d{4}-\d\d-\d\d)[T ](\d\d:\d\d(?::\d\d)?)(?:\.(\d+))? ?(Z|[+-]\d\d)(?::?(\d\d))?$/;

/** Microseconds since 1970; null unless it is a valid Date, or ISO 8601 with an offset. */
export function parseMoment(time: Date | string): number | null {
  if (time instanceof Date) return Number.isNaN(time.getTime()) ? null : time.getTime() * 1000;
  const [, date, clock, fraction = '', hours, minutes = '00'] = ISO_WITH_OFFSET.exec(time) ?? [];
  if (date === undefined) return null;
  const ms = Date.parse(`${date}T${clock}${hours === 'Z' ? 'Z' : `${hours}:${minutes}`}`);
  // Date.parse turns 30 February into a day of March.
  if (Number.isNaN(ms) || new Date(`${date}T00:00Z`).toISOString().slice(0, 10) !== date) return null;
  return ms * 1000 + Number(fraction.padEnd(6, '0').slice(0, 6));
}

/** ISO 8601 in UTC, with microseconds where there are any. */
export function formatMoment(timeUs: number): string {
  const ms = Math.floor(timeUs / 1000);
  const micros = timeUs - ms * 1000;
  return new Date(ms).toISOString().replace('Z', `${micros > 0 ? String(micros).padStart(3, '0') : ''}Z`);
}

/** For a message or a setting, in the form that `list` prints. */
export function describeMoment(timeUs: number): string {
  return formatTime(formatMoment(timeUs));
}

/** A time that this program stored. */
export function momentOf(iso: string): number {
  return Date.parse(iso) * 1000;
}
