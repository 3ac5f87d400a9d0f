// Node's ICU cannot read abbreviations: it takes CST for Chicago's time, in summer too, and BST for Bangladesh's.
import { formatOffset, offsetsOf } from './time-zone.js';
import { usageError } from './usage-error.js';
import { formatWallClock, type WallClock } from './wall-clock.js';

const MINUTE_MS = 60_000;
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
