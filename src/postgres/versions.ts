// All that differs between PostgreSQL's major versions. No other file compares a version: it reads a fact from here.
import { BackupError } from '../common/errors.js';
import type { Limits } from './config/limits.js';

/** Offsets in ControlFileData and in CheckPoint, in catalog/pg_control.h. Those that have never moved are left out. */
export interface ControlLayout {
  /** PG_CONTROL_VERSION. */
  readonly version: number;
  /** From the start of a CheckPoint: the data of a checkpoint record, and a part of pg_control. */
  readonly checkpoint: { readonly nextXidAt: number; readonly timeAt: number };
  readonly minRecoveryLsnAt: number;
  readonly minRecoveryTimelineAt: number;
  readonly backupStartLsnAt: number;
  readonly walLevelAt: number;
  readonly logsHintsAt: number;
  readonly limitsAt: number;
  readonly tracksCommitTimesAt: number;
  readonly pageSizeAt: number;
  readonly blocksPerSegmentAt: number;
  readonly walSegmentSizeAt: number;
  readonly checksumsAt: number;
  readonly crcAt: number;
}

export interface VersionFacts {
  readonly control: ControlLayout;
  /** XLOG_PAGE_MAGIC, in access/xlog_internal.h. */
  readonly walMagic: number;
  /** XLP_FIRST_IS_OVERWRITE_CONTRECORD: on this page the server went on after a crash in the middle of a record. */
  readonly overwritesRecordFlag: number;
  /** The record type of XLOG_DBASE_DROP. */
  readonly dropDatabaseType: number;
  /** That of XLOG_DBASE_CREATE_WAL_LOG, if a new database's pages can be logged. */
  readonly logDatabaseType: number | null;
  /** The offset of `relkind` in a row of pg_class. */
  readonly relationKindAt: number;
  /** The bits of a page image's `bimg_info` that say it is compressed. */
  readonly compressedImageBits: number;
  /** The size of xl_xact_stats_item, in a commit or an abort. */
  readonly droppedStatisticBytes: number;
  /** Always the non-exclusive form, and stop never waits for the archiver, since that wait has no bound. */
  readonly backupFunctions: { readonly start: string; readonly stop: string; readonly signatures: readonly string[] };
  /** Of `backup_manifest`. The second names the system. */
  readonly manifestVersion: 1 | 2;
  readonly limitDefaults: Limits;
  /** What the logging collector calls itself in its process title. */
  readonly loggerTitle: string;
  /** The minor release that brought `allow_in_place_tablespaces`. */
  readonly inPlaceTablespacesSinceMinor: number;
  /** `verify_heapam`, and the program `pg_amcheck`. */
  readonly hasHeapCheck: boolean;
  /** Those with which a server reads no page before it needs it, and syncs each file by itself. */
  readonly onDemandSettings: Readonly<Record<string, string>>;
  /** `summarize_wal`. */
  readonly hasWalSummaries: boolean;
  /** `event_triggers`. */
  readonly hasEventTriggersSetting: boolean;
  /** `max_active_replication_origins`. Without it, `max_replication_slots` is their limit too. */
  readonly hasOriginsLimit: boolean;
  /** `hosts_file`, which is pg_hosts.conf by default. */
  readonly hasHostsFile: boolean;
}

const V13: VersionFacts = {
  control: {
    version: 1300,
    checkpoint: { nextXidAt: 24, timeAt: 64 },
    minRecoveryLsnAt: 136,
    minRecoveryTimelineAt: 144,
    backupStartLsnAt: 152,
    walLevelAt: 172,
    logsHintsAt: 176,
    limitsAt: 180,
    tracksCommitTimesAt: 200,
    pageSizeAt: 216,
    blocksPerSegmentAt: 220,
    walSegmentSizeAt: 228,
    checksumsAt: 252,
    crcAt: 288,
  },
  walMagic: 0xd106,
  overwritesRecordFlag: 0x8,
  dropDatabaseType: 0x0410,
  logDatabaseType: null,
  relationKindAt: 115,
  compressedImageBits: 0x02,
  droppedStatisticBytes: 0,
  backupFunctions: {
    start: 'pg_start_backup($1, $2, false)',
    stop: 'pg_stop_backup(false, false)',
    signatures: ['pg_start_backup(text, boolean, boolean)', 'pg_stop_backup(boolean, boolean)'],
  },
  manifestVersion: 1,
  limitDefaults: {
    max_connections: 100,
    max_worker_processes: 8,
    max_wal_senders: 10,
    max_prepared_transactions: 0,
    max_locks_per_transaction: 64,
  },
  loggerTitle: 'logger',
  inPlaceTablespacesSinceMinor: 8,
  hasHeapCheck: false,
  onDemandSettings: {},
  hasWalSummaries: false,
  hasEventTriggersSetting: false,
  hasOriginsLimit: false,
  hasHostsFile: false,
};

const V14: VersionFacts = {
  ...V13,
  walMagic: 0xd10d,
  inPlaceTablespacesSinceMinor: 5,
  hasHeapCheck: true,
  onDemandSettings: { recovery_init_sync_method: 'fsync' },
};

const V15: VersionFacts = {
  ...V14,
  walMagic: 0xd110,
  dropDatabaseType: 0x0420,
  logDatabaseType: 0x0410,
  compressedImageBits: 0x1c,
  droppedStatisticBytes: 12,
  backupFunctions: {
    start: 'pg_backup_start($1, $2)',
    stop: 'pg_backup_stop(false)',
    signatures: ['pg_backup_start(text, boolean)', 'pg_backup_stop(boolean)'],
  },
  inPlaceTablespacesSinceMinor: 0,
  onDemandSettings: { ...V14.onDemandSettings, recovery_prefetch: 'off' },
};

const V16: VersionFacts = { ...V15, walMagic: 0xd113 };

const V17: VersionFacts = {
  ...V16,
  control: { ...V16.control, version: 1700 },
  walMagic: 0xd116,
  manifestVersion: 2,
  hasWalSummaries: true,
  hasEventTriggersSetting: true,
};

const V18: VersionFacts = {
  ...V17,
  control: { ...V17.control, version: 1800, crcAt: 292 },
  walMagic: 0xd118,
  relationKindAt: 119,
  droppedStatisticBytes: 16,
  hasOriginsLimit: true,
};

const V19: VersionFacts = {
  ...V18,
  control: {
    version: 1905,
    checkpoint: { nextXidAt: 32, timeAt: 72 },
    minRecoveryLsnAt: 144,
    minRecoveryTimelineAt: 152,
    backupStartLsnAt: 160,
    walLevelAt: 180,
    logsHintsAt: 184,
    limitsAt: 188,
    tracksCommitTimesAt: 208,
    pageSizeAt: 224,
    blocksPerSegmentAt: 228,
    walSegmentSizeAt: 240,
    // The word before it is what initdb chose, which pg_checksums leaves as it is.
    checksumsAt: 268,
    crcAt: 308,
  },
  walMagic: 0xd122,
  overwritesRecordFlag: 0x4,
  limitDefaults: { ...V18.limitDefaults, max_locks_per_transaction: 128 },
  loggerTitle: 'syslogger',
  hasHostsFile: true,
};

/** By major version, oldest first. */
export const VERSIONS: ReadonlyMap<number, VersionFacts> = new Map([
  [13, V13],
  [14, V14],
  [15, V15],
  [16, V16],
  [17, V17],
  [18, V18],
  [19, V19],
]);

/** Refuses a major version that has no row: nothing about it is guessed from its neighbours. */
export function factsOf(version: number): VersionFacts {
  const facts = VERSIONS.get(version);
  if (facts) return facts;
  throw unsupported(`PostgreSQL ${version} is not a supported version`);
}

/** For messages: the version that brought a feature. */
export function firstVersionThat(feature: Extract<keyof VersionFacts, `has${string}`>): number | undefined {
  return [...VERSIONS].find(([, facts]) => facts[feature])?.[0];
}

export function unsupported(message: string): BackupError {
  const majors = [...VERSIONS.keys()];
  return new BackupError('POSTGRES_UNSUPPORTED', message, {
    hint:
      `this direct-backup knows the final releases of PostgreSQL ${majors[0]} to ${majors.at(-1)}; ` +
      'for a newer one upgrade it, and for an older one or a beta use pg_basebackup',
  });
}
