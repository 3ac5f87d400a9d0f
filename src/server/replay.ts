import type { Job } from '../pipeline/job.js';
import { readControlFile } from '../postgres/control-file.js';
import { formatLsn } from '../postgres/lsn.js';
import { readAncestors } from '../postgres/timeline-history.js';
import type { Replay } from '../recovery/plan.js';
import { promotionSettings } from '../recovery/planned-wal.js';
import { ServerFailure } from './failure.js';
import type { SupervisedServer } from './supervised-server.js';
import { undoRedirect } from './tablespace-redirect.js';
import { type FeedOrders, WalFeed } from './wal-feed.js';

interface Orders extends FeedOrders {
  /** What the archive lacks stays in pg_wal, marked for the archiver of the next start. */
  readonly keepsUnarchived: boolean;
}

/** Replays a plan, shuts the server down, and checks where it has ended. Returns the new timeline. */
export async function replayOn(job: Job, server: SupervisedServer, orders: Orders): Promise<number> {
  const { replay, edits, keepsUnarchived } = orders;
  const { dataDir } = server.site;
  const feed = new WalFeed(job, server.site, orders);
  job.enter('replaying');
  const settings = {
    ...promotionSettings(replay),
    restore_command: feed.restoreCommand,
    archive_mode: keepsUnarchived ? 'on' : 'off',
  };
  await server.start('it does not recover', settings, feed.answer);
  job.enter('finishing');
  await server.stop();
  await feed.settle();
  const timeline = await requirePlannedEnd(dataDir, replay);
  await undoRedirect(dataDir, replay.backup.cluster.walSegmentSize, edits);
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
