import { join } from 'node:path';
import { markWal } from '../../../archive/fingerprint.js';
import { BackupError, toBackupError } from '../../../common/errors.js';
import { listNames } from '../../../common/live-files.js';
import { discoverConfig } from '../../../postgres/config/discovery.js';
import { CONTROL_TIME_RESOLUTION_MS, readControlFile } from '../../../postgres/control-file.js';
import type { DataDirectory } from '../../../postgres/data-directory.js';
import { readPostmaster } from '../../../postgres/postmaster-pid.js';
import { ARCHIVE_STATUS_PATH } from '../../../postgres/wal/archive-status.js';
import { laterLsn } from '../../../postgres/wal/lsn.js';
import { RECORD_HEADER } from '../../../postgres/wal/record.js';
import { isHistoryName, parseSegmentName, segmentState, segmentsBetween } from '../../../postgres/wal/segment.js';
import { ClusterFiles, type WalRange } from './cluster-files.js';
import { findLastCommitMs, followsNothingWarning, replayedTime } from './replayed-time.js';
import type { Source, SourceEntry, SourceOptions } from './source.js';
import { archiveStatusEntry, requireSegment, walFileEntry } from './wal/files.js';

const WATCH_INTERVAL_MS = 1000;

/**
 * A cluster that was shut down cleanly, as a primary or as a standby. A restored standby has no standby.signal, so it
 * replays the WAL that it had received and then accepts writes.
 */
export async function stoppedSource(cluster: DataDirectory, options: SourceOptions): Promise<Source> {
  const { dir, control } = cluster;
  checkClean(cluster);
  const stopLsn = laterLsn(control.minRecoveryLsn, control.checkpointLsn);
  const range = { timeline: control.timeline, startLsn: control.redoLsn, stopLsn };
  await checkWal(cluster, range);
  const config = await discoverConfig({ dir, query: null, warn: options.warn });
  const files = new ClusterFiles(cluster, { ...options, isRunning: false, config });
  await files.requireTablespaces();
  const failure = new AbortController();
  let watch: NodeJS.Timeout | undefined;

  return {
    dir,
    systemId: control.systemId,
    redoLsn: control.redoLsn,
    roots: files.roots,
    failure: failure.signal,
    scan: () => files.scan(),
    preview: () => files.preview(),
    async begin() {
      await checkUntouched(cluster);
      const fail = (error: unknown): void => {
        if (watch) failure.abort(toBackupError(error));
      };
      watch = setInterval(() => checkUntouched(cluster).catch(fail), WATCH_INTERVAL_MS).unref();
      return files.describeStart('stopped', { timeline: range.timeline, lsn: range.startLsn });
    },
    entries: () => files.entries(),
    async *closingEntries() {
      await checkUntouched(cluster);
      await files.requireTablespaces();
      yield files.controlEntry(control);
      yield* walEntries(cluster);
      yield* files.configEntries();
    },
    areBeingWritten: async (pageLsns) => pageLsns.map(() => false),
    async finish() {
      stopWatching();
      failure.signal.throwIfAborted();
      const isStandby = control.state === 'shut down in recovery';
      const stopTime = isStandby
        ? replayedTime(control.checkpointAt, await findLastCommitMs(cluster, range, options))
        : new Date(control.modifiedAt.getTime() + CONTROL_TIME_RESOLUTION_MS);
      await checkUntouched(cluster);
      await checkWal(cluster, range);
      if (isStandby) options.warn(followsNothingWarning('it is shut down', stopTime));
      const info = files.describe('stopped', range, stopTime);
      // The shutdown checkpoint may be the only record in its segment, so the mark takes in its header.
      const endLsn = laterLsn(stopLsn, control.checkpointLsn + BigInt(RECORD_HEADER.bytes));
      return { ...info, mayLag: isStandby, walMark: await markWal(cluster, range.timeline, endLsn) };
    },
    close: async () => stopWatching(),
  };

  function stopWatching(): void {
    clearInterval(watch);
    watch = undefined;
  }
}

function checkClean({ dir, control }: DataDirectory): void {
  const isShutDown = control.state === 'shut down' || control.state === 'shut down in recovery';
  if (isShutDown && !control.isRestoring) return;
  const why = isShutDown
    ? 'it is a restored backup that has not finished recovery'
    : `pg_control says "${control.state}"`;
  throw new BackupError('CLUSTER_NOT_CLEAN', `no server runs on ${dir}, and it was not shut down cleanly: ${why}`, {
    hint: 'start the server so that it recovers, then back it up while it runs or after a clean stop',
  });
}

async function checkUntouched({ dir, control, io }: DataDirectory): Promise<void> {
  if (!(await readPostmaster(dir)) && (await readControlFile(dir, io)).bytes.equals(control.bytes)) return;
  throw new BackupError('CLUSTER_CHANGED', `the stopped cluster in ${dir} was started or changed during the backup`, {
    hint: 'run the backup again, and leave the server either running or stopped until it ends',
  });
}

/** Requires the WAL from the last checkpoint on, which for a standby can run through several timelines. */
async function checkWal(cluster: DataDirectory, range: WalRange): Promise<void> {
  const { checkpointLsn, checkpointTimeline, walSegmentSize } = cluster.control;
  const hint = 'check that pg_wal is mounted; the server cannot start without this file';
  const endLsn = laterLsn(range.stopLsn, checkpointLsn + 1n);
  for (const { startLsn } of segmentsBetween(range.timeline, range.startLsn, endLsn, walSegmentSize)) {
    let timeline = range.timeline;
    while (timeline > checkpointTimeline && (await segmentState(cluster, { timeline, startLsn })) !== 'valid')
      timeline--;
    await requireSegment(cluster, { timeline, startLsn }, hint);
  }
}

/** What the server needs to start, and what it has yet to archive; not the files that it keeps for reuse. */
async function* walEntries(cluster: DataDirectory): AsyncGenerator<SourceEntry> {
  const { dir, control } = cluster;
  const markers = new Set(listNames(join(dir, ARCHIVE_STATUS_PATH)));
  for (const name of listNames(join(dir, 'pg_wal')) ?? []) {
    const status = (['ready', 'done'] as const).find((suffix) => markers.has(`${name}.${suffix}`));
    const segment = parseSegmentName(name, control.walSegmentSize);
    const isCurrent =
      segment !== null &&
      segment.timeline >= control.checkpointTimeline &&
      segment.startLsn + BigInt(control.walSegmentSize) > control.redoLsn &&
      (await segmentState(cluster, segment)) === 'valid';
    if (!isCurrent && status !== 'ready' && !isHistoryName(name)) continue;
    yield walFileEntry(dir, name);
    if (status) yield archiveStatusEntry(dir, name, status);
  }
}
