// The configuration of a supervised server. It is made from nothing, and borrows from the original's only by name, since
// no list of the settings that could reach production would stay complete.
import { usableMemoryBytes } from '../linux/resources.js';
import { highestLimits, type Limits } from '../postgres/config/limits.js';
import { isOff } from '../postgres/config/syntax.js';
import type { ControlFile } from '../postgres/control-file.js';
import { factsOf } from '../postgres/versions.js';
import type { Programs } from './programs.js';

export const PORT = 5432;
/** The one limit that replay needs even without hot_standby. */
export const PREPARED_LIMIT = 'max_prepared_transactions';
const MIB = 2 ** 20;
const UNIT_BYTES: Readonly<Record<string, number>> = { B: 1, kB: 2 ** 10, MB: MIB, GB: 2 ** 30, TB: 2 ** 40 };
/** For what the original may have raised since its backup. Each takes a few hundred bytes. */
const AMPLE_SLOTS = 256;
/** The original may have had a larger host, or may still be running on this one. */
const BUFFERS_SHARE_OF_MEMORY_MAX = 0.25;

/** Whatever is not named has PostgreSQL's default: no archive, primary, standbys or outside files. */
const ALWAYS: Readonly<Record<string, string>> = {
  listen_addresses: '',
  port: String(PORT),
  unix_socket_permissions: '0700',
  // No library's background worker runs, and no subscription takes the changes that are meant for the original.
  max_worker_processes: '0',
  max_logical_replication_workers: '0',
  // With it on, replay would stop wherever the original raised one of its limits.
  hot_standby: 'off',
  autovacuum: 'off',
  restart_after_crash: 'off',
  // Files that go with the directory, rather than in /dev/shm.
  dynamic_shared_memory_type: 'mmap',
  lc_messages: 'C',
  log_line_prefix: '',
};

/** What a preloaded library may need, its own settings included. */
const FOR_LIBRARIES = /\.|^(dynamic_library_path|extension_control_path)$/;
/** What decides how fast replay goes, and how it syncs. */
const FOR_SPEED =
  /^(bgwriter_\w+|checkpoint_(timeout|completion_target|flush_after)|\w+_io_concurrency|io_\w+|recovery_(prefetch|init_sync_method)|wal_(buffers|decode_buffer_size|init_zero|recycle|sync_method)|(commit_timestamp|multixact_\w+|subtransaction|transaction)_buffers|max_files_per_process|file_(copy|extend)_method)$/;

/** What decides the rows that a query gives, and how they are shown. */
const FOR_QUERIES =
  /^(timezone|timezone_abbreviations|datestyle|intervalstyle|search_path|default_text_search_config|lc_(monetary|numeric|time)|extra_float_digits|bytea_output|standard_conforming_strings|work_mem)$/;
const SOCKET_PATH_BYTES_MAX = 107;

export interface Isolation {
  readonly settings: Map<string, string>;
  /** Those of `settings` that the server can do without, if this host or build does not take them. */
  readonly borrowed: Set<string>;
  /** For shared_preload_libraries. */
  libraries: string[];
}

export interface Original {
  /** What its configuration files set. */
  readonly settings: ReadonlyMap<string, string>;
  readonly control: ControlFile;
  /** The highest in the WAL that is to be replayed. */
  readonly limits: Limits;
}

/** With `isScratch`, nothing is synced and little memory is taken. */
export function isolate(original: Original, programs: Programs, isScratch: boolean): Isolation {
  const { settings: given, control } = original;
  const borrowed = [...given].filter(([name]) => FOR_LIBRARIES.test(name) || (!isScratch && FOR_SPEED.test(name)));
  const tuned: ReadonlyMap<string, string> = isScratch ? new Map() : given;
  const walMib = (name: string, usual: number): string =>
    `${Math.ceil(Math.max(bytesOf(tuned.get(name), MIB) ?? usual, 2 * control.walSegmentSize) / MIB)}MB`;
  const bufferBytes = bytesOf(tuned.get('shared_buffers'), control.pageSize);
  if (bufferBytes !== null) {
    const bytes = Math.min(bufferBytes, usableMemoryBytes() * BUFFERS_SHARE_OF_MEMORY_MAX);
    borrowed.push(['shared_buffers', String(Math.floor(bytes / control.pageSize))]);
  }
  const ample = (name: string): string => String(Math.max(AMPLE_SLOTS, Number(given.get(name)) || 0));
  const facts = factsOf(programs.version);
  const own = {
    ...recordedSettings(original, facts.limitDefaults),
    ...ALWAYS,
    cluster_name: `direct-backup ${isScratch ? 'scratch' : 'restore'}`,
    fsync: isScratch ? 'off' : 'on',
    huge_pages: isOff(tuned.get('huge_pages') ?? String(!isScratch)) ? 'off' : 'try',
    min_wal_size: walMib('min_wal_size', 80 * MIB),
    max_wal_size: walMib('max_wal_size', 1024 * MIB),
    max_replication_slots: ample('max_replication_slots'),
    ...(programs.hasInPlaceTablespaces && { allow_in_place_tablespaces: 'on' }),
    ...(facts.hasEventTriggersSetting && { event_triggers: 'off' }),
    ...(facts.hasOriginsLimit && { max_active_replication_origins: ample('max_active_replication_origins') }),
  };
  return {
    settings: new Map([...borrowed, ...Object.entries(own)]),
    borrowed: new Set(borrowed.map(([name]) => name)),
    libraries:
      (given.get('shared_preload_libraries') ?? '').match(/"(?:[^"]|"")*"|[^,\s][^,]*/g)?.map((one) => one.trim()) ??
      [],
  };
}

/** For a server that people are to query. */
export function borrowForQueries({ settings, borrowed }: Isolation, given: Original['settings']): void {
  for (const [name, value] of given) {
    if (!FOR_QUERIES.test(name)) continue;
    settings.set(name, value);
    borrowed.add(name);
  }
}

/** Both the server and libpq take a socket directory for a list, so only a plain path will do, and a short one. */
export function takesSocket(directory: string): boolean {
  const longest = `${directory}/.s.PGSQL.65535`;
  return /^[\w./-]+$/.test(longest) && longest.length <= SOCKET_PATH_BYTES_MAX;
}

/**
 * The server writes these into its WAL. Higher limits than the cluster's own would stop its standbys, and with the others
 * off it would lose its commit timestamps, and pg_rewind and logical decoding their footing.
 */
function recordedSettings({ settings, control, limits }: Original, defaults: Limits): Record<string, string> {
  const given = Object.entries(defaults).map(([name, usual]) => [name, Number(settings.get(name) ?? usual) || 0]);
  const isOn = (name: string, wasOn: boolean): string => (wasOn || !isOff(settings.get(name) ?? 'off') ? 'on' : 'off');
  const isLogical = control.walLevel === 'logical' || settings.get('wal_level')?.toLowerCase() === 'logical';
  return {
    ...Object.fromEntries(
      Object.entries(highestLimits(Object.fromEntries(given), limits)).map(([name, most]) => [name, String(most)]),
    ),
    wal_level: isLogical ? 'logical' : 'replica',
    wal_log_hints: isOn('wal_log_hints', control.logsHints),
    track_commit_timestamp: isOn('track_commit_timestamp', control.tracksCommitTimes),
  };
}

function bytesOf(setting: string | undefined, unitBytes: number): number | null {
  const [, number, unit] = /^\s*(\d+(?:\.\d*)?)\s*([kMGT]?B)?\s*$/.exec(setting ?? '') ?? [];
  return number === undefined ? null : Number(number) * (UNIT_BYTES[unit ?? ''] ?? unitBytes);
}
