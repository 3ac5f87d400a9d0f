import { chown, mkdir, rm } from 'node:fs/promises';
import { join } from 'node:path';
import { linkStatus, listNames } from '../../../common/live-files.js';
import { exists } from '../../../common/optional-file.js';
import { encodePath } from '../../../common/paths.js';
import { syncDirectory } from '../../../io/whole-file.js';
import type { Job } from '../../../job/job.js';
import { isOff } from '../../../postgres/config/syntax.js';
import { readControlFile } from '../../../postgres/control-file.js';
import { REPLAY_DIRECTORY } from '../../../postgres/file-classes.js';
import { ARCHIVE_STATUS_PATH, statusPathOf } from '../../../postgres/wal/archive-status.js';
import { formatLsn } from '../../../postgres/wal/lsn.js';
import { isHistoryName, isSegmentName, timelineOf } from '../../../postgres/wal/segment.js';
import { readAncestors } from '../../../postgres/wal/timeline-history.js';
import type { Replay } from '../../../recovery/plan.js';
import { promotionSettings } from '../../../recovery/planned-wal.js';
import { ServerFailure } from '../../../server/failure.js';
import type { Isolation } from '../../../server/isolation.js';
import { type ServerContext, SupervisedServer } from '../../../server/supervised-server.js';
import { undoRedirect } from '../../../server/tablespace-redirect.js';
import { type FeedOptions, WalFeed } from '../../../server/wal-feed.js';

/** They describe the backup, which the directory no longer is. */
const OUTDATED = ['backup_label.old', 'backup_manifest', REPLAY_DIRECTORY];

interface SupervisedOptions extends FeedOptions, Pick<ServerContext, 'programs' | 'dataDir' | 'owner'> {
  readonly isolation: Isolation;
  /** As the cluster will have it when the user starts it. */
  readonly archiveMode: string | undefined;
}

/** Takes a restored directory to its target, and leaves nothing of that behind but the lock. Returns the new timeline. */
export async function recoverSupervised(job: Job, options: SupervisedOptions): Promise<number> {
  const { dataDir, owner, programs, replay, edits, isolation, archiveMode } = options;
  const workDir = join(dataDir, REPLAY_DIRECTORY);
  await mkdir(encodePath(workDir), { mode: 0o700 });
  if (owner) await chown(encodePath(workDir), owner.uid, owner.gid);
  const context = { programs, dataDir, workDir, owner, socketDir: REPLAY_DIRECTORY, admits: false };
  const server = new SupervisedServer(job, context, isolation);
  const feed = new WalFeed(job, context, options);
  job.enter('replaying');
  const settings = {
    ...promotionSettings(replay),
    restore_command: feed.restoreCommand,
    // What the archive lacks then stays in pg_wal, marked for the archiver of the next start.
    archive_mode: isOff(archiveMode ?? 'off') ? 'off' : 'on',
  };
  await server.start('it does not recover', settings, feed.answer);
  job.enter('finishing');
  await server.stop();
  await feed.settle();
  const timeline = await requirePlannedEnd(dataDir, replay);
  await undoRedirect(dataDir, replay.backup.cluster.walSegmentSize, edits);
  await tidyWal(dataDir, timeline);
  for (const name of OUTDATED) await rm(encodePath(join(dataDir, name)), { recursive: true, force: true });
  return timeline;
}

async function requirePlannedEnd(dataDir: string, { end, endTimeline, highestTimeline }: Replay): Promise<number> {
  const { state, timeline } = await readControlFile(dataDir);
  const parent = (await readAncestors(dataDir, timeline)).at(-1);
  const { endLsn } = end.record;
  const isThere = parent?.timeline === endTimeline && parent.endLsn === endLsn;
  if (isThere && state === 'shut down' && timeline > highestTimeline) return timeline;
  const left = parent ? `left timeline ${parent.timeline} at ${formatLsn(parent.endLsn)}` : 'has no history';
  throw new ServerFailure(
    `recovery was to end at ${formatLsn(endLsn)} on timeline ${endTimeline}`,
    `the cluster is ${state} on timeline ${timeline}, which ${left}`,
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
