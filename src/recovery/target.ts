import { usageError } from '../common/errors.js';
import { formatTime, parseTimestamp } from '../common/time.js';
import { formatLsn, parseLsn } from '../postgres/wal/lsn.js';

/** PostgreSQL's limit for a restore point's name. In some encodings every letter takes one. */
const NAME_BYTES_MAX = 63;
const XID_COUNT = 2n ** 32n;
const FIRST_NORMAL_XID = 3;

/**
 * Settles a time that was given without an offset. It is told the values of the database's `timezone` and
 * `log_timezone`, or null if its backup does not say, and returns ISO 8601 with an offset.
 */
export type TimeInZones = (zones: readonly string[] | null) => string;

/** At most one target. With none, all archived WAL is replayed. */
export interface RecoveryOptions {
  /** The last time whose commits are kept: a Date, or ISO 8601 with an offset and up to microseconds. */
  readonly toTime?: Date | string | TimeInZones | undefined;
  /** Such as `0/2000028`. The first record at or after it is the last one replayed. */
  readonly toLsn?: string | undefined;
  /** A name given to pg_create_restore_point. */
  readonly toName?: string | undefined;
  /** The last transaction to keep. */
  readonly toXid?: number | string | undefined;
  /** A transaction to stop just short of, so that nothing of it takes effect. */
  readonly beforeXid?: number | string | undefined;
  readonly toEnd?: boolean | undefined;
  /** Replay only what makes the backup consistent. */
  readonly toBackupEnd?: boolean | undefined;
  /** The default is the live one, or for a time the one that was live then. */
  readonly timeline?: number | undefined;
  /** Accept that recovery to the end stops at a gap in the archive. */
  readonly allowGap?: boolean | undefined;
  /** Stay in recovery instead of accepting writes. */
  readonly standby?: boolean | undefined;
}

export type Target =
  | { readonly kind: 'end'; readonly value: null }
  | { readonly kind: 'backup-end'; readonly value: null }
  | { readonly kind: 'time'; readonly value: string; readonly timeUs: number }
  | { readonly kind: 'lsn'; readonly value: string; readonly lsn: bigint }
  | { readonly kind: 'name'; readonly value: string }
  | { readonly kind: 'xid' | 'before-xid'; readonly value: string; readonly xid: number };

/** Refuses what can be seen to be wrong before any backup is. */
export function checkTarget(options: RecoveryOptions): void {
  readTarget(typeof options.toTime === 'function' ? { ...options, toTime: new Date() } : options);
}

export function readTarget(options: RecoveryOptions, zones: Parameters<TimeInZones>[0] = null): Target {
  const { toTime, toLsn, toName, toXid, beforeXid, toEnd, toBackupEnd, timeline } = options;
  const given = [toTime, toLsn, toName, toXid, beforeXid, toEnd || undefined, toBackupEnd || undefined];
  if (given.filter((value) => value !== undefined).length > 1) {
    refuse('more than one recovery target was given', 'choose one of the --to-… options, or --before-xid');
  }
  if (timeline !== undefined && !(Number.isInteger(timeline) && timeline >= 1 && timeline < 2 ** 32)) {
    refuse(`there can be no timeline ${timeline}`, 'give its number in decimal, as `direct-backup list` shows it');
  }
  if (toTime !== undefined) return timeTarget(typeof toTime === 'function' ? toTime(zones) : toTime);
  if (toLsn !== undefined) return lsnTarget(toLsn);
  if (toName !== undefined) return nameTarget(toName);
  if (toXid !== undefined) return xidTarget('xid', String(toXid));
  if (beforeXid !== undefined) return xidTarget('before-xid', String(beforeXid));
  return { kind: toBackupEnd ? 'backup-end' : 'end', value: null };
}

export function describeTarget({ kind, value }: Target): string {
  const words = {
    end: 'the end of the archive',
    'backup-end': 'the end of the backup',
    time: formatTime(value ?? ''),
    lsn: `LSN ${value}`,
    name: `the restore point ${JSON.stringify(value)}`,
    xid: `transaction ${value}`,
    'before-xid': `just before transaction ${value}`,
  };
  return String(words[kind]);
}

function timeTarget(time: Date | string): Target {
  const timeUs =
    parseTimestamp(time) ??
    refuse(`${JSON.stringify(time)} is not a time with an offset`, 'write it like 2026-10-18T02:30:00+08:00');
  return { kind: 'time', value: typeof time === 'string' ? time : time.toISOString(), timeUs };
}

function lsnTarget(text: string): Target {
  if (!/^[0-9a-f]{1,8}\/[0-9a-f]{1,8}$/i.test(text))
    refuse(`${JSON.stringify(text)} is not an LSN`, 'write it like 0/2000028');
  const lsn = parseLsn(text.toUpperCase());
  return { kind: 'lsn', value: formatLsn(lsn), lsn };
}

function nameTarget(name: string): Target {
  if (name !== '' && !name.includes('\0') && [...name.normalize()].length <= NAME_BYTES_MAX)
    return { kind: 'name', value: name };
  return refuse(`no restore point can be called ${JSON.stringify(name)}`, `a name has 1 to ${NAME_BYTES_MAX} bytes`);
}

// pg_current_xact_id counts wraparounds in its upper half. WAL has only the lower.
function xidTarget(kind: 'xid' | 'before-xid', text: string): Target {
  const xid = /^\d{1,20}$/.test(text) ? Number(BigInt(text) % XID_COUNT) : 0;
  if (xid < FIRST_NORMAL_XID)
    refuse(`${JSON.stringify(text)} is not a transaction id`, 'give it in decimal, as pg_current_xact_id() does');
  return { kind, value: String(xid), xid };
}

function refuse(message: string, hint: string): never {
  throw usageError(message, hint);
}
