import type { Settings } from '../../../test/support/servers/postgres-server.js';

/** Each client pauses between transactions, so that together they offer about 1 MiB/s of WAL. */
export const LOADS = {
  sync: { label: 'synchronous commit', commit: 'on', reconnect: false, walKiB: 32, pauseMs: 80 },
  async: { label: 'asynchronous commit', commit: 'off', reconnect: false, walKiB: 32, pauseMs: 100 },
  connect: { label: 'a connection per transaction', commit: 'on', reconnect: true, walKiB: 384, pauseMs: 1200 },
};

export type LoadName = keyof typeof LOADS;

export const LOAD_NAMES = Object.keys(LOADS) as LoadName[];

export const CLIENTS = 4;
export const WAL_DISK_MIB = 40;
/** Long enough for the daemon to see a baseline, and short enough to leave recycled segments for the slowdown. */
export const HEALTHY_SECONDS = 7;
export const SLOW_SECONDS_PER_SEGMENT = 4;
/** The protected run's store is slow for this many times as long as the unprotected run lasted. */
export const SLOWDOWN_FACTOR = 2.5;
export const DAEMON_FLAGS = ['--tiers', '4:80%,10:50%,20:20%', '--interval', '2s'];
export const FIRST_TIER_SEGMENTS = 4;
export const CHECKPOINT_SECONDS = 30;

export const SERVER_SETTINGS: Settings = {
  shared_buffers: '16MB',
  min_wal_size: '16MB',
  max_wal_size: '16MB',
  checkpoint_timeout: `${CHECKPOINT_SECONDS}s`,
};

/** What the host tells the guest. */
export interface Job {
  load: LoadName;
  clusterDir: string;
  programDir: string;
  cliPath: string;
  owner: string;
  superuser: string;
}

/** All times are seconds since the store slowed down. */
export interface Run {
  recycledSegments: number;
  /** When PostgreSQL panicked for want of space. */
  filledSeconds: number | null;
  /** The server and every client were still running at the end. */
  stayedUp: boolean;
  recoveredSeconds: number | null;
  samples: Sample[];
  /** When each ended. */
  transactions: number[];
  archived: number[];
  checkpoints: number[];
  /** The daemon's own account, which no verdict uses. */
  trace: unknown[];
}

/** Read from the file system and the kernel, not from the daemon. */
export interface Sample {
  seconds: number;
  backlog: number;
  freeBytes: number;
  subgroups: number;
  writeBytesPerSecond: number | null;
  cpus: number | null;
}

export interface Pair {
  load: LoadName;
  kernel: string;
  unprotected: Run;
  protected: Run;
}
