import assert from 'node:assert';
import { markWal } from '../../../archive/fingerprint.js';
import { BackupError, hasCode, toBackupError } from '../../../common/errors.js';
import {
  type BackupStart,
  isInRecovery,
  newestLsn,
  startBackup,
  stopBackup,
  timelineChanged,
} from '../../../postgres/client/backup-protocol.js';
import { ClientPoll } from '../../../postgres/client/client-poll.js';
import { connect } from '../../../postgres/client/connect.js';
import { checkServer, wrongServer } from '../../../postgres/client/server-checks.js';
import type { Session } from '../../../postgres/client/session.js';
import { judgeStandby, type StandbyState } from '../../../postgres/client/standby-state.js';
import { askTimeZones } from '../../../postgres/client/time-zones.js';
import type { ClusterInfo } from '../../../postgres/cluster-info.js';
import { discoverConfig } from '../../../postgres/config/discovery.js';
import { type ControlFile, readControlFile } from '../../../postgres/control-file.js';
import type { DataDirectory } from '../../../postgres/data-directory.js';
import type { Postmaster } from '../../../postgres/postmaster-pid.js';
import { readChangedBlocks } from '../../../postgres/summaries/changed-blocks.js';
import { parseLsn } from '../../../postgres/wal/lsn.js';
import { ClusterFiles, type WalRange } from './cluster-files.js';
import { madeEntry, statOf } from './entries.js';
import { findLastCommitMs, followsNothingWarning, replayedTime } from './replayed-time.js';
import type { Archiving, ClusterStart, Source, SourceEntry, SourceOptions } from './source.js';
import { NewTablespaces, watchDatabaseLocations } from './tablespaces.js';
import { WalKeeper } from './wal/keeper.js';

const PING_INTERVAL_MS = 1000;
/** Where a commit can lie that is later than the last one that the server names. */
const LAST_SEGMENTS = 2;

/** A primary or a standby, backed up while it runs. */
export async function runningSource(
  cluster: DataDirectory,
  postmaster: Postmaster,
  options: SourceOptions,
): Promise<Source> {
  const session = await connect({ ...options, postmaster });
  try {
    return await sourceOver(session, cluster, postmaster, options);
  } catch (error) {
    await session.close();
    throw error;
  }
}

async function sourceOver(
  session: Session,
  cluster: DataDirectory,
  postmaster: Postmaster,
  options: SourceOptions,
): Promise<Source> {
  const { dir, checkpoint = 'fast', signal, warn, admit } = options;
  const { systemId } = cluster.control;
  const { role, needsSlot } = await checkServer(session, cluster, postmaster);
  const connectAgain = (): Promise<Session> => connect({ ...options, postmaster, warn: () => {} });
  const wal = await WalKeeper.open({ ...options, session, connectAgain, cluster, role, needsSlot });
  // Asked now, because later a query that fails would release the temporary slot.
  const config = await discoverConfig({ dir, query: (sql) => session.query(sql), warn });
  const timeZones = await askTimeZones((sql) => session.query(sql));
  const files = new ClusterFiles(cluster, { ...options, isRunning: true, config });
  await files.requireTablespaces();

  const newTablespaces = new NewTablespaces(session, dir, role);
  const clients = new ClientPoll(connectAgain, warn);
  const failure = new AbortController();
  let started: BackupStart | undefined;
  let requireDatabasesInPlace: (() => void) | undefined;
  let stopped: { readonly range: WalRange; readonly time: Date; readonly standby: StandbyState | null } | undefined;
  let pingTimer: NodeJS.Timeout | undefined;
  let isOver = false;
  session.lost.addEventListener('abort', () => fail(session.lost.reason));

  return {
    dir,
    systemId,
    redoLsn: cluster.control.redoLsn,
    roots: files.roots,
    failure: failure.signal,
    get archiving(): Archiving | undefined {
      return wal.archiving;
    },
    hasClientsAtWork: () => clients.isAtWork(),
    scan: () => files.scan(),
    preview: () => files.preview(),

    async begin(spareBytes?: number): Promise<ClusterStart> {
      await wal.prepare();
      requireDatabasesInPlace = watchDatabaseLocations(cluster);
      const start = await newTablespaces.around(() => startBackup(session, cluster.version, checkpoint));
      const control = await readControl(start);
      if (control.checkpointLsn < start.lsn)
        throw wrongServer(dir, "the backup's checkpoint did not appear in pg_control");
      started = start;
      schedulePing();
      return {
        ...(await files.describeStart(role, start, control)),
        changedSince: (from) => readChangedBlocks({ session, cluster, from, to: start, signal, admit, spareBytes }),
        markAt: ({ timeline, lsn }) =>
          markWal(cluster, timeline, lsn).catch((error: unknown) =>
            hasCode(error, 'ENOENT', 'PATH_NOT_FOUND') ? undefined : Promise.reject(error),
          ),
      };
    },

    entries(): AsyncIterable<SourceEntry> {
      assert(started, 'files listed before the backup started would miss changes that replay does not repair');
      return files.entries();
    },

    async *closingEntries(): AsyncGenerator<SourceEntry> {
      const start = started;
      assert(start, 'the backup has not started');
      await files.requireTablespaces();
      requireDatabasesInPlace?.();
      // On a standby the minimum recovery point in pg_control marks the end of the backup, so it has to be read after
      // every other file. Read before the stop, it cannot lie beyond the WAL that is kept.
      const control = await readControl(start);
      const stop = await stopBackup(session, cluster.version, start);
      newTablespaces.look();
      // The server does not say on which timeline it stopped, but pg_control does.
      await readControl(start);
      const range = { timeline: start.timeline, startLsn: start.lsn, stopLsn: stop.lsn };
      const { standby } = stop;
      const time = standby ? await standbyTime(range, control, standby) : stop.time;
      stopped = { range, time, standby };

      const root = statOf(dir);
      yield files.controlEntry(control);
      yield madeEntry('backup_label', stop.label, root);
      if (stop.tablespaceMap.length > 0) yield madeEntry('tablespace_map', stop.tablespaceMap, root);
      yield* wal.entries(range);
      yield* files.configEntries();
    },

    async areBeingWritten(pageLsns: readonly bigint[]): Promise<boolean[]> {
      assert(started, 'the backup has not started');
      const startLsn = started.lsn;
      if (pageLsns.every((lsn) => lsn < startLsn)) return pageLsns.map(() => false);
      // Without the upper bound, a header of garbage would usually pass for a recent write.
      const newest = await newestLsn(session);
      return pageLsns.map((lsn) => lsn >= startLsn && lsn <= newest);
    },

    async finish(): Promise<ClusterInfo> {
      assert(stopped, 'the backup has not stopped');
      failure.signal.throwIfAborted();
      await checkRole();
      const { range, standby, time } = stopped;
      const { timeline, stopLsn } = range;
      const { archivedUntilLsn } = wal;
      const isCarried = archivedUntilLsn === null || parseLsn(archivedUntilLsn) < stopLsn;
      const walMark = isCarried ? await markWal(cluster, timeline, stopLsn) : null;
      await wal.verify();
      // All is read and checked: whatever now happens to the server cannot spoil the backup.
      stopWatching();
      const info = files.describe(role, range, time, newTablespaces.list(files.tablespaces));
      const replication = standby ? await judgeStandby(session, standby, signal) : 'current';
      if (replication === 'cut off') warn(followsNothingWarning('it streams no WAL and has no restore_command', time));
      const lag = { mayLag: replication !== 'current', ...(replication === 'cut off' && { isCutOff: true }) };
      return { ...info, timeZones, ...lag, archivedUntilLsn, walMark };
    },

    async close(): Promise<void> {
      stopWatching();
      await Promise.all([session.close(), wal.close(), clients.close()]);
    },
  };

  /** Reads pg_control, and fails unless the server still has the role and the timeline with which the backup began. */
  async function readControl(start: BackupStart): Promise<ControlFile> {
    const control = await readControlFile(dir, cluster.io);
    await checkRole();
    if (control.systemId !== systemId) throw wrongServer(dir, 'the directory now holds another cluster');
    if (control.timeline !== start.timeline) throw timelineChanged(start.timeline, control.timeline);
    return control;
  }

  /**
   * The server names the last commit that it has finished replaying since it started. The WAL also shows one that was
   * under way, one from before a restart, and one that came earlier with a later time.
   */
  async function standbyTime(range: WalRange, { checkpointAt }: ControlFile, standby: StandbyState): Promise<Date> {
    const inWalMs = await findLastCommitMs(cluster, range, { signal, admit, segmentsMax: LAST_SEGMENTS });
    return replayedTime(checkpointAt, standby.lastCommitMs, inWalMs);
  }

  async function checkRole(): Promise<void> {
    if ((await isInRecovery(session)) === (role === 'standby')) return;
    const message = 'the standby was promoted during the backup, which makes the copy unusable';
    throw new BackupError('CLUSTER_CHANGED', message, { hint: 'run the backup again' });
  }

  async function ping(): Promise<void> {
    if (!stopped) newTablespaces.look();
    await checkRole();
    await wal.watch();
  }

  function schedulePing(): void {
    if (isOver) return;
    pingTimer = setTimeout(() => ping().then(schedulePing, fail), PING_INTERVAL_MS).unref();
  }

  function fail(error: unknown): void {
    if (!isOver) failure.abort(toBackupError(wal.explain(error)));
  }

  function stopWatching(): void {
    isOver = true;
    clearTimeout(pingTimer);
  }
}
