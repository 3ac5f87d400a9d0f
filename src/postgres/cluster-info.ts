/** What a backup records about the cluster it came from. LSNs are written as PostgreSQL writes them: `0/2000028`. */
export interface ClusterInfo {
  /** The major version. */
  readonly version: number;
  /** In decimal; a JavaScript number would round it. */
  readonly systemId: string;
  readonly role: 'primary' | 'standby' | 'stopped';
  readonly timeline: number;
  /** For a stopped primary both are its shutdown checkpoint; for a stopped standby, the WAL it replays at start. */
  readonly startLsn: string;
  readonly stopLsn: string;
  /**
   * ISO 8601, by the primary's clock: no commit up to `stopLsn` is later. For a standby, running or stopped, it is the
   * time that it had replayed to.
   */
  readonly stopTime: string;
  /** A standby that was not seen to have all that its primary had. Its data is as old as `stopTime`. */
  readonly mayLag: boolean;
  /** Set for a running standby that followed nothing. */
  readonly isCutOff?: boolean | undefined;
  /**
   * The backup's WAL from the segment of `startLsn` up to this segment boundary is in the archive, and not in the backup.
   * The backup carries whatever else it needs: all of it when this is null.
   */
  readonly archivedUntilLsn: string | null;
  /** Set when the backup carries its last WAL, which a clone may have archived otherwise under the same name. */
  readonly walMark: WalMark | null;
  /** Every zone in which a running server showed times. Earlier backups and stopped clusters lack it. */
  readonly timeZones?: readonly string[] | undefined;
  /** Earlier backups lack it. */
  readonly origin?: Origin | undefined;
  readonly pageSize: number;
  readonly walSegmentSize: number;
  readonly checksums: boolean;
  /** Tablespaces that are links. Their files are listed below `pg_tblspc/<oid>/`. */
  readonly tablespaces: readonly Tablespace[];
  /**
   * Tablespaces that replay of the backup's WAL may create, each with the location that CREATE TABLESPACE was given.
   * A server that replays by itself links them there. Those that were copied are in `tablespaces` as well.
   */
  readonly newTablespaces: readonly Tablespace[];
  /** Where the configuration lived. Files outside the data directory are saved with the backup. */
  readonly config: ConfigLocations;
}

/** What tells one copy of a cluster from another. Times are ISO 8601, and null when the directory does not show them. */
export interface Origin {
  /** The inode of `PG_VERSION` and its birth time. A move within a file system keeps them, and a copy does not. */
  readonly directory: string;
  /** When the directory was made, copied or restored. */
  readonly madeAt: string | null;
  /** When its server was last started. */
  readonly startedAt: string | null;
  /** When pg_control was last written. */
  readonly checkpointedAt: string | null;
  /** When the history file of its timeline was written. */
  readonly forkedAt: string | null;
  /** The lines of that file. */
  readonly ancestors: readonly { readonly timeline: number; readonly endLsn: string }[];
  /** At the backup's checkpoint, in decimal and with its epoch. It grows only when something is written. */
  readonly nextXid: string;
  /** It is a restored copy that nobody has made the original. */
  readonly isSealed: boolean;
  /** The directory that the source was pushed from before this one is on the same host, and stopped or gone. */
  readonly isAlone?: boolean | undefined;
  readonly sibling?: Sibling | undefined;
}

/** Another primary of the same source on the same host, as the push found it. */
export interface Sibling {
  readonly dir: string;
  readonly timeline: number;
  /** As in its pg_control; null for one whose WAL is archived, which tells more. */
  readonly nextXid: string | null;
  /** Null if none was seen. */
  readonly lastCommitAt: string | null;
}

/** The hash of the WAL just before a position. */
export interface WalMark {
  readonly endLsn: string;
  readonly hash: string;
}

/** A tablespace of a cluster, and where its files are. */
export interface Tablespace {
  readonly oid: number;
  /** The real, absolute directory that holds the `PG_<major>_<catalog version>` subdirectory. */
  readonly location: string;
}

/** Absolute paths on the host that was backed up; null when unknown. */
export interface ConfigLocations {
  readonly configFile: string | null;
  readonly hbaFile: string | null;
  readonly identFile: string | null;
  /** Absent where PostgreSQL has no `hosts_file`. */
  readonly hostsFile?: string | null | undefined;
}
