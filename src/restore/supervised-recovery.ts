import { chown, mkdir, rm } from 'node:fs/promises';
import { join } from 'node:path';
import { linkStatus, listNames } from '../io/live-files.js';
import { exists } from '../io/optional-file.js';
import { encodePath } from '../io/path-bytes.js';
import { syncDirectory } from '../io/whole-file.js';
import type { Job } from '../pipeline/job.js';
import { ARCHIVE_STATUS_PATH, statusPathOf } from '../postgres/archive-status.js';
import { isOff } from '../postgres/config-syntax.js';
import { REPLAY_DIRECTORY } from '../postgres/file-classes.js';
import { isHistoryName, isSegmentName, timelineOf } from '../postgres/wal-segment.js';
import type { Replay } from '../recovery/plan.js';
import type { Isolation } from '../server/isolation.js';
import type { Account, Programs } from '../server/programs.js';
import { replayOn } from '../server/replay.js';
import { SupervisedServer } from '../server/supervised-server.js';
import type { WalEdit } from '../server/tablespace-redirect.js';

/** They describe the backup, which the directory no longer is. */
const OUTDATED = ['backup_label.old', 'backup_manifest', REPLAY_DIRECTORY];

interface Orders {
  readonly dir: string;
  readonly owner: Account | null;
  readonly programs: Programs;
  readonly replay: Replay;
  readonly edits: readonly WalEdit[];
  readonly isolation: Isolation;
  readonly sparesMemory: boolean;
  /** As the cluster will have it when the user starts it. */
  readonly archiveMode: string | undefined;
}

/** Takes a restored directory to its target, and leaves nothing of that behind but the lock. Returns the new timeline. */
export async function recoverSupervised(job: Job, orders: Orders): Promise<number> {
  const { dir, owner, programs, replay, edits, isolation, sparesMemory } = orders;
  const workDir = join(dir, REPLAY_DIRECTORY);
  await mkdir(encodePath(workDir), { mode: 0o700 });
  if (owner) await chown(encodePath(workDir), owner.uid, owner.gid);
  const site = { programs, dataDir: dir, workDir, owner, socketDir: REPLAY_DIRECTORY, admits: false };
  const keepsUnarchived = !isOff(orders.archiveMode ?? 'off');
  const timeline = await replayOn(job, new SupervisedServer(job, site, isolation), {
    replay,
    edits,
    keepsUnarchived,
    sparesMemory,
  });
  await tidyWal(dir, timeline);
  for (const name of OUTDATED) await rm(encodePath(join(dir, name)), { recursive: true, force: true });
  return timeline;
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
