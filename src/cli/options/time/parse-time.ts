import { parseShortDuration } from '../../../common/duration.js';
import { usageError } from '../../../common/errors.js';
import type { TimeInZones } from '../../../recovery/target.js';
import { formatTime } from '../../output/format.js';
import { parseFrom } from '../values.js';
import {
  certainOffset,
  formatOffset,
  isAbbreviation,
  localZone,
  offsetInZone,
  offsetOfSetting,
  offsetOfWallClock,
  settledOffset,
  zoneOfSetting,
} from './time-zone.js';
import { checkWeekday, formatWallClock, MINUTE_MS, readWallClock, type WallClock, yearFirst } from './wall-clock.js';

export interface TypedTime {
  readonly text: string;
  /** ISO 8601 with a numeric offset and up to six decimals, or how to get that once the database's zones are known. */
  readonly iso: string | TimeInZones;
}

/** A moment as people type it and programs print it: `2026-10-18 02:30:00.123456+08`, `10 minutes ago`, `@1792290600`. */
export function parseTime(text: string, zoneOfHost: () => string | null = localZone, nowMs = Date.now()): TypedTime {
  const { text: ordered, weekday } = yearFirst(countedTime(text.trim(), nowMs) ?? text, nowMs);
  const { clock, rest: zone } = readWallClock(ordered);
  checkWeekday(weekday, clock.ms);
  const at = (offset: number): string => formatWallClock(clock).replace(' ', 'T') + formatOffset(offset);
  if (zone === '') return { text, iso: (zones) => at(sharedOffset(clock, zoneOfHost(), zones)) };
  const offset = isAbbreviation(zone) ? certainOffset(clock, zone) : offsetOfWallClock(clock, zone);
  if (offset !== null) return { text, iso: at(offset) };
  return {
    text,
    iso: (zones) => at(settledOffset(clock, zone, [zoneOfHost() ?? [], (zones ?? []).map(zoneOfSetting)].flat())),
  };
}

/** --to-time, or another such `flag`, as the library takes it. What it was read as is noted before the work starts, unless it had an offset. */
export function targetTime(
  typed: TypedTime | undefined,
  note: (text: string) => void,
  flag = '--to-time',
): TypedTime['iso'] | undefined {
  if (typed === undefined) return undefined;
  const { text, iso } = typed;
  const noted = (time: string): string => {
    if (!/^\s*\d{4}.*(Z|UTC|GMT|[+-][\d:]+)\s*$/i.test(text) || typeof iso !== 'string')
      note(`${flag} is read as ${formatTime(time)}`);
    return time;
  };
  return typeof iso === 'string' ? noted(iso) : (zones) => noted(parseFrom(flag, text, () => iso(zones)));
}

/** ISO 8601 for a time that is counted from 1970 or back from now, and null for any other. */
function countedTime(text: string, nowMs: number): string | null {
  const [, seconds, fraction = ''] = /^@(\d{1,11})(\.\d+)?$/.exec(text) ?? [];
  if (seconds !== undefined) return new Date(Number(seconds) * 1000).toISOString().replace('.000', fraction);
  if (/^\d{10}(\.\d+)?$/.test(text))
    throw usageError('it is not a date and time', `for seconds since 1970, write @${text}`);
  const [, age] = /^([^;]*)\sago$/i.exec(text) ?? [];
  if (age === undefined) return null;
  if (/\d\s*(mo|y)|^p[^t]*m/i.test(age))
    throw usageError('months and years differ in length', 'count days, or write the date');
  return new Date(nowMs - parseShortDuration(age.replace(/^an?\s/i, '1 '))).toISOString();
}

/** A time without a zone was read off this host's clock or the database's, so the two have to agree. */
function sharedOffset(clock: WallClock, host: string | null, zones: readonly string[] | null): number {
  const shown = formatWallClock(clock);
  const spell = (zone: string): string => {
    const offset = offsetOfSetting(zone, clock.ms);
    return /^[a-z_]+\/[\w/]+$/i.test(zone) || offset === null ? `${shown} ${zone}` : shown + formatOffset(offset);
  };
  if (host === null) {
    throw usageError(
      'it has no zone, and the local one (TZ) is not an IANA name such as Europe/Berlin',
      `add an offset or a zone, as in ${shown} UTC`,
    );
  }
  const unknown = zones?.find((zone) => offsetOfSetting(zone, clock.ms) === null);
  if (zones === null || unknown !== undefined) {
    throw usageError(
      `it has no zone, and the backup does not tell whether the database's${unknown ? ` (${unknown})` : ''} is this host's (${host})`,
      `add an offset or a zone, as in ${spell(host)}`,
    );
  }
  const offset = offsetInZone(clock, host);
  const others = zones.filter((zone) => offsetOfSetting(zone, clock.ms - offset * MINUTE_MS) !== offset);
  if (others.length === 0) return offset;
  throw usageError(
    `it has no zone, and this host's (${host}) differs from the database's (${others.join(', ')})`,
    `write ${others.map(spell).join(' or ')} for the database's time, or ${spell(host)} for this host's`,
  );
}
