import { chown, mkdir, rm } from 'node:fs/promises';
import { join } from 'node:path';
import { linkStatus, listNames } from '../../../common/live-files.js';
import { exists } from '../../../common/optional-file.js';
import { encodePath } from '../../../common/paths.js';
import { syncDirectory } from '../../../io/whole-file.js';
import type { Job } from '../../../job/job.js';
import { formatSetting, isOff } from '../../../postgres/config/syntax.js';
import { readControlFile } from '../../../postgres/control-file.js';
import { REPLAY_DIRECTORY } from '../../../postgres/file-classes.js';
import { ARCHIVE_STATUS_PATH, statusPathOf } from '../../../postgres/wal/archive-status.js';
import { formatLsn } from '../../../postgres/wal/lsn.js';
import { isHistoryName, isSegmentName, timelineOf } from '../../../postgres/wal/segment.js';
import { readAncestors } from '../../../postgres/wal/timeline-history.js';
import type { Replay } from '../../../recovery/plan.js';
import { promotionSettings } from '../../../recovery/planned-wal.js';
import { ServerFailure } from '../../../server/failure.js';
import { type Isolation, PREPARED_LIMIT } from '../../../server/isolation.js';
import { type ServerContext, SupervisedServer } from '../../../server/supervised-server.js';
import { undoRedirect } from '../../../server/tablespace-redirect.js';
import { type FeedOptions, WalFeed } from '../../../server/wal-feed.js';
import type { Holes } from '../partial/holes.js';

/** They describe the backup, which the directory no longer is. */
const OUTDATED = ['backup_label.old', 'backup_manifest', REPLAY_DIRECTORY];

interface SupervisedOptions extends FeedOptions, Pick<ServerContext, 'programs' | 'dataDir' | 'owner'> {
  readonly isolation: Isolation;
  /** As the cluster will have it when the user starts it. */
  readonly archiveMode: string | undefined;
  /** False for a cluster that is at its target already. */
  readonly replays?: boolean;
  readonly holes?: Holes | null;
  /** Is given the server once it has stopped at the target, and the settings under which it may write. */
  readonly afterwards?:
    | ((server: SupervisedServer, settings: Readonly<Record<string, string>>) => Promise<void>)
    | undefined;
}

/** Takes a restored directory to its target, and leaves nothing of that behind but the lock. */
export async function recoverSupervised(
  job: Job,
  options: SupervisedOptions,
): Promise<{ timeline: number; moreSettings: string }> {
  const { dataDir, owner, programs, replay, edits, isolation, archiveMode, replays = true, holes } = options;
  const workDir = await makeWorkDirectory(dataDir, owner);
  const context = { programs, dataDir, workDir, owner, socketDir: REPLAY_DIRECTORY, admits: false, onLog: holes?.hear };
  const server = new SupervisedServer(job, context, isolation);
  const planned = isolation.settings.get(PREPARED_LIMIT);
  // What the archive lacks then stays in pg_wal, marked for the archiver of the next start.
  const archiving = { archive_mode: isOff(archiveMode ?? 'off') ? 'off' : 'on' };
  if (replays) await replayIn(job, server, options, { ...archiving, ...holes?.settings });
  else await server.start('it does not start', archiving);
  job.enter('finishing');
  await server.stop();
  const { state, timeline } = await readControlFile(dataDir);
  if (replays) await requirePlannedEnd(dataDir, replay, timeline, state === 'shut down' ? null : state);
  await options.afterwards?.(server, archiving);
  await undoRedirect(dataDir, replay.backup.cluster.walSegmentSize, edits);
  await tidyWal(dataDir, timeline);
  for (const name of OUTDATED) await rm(encodePath(join(dataDir, name)), { recursive: true, force: true });
  // Replay may have had to raise it, and the cluster may now hold that many.
  const needed = isolation.settings.get(PREPARED_LIMIT) as string;
  return { timeline, moreSettings: needed === planned ? '' : `\n${formatSetting(PREPARED_LIMIT, needed)}` };
}

/** For a supervised server's configuration, and the WAL on its way to it. */
export async function makeWorkDirectory(dataDir: string, owner: ServerContext['owner']): Promise<string> {
  const workDir = join(dataDir, REPLAY_DIRECTORY);
  await mkdir(encodePath(workDir), { mode: 0o700 });
  if (owner) await chown(encodePath(workDir), owner.uid, owner.gid);
  return workDir;
}

/** Starts `server`, and resolves when it has replayed the plan and would take writes. */
export async function replayIn(
  job: Job,
  server: SupervisedServer,
  options: FeedOptions,
  more: Readonly<Record<string, string>>,
): Promise<void> {
  const feed = new WalFeed(job, server.context, options);
  job.enter('replaying');
  const settings = { ...promotionSettings(options.replay), restore_command: feed.restoreCommand, ...more };
  await server.start('it does not recover', settings, feed.answer);
  await feed.settle();
}

/** `timeline` is the one that the server went on to. `wrongState` is its state, if that is not as it should be. */
export async function requirePlannedEnd(
  dataDir: string,
  { end, endTimeline, highestTimeline }: Replay,
  timeline: number,
  wrongState: string | null = null,
): Promise<void> {
  const parent = (await readAncestors(dataDir, timeline)).at(-1);
  const { endLsn } = end.record;
  const isThere = parent?.timeline === endTimeline && parent.endLsn === endLsn;
  if (isThere && wrongState === null && timeline > highestTimeline) return;
  const left = parent ? `left timeline ${parent.timeline} at ${formatLsn(parent.endLsn)}` : 'has no history';
  throw new ServerFailure(
    `recovery was to end at ${formatLsn(endLsn)} on timeline ${endTimeline}`,
    `the cluster is ${wrongState === null ? '' : `${wrongState} `}on timeline ${timeline}, which ${left}`,
  );
}

/** The WAL summarizer starts from the oldest segment that it finds, and can get stuck on the way from there. */
async function tidyWal(dir: string, timeline: number): Promise<void> {
  for (const name of listNames(join(dir, 'pg_wal')) ?? []) {
    const isReservation = isHistoryName(name) && linkStatus(join(dir, 'pg_wal', name))?.size === 0n;
    const isEarlier = isSegmentName(name) && timelineOf(name) < timeline;
    if (!isReservation && (!isEarlier || (await exists(join(dir, statusPathOf(name, 'ready')))))) continue;
    for (const path of [`pg_wal/${name}`, statusPathOf(name, 'done')])
      await rm(encodePath(join(dir, path)), { force: true });
  }
  for (const path of ['pg_wal', ARCHIVE_STATUS_PATH]) await syncDirectory(join(dir, path));
}
