import { formatTime } from './format.js';
import { formatOffset, localZone, offsetOfWallClock } from './time-zone.js';
import { usageError } from './usage-error.js';
import { formatWallClock, readWallClock } from './wall-clock.js';

export interface TypedTime {
  /** ISO 8601 with a numeric offset, and a fraction of up to six digits. */
  readonly iso: string;
  /** The local zone, when the text named none. */
  readonly assumedZone: string | null;
}

/** A moment as people type it: `2026-10-18 02:30:00.123456+08`, ISO 8601, `2026-10-18 02:30 Asia/Shanghai`. */
export function parseTime(text: string, zoneOfHost: () => string | null = localZone): TypedTime {
  const { clock, rest } = readWallClock(text.trim());
  const zone = rest || zoneOfHost();
  if (!zone) {
    throw usageError(
      'it has no zone, and the local one (TZ) is not an IANA name such as Europe/Berlin',
      `add an offset or a zone, as in ${formatWallClock(clock)} UTC`,
    );
  }
  const iso = formatWallClock(clock).replace(' ', 'T') + formatOffset(offsetOfWallClock(clock, zone));
  return { iso, assumedZone: rest ? null : zone };
}

/** --to-time as the library takes it. A zone that was assumed is noted before the work starts. */
export function targetTime(typed: TypedTime | undefined, note: (text: string) => void): string | undefined {
  if (typed?.assumedZone)
    note(`--to-time has no zone, so it is read in the local one (${typed.assumedZone}): ${formatTime(typed.iso)}`);
  return typed?.iso;
}
