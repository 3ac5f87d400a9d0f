import assert from 'node:assert';
import { BackupError, hasCode, toBackupError } from '../../errors.js';
import {
  type BackupStart,
  isInRecovery,
  newestLsn,
  startBackup,
  stopBackup,
  timelineChanged,
} from '../../postgres/backup-protocol.js';
import { readChangedBlocks } from '../../postgres/changed-blocks.js';
import type { ClusterInfo } from '../../postgres/cluster-info.js';
import { discoverConfig } from '../../postgres/config-discovery.js';
import { connect } from '../../postgres/connect.js';
import { type ControlFile, readControlFile } from '../../postgres/control-file.js';
import type { DataDirectory } from '../../postgres/data-directory.js';
import { parseLsn } from '../../postgres/lsn.js';
import type { Postmaster } from '../../postgres/postmaster-pid.js';
import { checkServer, wrongServer } from '../../postgres/server-checks.js';
import type { Session } from '../../postgres/session.js';
import { judgeStandby, type StandbyState } from '../../postgres/standby-state.js';
import { askTimeZones } from '../../postgres/time-zones.js';
import { markWal } from '../../wal/wal-mark.js';
import type { Archiving, ClusterStart, Source, SourceEntry, Survey } from '../source.js';
import { ClusterFiles, type WalRange } from './cluster-files.js';
import { watchDatabasePlaces } from './database-places.js';
import { madeEntry, statOf } from './entries.js';
import { NewTablespaces } from './new-tablespaces.js';
import { findLastCommitMs, followsNothingWarning, replayedTime } from './replayed-time.js';
import type { SourceOptions } from './source-options.js';
import { WalKeeper } from './wal-keeper.js';

const PING_INTERVAL_MS = 1000;
/** Where a commit can lie that is later than the last one that the server names. */
const LAST_SEGMENTS = 2;

/** A primary or a standby, backed up while it runs. */
export async function runningSource(
  cluster: DataDirectory,
  postmaster: Postmaster,
  options: SourceOptions,
): Promise<Source> {
  const { dir, checkpoint = 'fast', signal, warn, admit } = options;
  const session = await connect({ ...options, postmaster });
  try {
    const { role, needsSlot } = await checkServer(session, cluster, postmaster);
    const connectAgain = (): Promise<Session> => connect({ ...options, postmaster, warn: () => {} });
    const wal = await WalKeeper.open({ ...options, session, connectAgain, cluster, role, needsSlot });
    // Asked now, because later a query that fails would release the temporary slot.
    const config = await discoverConfig({ dir, query: (sql) => session.query(sql), warn });
    const timeZones = await askTimeZones((sql) => session.query(sql));
    const files = new ClusterFiles(cluster, { ...options, isRunning: true, config });
    await files.requireTablespaces();
    return new RunningSource({ cluster, session, role, wal, files, timeZones, checkpoint, signal, admit, warn });
  } catch (error) {
    await session.close();
    throw error;
  }
}

interface Parts extends Pick<SourceOptions, 'admit' | 'warn'> {
  readonly cluster: DataDirectory;
  readonly session: Session;
  readonly role: 'primary' | 'standby';
  readonly wal: WalKeeper;
  readonly files: ClusterFiles;
  readonly timeZones: readonly string[];
  readonly checkpoint: 'fast' | 'spread';
  readonly signal: AbortSignal;
}

class RunningSource implements Source {
  readonly dir: string;
  readonly systemId: string;
  readonly roots: readonly string[];
  readonly #parts: Parts;
  readonly #newTablespaces: NewTablespaces;
  readonly #failure = new AbortController();
  readonly failure = this.#failure.signal;
  #start: BackupStart | undefined;
  #requireDatabasesInPlace: (() => void) | undefined;
  #stop: { readonly range: WalRange; readonly time: Date; readonly standby: StandbyState | null } | undefined;
  #pingTimer: NodeJS.Timeout | undefined;
  #isOver = false;

  constructor(parts: Parts) {
    this.dir = parts.cluster.dir;
    this.systemId = parts.cluster.control.systemId;
    this.roots = parts.files.roots;
    this.#parts = parts;
    this.#newTablespaces = new NewTablespaces(parts.session, this.dir, parts.role);
    const { lost } = parts.session;
    lost.addEventListener('abort', () => this.#fail(lost.reason));
  }

  get archiving(): Archiving | undefined {
    return this.#parts.wal.archiving;
  }

  survey(): Promise<Survey> {
    return this.#parts.files.survey();
  }

  preview(): AsyncIterable<SourceEntry> {
    return this.#parts.files.preview();
  }

  async begin(spareBytes?: number): Promise<ClusterStart> {
    const { cluster, session, role, wal, files, checkpoint, signal, admit } = this.#parts;
    await wal.prepare();
    this.#requireDatabasesInPlace = watchDatabasePlaces(cluster);
    const start = await this.#newTablespaces.around(() => startBackup(session, cluster.version, checkpoint));
    const control = await this.#readControl(start);
    if (control.checkpointLsn < start.lsn)
      throw wrongServer(this.dir, "the backup's checkpoint did not appear in pg_control");
    this.#start = start;
    this.#schedulePing();
    return {
      ...(await files.describeStart(role, start, control)),
      changedSince: (from) => readChangedBlocks({ session, cluster, from, to: start, signal, admit, spareBytes }),
      markAt: ({ timeline, lsn }) =>
        markWal(cluster, timeline, lsn).catch((error: unknown) =>
          hasCode(error, 'ENOENT', 'PATH_NOT_FOUND') ? undefined : Promise.reject(error),
        ),
    };
  }

  entries(): AsyncIterable<SourceEntry> {
    assert(this.#start, 'files listed before the backup started would miss changes that replay does not repair');
    return this.#parts.files.entries();
  }

  async *closingEntries(): AsyncGenerator<SourceEntry> {
    const { cluster, session, wal, files } = this.#parts;
    const start = this.#start;
    assert(start, 'the backup has not started');
    await files.requireTablespaces();
    this.#requireDatabasesInPlace?.();
    // On a standby the minimum recovery point in pg_control marks the end of the backup, so it has to be read after
    // every other file. Read before the stop, it cannot lie beyond the WAL that is kept.
    const control = await this.#readControl(start);
    const stop = await stopBackup(session, cluster.version, start);
    this.#newTablespaces.look();
    // The server does not say on which timeline it stopped, but pg_control does.
    await this.#readControl(start);
    const range = { timeline: start.timeline, startLsn: start.lsn, stopLsn: stop.lsn };
    const { standby } = stop;
    const time = standby ? await this.#replayedTime(range, control, standby) : stop.time;
    this.#stop = { range, time, standby };

    const root = statOf(this.dir);
    yield files.controlEntry(control);
    yield madeEntry('backup_label', stop.label, root);
    if (stop.tablespaceMap.length > 0) yield madeEntry('tablespace_map', stop.tablespaceMap, root);
    yield* wal.entries(range);
    yield* files.configEntries();
  }

  async areBeingWritten(pageLsns: readonly bigint[]): Promise<boolean[]> {
    assert(this.#start, 'the backup has not started');
    const startLsn = this.#start.lsn;
    if (pageLsns.every((lsn) => lsn < startLsn)) return pageLsns.map(() => false);
    // Without the upper bound, a header of garbage would usually pass for a recent write.
    const newest = await newestLsn(this.#parts.session);
    return pageLsns.map((lsn) => lsn >= startLsn && lsn <= newest);
  }

  async finish(): Promise<ClusterInfo> {
    const { cluster, session, role, wal, files, timeZones, signal, warn } = this.#parts;
    assert(this.#stop, 'the backup has not stopped');
    this.failure.throwIfAborted();
    await this.#checkRole();
    const { timeline, stopLsn } = this.#stop.range;
    const { archivedUntilLsn } = wal;
    const isCarried = archivedUntilLsn === null || parseLsn(archivedUntilLsn) < stopLsn;
    const walMark = isCarried ? await markWal(cluster, timeline, stopLsn) : null;
    await wal.verify();
    // All is read and checked: whatever now happens to the server cannot spoil the backup.
    this.#stopWatching();
    const info = files.describe(role, this.#stop.range, this.#stop.time, this.#newTablespaces.list(files.tablespaces));
    const { standby, time } = this.#stop;
    const standing = standby ? await judgeStandby(session, standby, signal) : 'current';
    if (standing === 'cut off') warn(followsNothingWarning('it streams no WAL and has no restore_command', time));
    const lag = { mayLag: standing !== 'current', ...(standing === 'cut off' && { isCutOff: true }) };
    return { ...info, timeZones, ...lag, archivedUntilLsn, walMark };
  }

  async close(): Promise<void> {
    this.#stopWatching();
    await Promise.all([this.#parts.session.close(), this.#parts.wal.close()]);
  }

  /** Reads pg_control, and fails unless the server still has the role and the timeline with which the backup began. */
  async #readControl(start: BackupStart): Promise<ControlFile> {
    const control = await readControlFile(this.dir, this.#parts.cluster.io);
    await this.#checkRole();
    if (control.systemId !== this.systemId) throw wrongServer(this.dir, 'the directory now holds another cluster');
    if (control.timeline !== start.timeline) throw timelineChanged(start.timeline, control.timeline);
    return control;
  }

  /**
   * The server names the last commit that it has finished replaying since it started. The WAL also shows one that was
   * under way, one from before a restart, and one that came earlier with a later time.
   */
  async #replayedTime(range: WalRange, { checkpointAt }: ControlFile, standby: StandbyState): Promise<Date> {
    const { cluster, signal, admit } = this.#parts;
    const inWalMs = await findLastCommitMs(cluster, range, { signal, admit, segmentsMax: LAST_SEGMENTS });
    return replayedTime(checkpointAt, standby.lastCommitMs, inWalMs);
  }

  async #checkRole(): Promise<void> {
    const { session, role } = this.#parts;
    if ((await isInRecovery(session)) === (role === 'standby')) return;
    throw new BackupError(
      'CLUSTER_CHANGED',
      'the standby was promoted during the backup, which makes the copy unusable',
      {
        hint: 'run the backup again',
      },
    );
  }

  async #ping(): Promise<void> {
    if (!this.#stop) this.#newTablespaces.look();
    await this.#checkRole();
    await this.#parts.wal.watch();
  }

  #schedulePing(): void {
    if (this.#isOver) return;
    const ping = (): Promise<void> =>
      this.#ping().then(
        () => this.#schedulePing(),
        (error: unknown) => this.#fail(error),
      );
    this.#pingTimer = setTimeout(ping, PING_INTERVAL_MS).unref();
  }

  #fail(error: unknown): void {
    if (!this.#isOver) this.#failure.abort(toBackupError(this.#parts.wal.explain(error)));
  }

  #stopWatching(): void {
    this.#isOver = true;
    clearTimeout(this.#pingTimer);
  }
}
