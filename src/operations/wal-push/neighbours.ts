// The archived files that a segment needs beside it: its timeline's history, and the segment before.
import { join } from 'node:path';
import type { WalArchive } from '../../archive/archive.js';
import { NEW_BACKUP_ADVICE, previousName } from '../../archive/continuity.js';
import type { WalFile } from '../../archive/file.js';
import { exists } from '../../common/optional-file.js';
import type { DataDirectory } from '../../postgres/data-directory.js';
import { statusPathOf } from '../../postgres/wal/archive-status.js';
import { findUnmarked, markReady } from '../../postgres/wal/mark-ready.js';
import { joins } from '../../postgres/wal/seam.js';
import { isHistoryName, isSegmentName, parseSegmentName } from '../../postgres/wal/segment.js';
import { historyName } from '../../postgres/wal/timeline-history.js';
import { DamageError } from '../../repository/format/damage.js';

/**
 * A server that was promoted with archiving off never offers its history file, and without that no backup leads to
 * the segments of its timeline. Those that it finished meanwhile are queued along with it.
 */
export async function storeUnmarkedHistory(
  archive: WalArchive,
  cluster: DataDirectory,
  walName: string,
): Promise<void> {
  if (isHistoryName(walName)) return queueEarlierSegments(cluster, Number.parseInt(walName, 16));
  const timeline = parseSegmentName(walName, cluster.control.walSegmentSize)?.timeline ?? 1;
  if (timeline === 1) return;
  const name = historyName(timeline);
  const path = join(cluster.dir, 'pg_wal', name);
  if (!(await exists(path)) || (await exists(join(cluster.dir, statusPathOf(name, 'done'))))) return;
  if ((await archive.readInfo(name)) !== null) return;
  await archive.storeFrom(cluster, path);
  await queueEarlierSegments(cluster, timeline);
}

// If this fails, the server still offers each of them before it recycles it.
async function queueEarlierSegments(cluster: DataDirectory, timeline: number): Promise<void> {
  await findUnmarked(cluster, timeline)
    .then((names) => markReady(cluster, names.filter(isSegmentName)))
    .catch(() => {});
}

/** Warns if recovery could not come to this segment from what the archive has before it. */
export async function checkContinuity(
  archive: WalArchive,
  cluster: DataDirectory,
  { name, content, summary }: WalFile,
  warn: (warning: string) => void,
): Promise<void> {
  const segment = parseSegmentName(name, cluster.control.walSegmentSize);
  if (!segment || segment.startLsn === 0n || !summary?.seam) return;
  const previous = previousName(segment, content);
  try {
    const seam = (await archive.readInfo(previous))?.summary?.seam;
    if (seam && seam.end !== 'whole') warn(`${previous} ends before ${name} begins; ${NEW_BACKUP_ADVICE}`);
    else if (seam && !joins(seam, summary.seam)) {
      warn(
        `${name} does not follow on from ${previous}: another server wrote that, or this one did before it was put ` +
          `back to a snapshot; ${NEW_BACKUP_ADVICE}`,
      );
    }
    const mayBeginTimeline = segment.timeline > 1 && !(seam && previous.startsWith(name.slice(0, 8)));
    if (mayBeginTimeline) await checkHistory(archive, cluster, historyName(segment.timeline), warn);
  } catch (error) {
    if (!(error instanceof DamageError)) throw error;
    warn(`${error.message}; ${NEW_BACKUP_ADVICE}`);
  }
}

async function checkHistory(
  archive: WalArchive,
  cluster: DataDirectory,
  name: string,
  warn: (warning: string) => void,
): Promise<void> {
  if (await archive.readInfo(name)) return;
  const path = join(cluster.dir, 'pg_wal', name);
  if (await exists(path)) await archive.storeFrom(cluster, path);
  else
    warn(
      `${name} is missing, and pg_wal lacks it too, so no earlier backup leads to this timeline; take a new backup now`,
    );
}
