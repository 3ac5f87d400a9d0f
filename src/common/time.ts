// PostgreSQL keeps time in microseconds, and so does a recovery target. Date stops at milliseconds.
const ISO_WITH_OFFSET = /^(\d{4}-\d\d-\d\d)[T ](\d\d:\d\d(?::\d\d)?)(?:\.(\d+))? ?(Z|[+-]\d\d)(?::?(\d\d))?$/;

/** Microseconds since 1970; null unless it is a valid Date, or ISO 8601 with an offset. */
export function parseTimestamp(time: Date | string): number | null {
  if (time instanceof Date) return Number.isNaN(time.getTime()) ? null : time.getTime() * 1000;
  const [, date, clock, fraction = '', hours, minutes = '00'] = ISO_WITH_OFFSET.exec(time) ?? [];
  if (date === undefined) return null;
  const ms = Date.parse(`${date}T${clock}${hours === 'Z' ? 'Z' : `${hours}:${minutes}`}`);
  // Date.parse turns 30 February into a day of March.
  if (Number.isNaN(ms) || new Date(`${date}T00:00Z`).toISOString().slice(0, 10) !== date) return null;
  return ms * 1000 + Number(fraction.padEnd(6, '0').slice(0, 6));
}

/** ISO 8601 in UTC, with microseconds where there are any. */
export function formatTimestamp(timeUs: number): string {
  const ms = Math.floor(timeUs / 1000);
  const micros = timeUs - ms * 1000;
  return new Date(ms).toISOString().replace('Z', `${micros > 0 ? String(micros).padStart(3, '0') : ''}Z`);
}

/** For a message or a setting, in the form that `list` prints. */
export function describeTimestamp(timeUs: number): string {
  return formatTime(formatTimestamp(timeUs));
}

/** A time that this program stored. */
export function timestampOf(iso: string): number {
  return Date.parse(iso) * 1000;
}

const UNITS = [
  ['d', 86_400],
  ['h', 3600],
  ['min', 60],
  ['s', 1],
] as const;

/**
 * An ISO 8601 time as PostgreSQL writes it, and as `--to-time` takes it. It keeps all its digits, because one that is
 * rounded may lie outside what can be recovered.
 */
export function formatTime(iso: string): string {
  return iso.replace('T', ' ').replace('Z', '+00');
}

/** In its two largest units, as an option takes it: `45s`, `26h`, `3d 4h`. */
export function formatAge(seconds: number): string {
  // Limits of up to two days are thought of in hours.
  const at = UNITS.findIndex(([unit, size]) => seconds >= (unit === 'd' ? 2 * size : size));
  const [large, small] = at < 0 ? [] : UNITS.slice(at);
  if (!large) return '0s';
  const rest = small ? Math.floor((seconds % large[1]) / small[1]) : 0;
  return `${Math.floor(seconds / large[1])}${large[0]}${small && rest > 0 ? ` ${rest}${small[0]}` : ''}`;
}
