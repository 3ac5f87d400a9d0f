import { usageError } from '../../../common/errors.js';
import { nearest } from '../values.js';
import { DAY_MS, formatWallClock, MINUTE_MS, type WallClock } from './wall-clock.js';

const OFFSET = /^([+-])(?:(\d\d?)(?::(\d\d))?|(\d\d)(\d\d))$/;
// The most that PostgreSQL takes.
const OFFSET_HOURS_MAX = 15;
/** Go prints the offset and then the zone's abbreviation, which for some zones is an offset too. */
const OFFSET_AND_NAME = /^([+-]\d{4}) (?:[a-z]{3,5}|[+-]\d{2,4})$/i;
/** As JavaScript, Java and Windows print it, with + for east. `UTC+8` is not among these: to TZ it is in the west. */
const PREFIXED_OFFSET = /^(?:UTC|GMT) ?([+-](?:\d\d:?\d\d|00?))$/i;

/** Minutes east of UTC when the clocks of `zone` show `clock`. The zone is an offset, UTC or an IANA name. */
export function offsetOfWallClock(clock: WallClock, zone: string): number {
  if (/^(Z|UTC|GMT)$/i.test(zone)) return 0;
  const shown = formatWallClock(clock);
  const numeric = (OFFSET_AND_NAME.exec(zone) ?? PREFIXED_OFFSET.exec(zone))?.[1] ?? zone;
  if (/^[+-]/.test(numeric)) return parseOffset(numeric, shown);
  // ICU has meanings of its own for many words of three letters.
  if (zone.length <= 3) throw explainZone(zone, shown);
  return offsetInZone(clock, zone);
}

/** The same for a name that is known to be a zone's, such as CET or PRC. */
export function offsetInZone(clock: WallClock, zone: string): number {
  const shown = formatWallClock(clock);
  const offsetAt = offsetsOf(zone);
  if (!offsetAt) throw explainZone(zone, shown);

  const [before, after] = [offsetAt(clock.ms - DAY_MS), offsetAt(clock.ms + DAY_MS)];
  const [offset, other] = [...new Set([before, after])].filter(
    (minutes) => offsetAt(clock.ms - minutes * MINUTE_MS) === minutes,
  );
  if (offset !== undefined && other === undefined) return offset;
  const spell = (minutes: number, shiftMinutes = 0): string =>
    formatWallClock({ ...clock, ms: clock.ms + shiftMinutes * MINUTE_MS }) + formatOffset(minutes);
  if (offset === undefined) {
    throw usageError(
      `the clocks in ${zone} skip ${shown} when they go forward`,
      `write ${spell(before, before - after)} (before the change) or ${spell(after, after - before)} (after it)`,
    );
  }
  throw usageError(
    `the clocks in ${zone} show ${shown} twice when they go back`,
    `write ${spell(before)} (the first time) or ${spell(after)} (the second)`,
  );
}

/** The IANA name of this process's zone, or null when TZ holds something else. */
export function localZone(): string | null {
  // ICU ignores a POSIX rule such as CET-1CEST,M3.5.0,M10.5.0/3 and reports the system's zone, so TZ is read here.
  const variable = process.env.TZ?.replace(/^:?(.*\/zoneinfo\/)?(posix\/)?/, '');
  const isSystemZone = !variable || variable === '/etc/localtime';
  const name: string | undefined = isSystemZone ? new Intl.DateTimeFormat().resolvedOptions().timeZone : variable;
  return name && offsetsOf(name) ? name : null;
}

/** The name in a value of PostgreSQL's `timezone`. */
export function zoneOfSetting(setting: string): string {
  return setting.replace(/^posix\//i, '');
}

/** Minutes east of UTC under such a value at some moment. Null for `localtime` and for a POSIX rule with summer time. */
export function offsetOfSetting(setting: string, ms: number): number | null {
  if (/^[+-]?\d+(\.\d+)?$/.test(setting)) return Math.round(Number(setting) * 60);
  const [, sign, hours, minutes = 0] = /^(?:[a-z]{3,}|<[\w:+-]+>)?([+-]?)(\d\d?)(?::(\d\d))?$/i.exec(setting) ?? [];
  if (hours !== undefined) return (sign === '-' ? 1 : -1) * (Number(hours) * 60 + Number(minutes));
  return offsetsOf(zoneOfSetting(setting))?.(ms) ?? null;
}

/** `+05:30`. */
export function formatOffset(minutes: number): string {
  const parts = [Math.floor(Math.abs(minutes) / 60), Math.abs(minutes) % 60];
  return (minutes < 0 ? '-' : '+') + parts.map((part) => String(part).padStart(2, '0')).join(':');
}

function parseOffset(text: string, shown: string): number {
  const match = OFFSET.exec(text);
  const [hours, minutes] = [Number(match?.[2] ?? match?.[4]), Number(match?.[3] ?? match?.[5] ?? 0)];
  if (!match || hours > OFFSET_HOURS_MAX || minutes > 59) {
    throw usageError(
      `${text} is not an offset from UTC`,
      `write hours and minutes up to ${OFFSET_HOURS_MAX}:59 and nothing after them, as in ${shown}+05:30`,
    );
  }
  return (match[1] === '-' ? -1 : 1) * (hours * 60 + minutes);
}

/** The zone's offset in minutes at any moment, or null for a zone that is not known. */
function offsetsOf(timeZone: string): ((ms: number) => number) | null {
  try {
    const format = new Intl.DateTimeFormat('en-US', { timeZone, timeZoneName: 'longOffset' });
    return (ms) => parseOffset(/GMT([+-]\d\d:\d\d)/.exec(format.format(ms))?.[1] ?? '+00', '');
  } catch (error) {
    if (error instanceof RangeError) return null;
    throw error;
  }
}

function explainZone(zone: string, shown: string): Error {
  const [, offset] = /^(?:UTC|GMT)\s*([+-].*)$/i.exec(zone) ?? [];
  if (offset) {
    return usageError(
      `${zone} is on one side of Greenwich to people, and on the other to PostgreSQL and TZ`,
      `write the offset alone, + for east: ${shown}${formatOffset(parseOffset(offset, shown))}`,
    );
  }
  if (/^([a-z]{1,3}|[A-Z]{1,5})$/.test(zone)) {
    return usageError(
      `${zone} is not an abbreviation that the tz database has`,
      `write an offset or the zone's name, as in ${shown}+05:30 or ${shown} Asia/Kolkata`,
    );
  }
  const names = Intl.supportedValuesOf('timeZone');
  const cityOf = (name: string): string => name.slice(name.lastIndexOf('/') + 1);
  const city = nearest(cityOf(zone), names.map(cityOf));
  const meant = names.find((name) => cityOf(name) === city);
  return usageError(`${zone} is not a time zone`, `did you mean ${shown} ${meant}?`);
}

// Node's ICU cannot read abbreviations: it takes CST for Chicago's time, in summer too, and BST for Bangladesh's.

/** The abbreviations of the tz database, which programs print: a zone for each, with its standard and summer time. */
const ABBREVIATIONS: Readonly<Record<string, string>> = {
  'Africa/Johannesburg': 'SAST',
  'Africa/Lagos': 'WAT',
  'Africa/Maputo': 'CAT',
  'Africa/Nairobi': 'EAT',
  'America/Adak': '- HDT',
  'America/Anchorage': 'AKST AKDT',
  'America/Chicago': 'CST CDT',
  'America/Denver': 'MST MDT',
  'America/Halifax': 'AST ADT',
  'America/Los_Angeles': 'PST PDT',
  'America/New_York': 'EST EDT',
  'America/St_Johns': 'NST NDT',
  'Asia/Shanghai': 'CST',
  'Asia/Hong_Kong': 'HKT',
  'Asia/Jakarta': 'WIB',
  'Asia/Jayapura': 'WIT',
  'Asia/Kolkata': 'IST',
  'Asia/Jerusalem': 'IST IDT',
  'Asia/Karachi': 'PKT',
  'Asia/Makassar': 'WITA',
  'Asia/Manila': 'PST',
  'Asia/Seoul': 'KST',
  'Asia/Taipei': 'CST',
  'Asia/Tokyo': 'JST',
  'Australia/Adelaide': 'ACST ACDT',
  'Australia/Perth': 'AWST',
  'Australia/Sydney': 'AEST AEDT',
  'America/Havana': 'CST CDT',
  'Europe/Athens': 'EET EEST',
  'Europe/Berlin': 'CET CEST',
  'Europe/Brussels': 'MET MEST',
  'Europe/Dublin': '- IST',
  'Europe/Lisbon': 'WET WEST',
  'Europe/London': '- BST',
  'Europe/Moscow': 'MSK',
  'Pacific/Auckland': 'NZST NZDT',
  'Pacific/Guam': 'CHST',
  'Pacific/Honolulu': 'HST',
  'Pacific/Pago_Pago': 'SST',
};

interface Meaning {
  readonly zone: string;
  readonly offset: number;
  /** Such as `Central Standard Time`, which all zones that keep this time share. */
  readonly name: string;
  /** The zone's clocks keep this time at that moment. People write CET in July too, and mean CEST. */
  readonly isInSeason: boolean;
}

export function isAbbreviation(text: string): boolean {
  return Object.values(ABBREVIATIONS).some((both) => both.split(' ').includes(text.toUpperCase()));
}

/** Minutes east of UTC, or null where the abbreviation alone does not say. */
export function certainOffset(clock: WallClock, abbreviation: string): number | null {
  const [meaning, other] = meaningsOf(clock, abbreviation);
  return meaning?.isInSeason && !other ? meaning.offset : null;
}

/** Minutes east of UTC, by those of `zones` that keep a time of this abbreviation at that moment. */
export function settledOffset(clock: WallClock, abbreviation: string, zones: readonly string[]): number {
  const meanings = meaningsOf(clock, abbreviation);
  const kept = meanings.filter(({ offset, name }) => {
    const ms = clock.ms - offset * MINUTE_MS;
    return zones.some((zone) => offsetsOf(zone)?.(ms) === offset && nameAt(zone, ms) === name);
  });
  const [offset, other] = new Set(kept.map((meaning) => meaning.offset));
  if (offset !== undefined && other === undefined) return offset;

  const shown = formatWallClock(clock);
  const [only, second] = meanings;
  if (only && !second) {
    throw usageError(
      `the clocks in ${only.zone} do not show ${abbreviation} on that day`,
      `write ${shown} ${only.zone} for what they show, or ${shown}${formatOffset(only.offset)} for ${only.name}`,
    );
  }
  throw usageError(
    `${abbreviation} is an abbreviation of several zones, and neither this host's nor the database's tells which`,
    `write ${meanings.map(({ zone }) => `${shown} ${zone}`).join(' or ')}`,
  );
}

function meaningsOf(clock: WallClock, abbreviation: string): Meaning[] {
  const year = new Date(clock.ms).getUTCFullYear();
  return Object.entries(ABBREVIATIONS).flatMap(([zone, both]): Meaning[] => {
    const season = both.split(' ').indexOf(abbreviation.toUpperCase());
    const offsetAt = season < 0 ? null : offsetsOf(zone);
    if (!offsetAt) return [];
    const seasons = [Date.UTC(year, 0, 15), Date.UTC(year, 6, 15)].sort((a, b) => offsetAt(a) - offsetAt(b));
    const ms = seasons[season] as number;
    const offset = offsetAt(ms);
    return [{ zone, offset, name: nameAt(zone, ms), isInSeason: offsetAt(clock.ms - offset * MINUTE_MS) === offset }];
  });
}

function nameAt(timeZone: string, ms: number): string {
  const parts = new Intl.DateTimeFormat('en-US', { timeZone, timeZoneName: 'long' }).formatToParts(ms);
  return parts.find(({ type }) => type === 'timeZoneName')?.value ?? timeZone;
}
