// While archive_mode is off, a server tells its archiver of nothing that it finishes. Once that is on, it never offers
// the history file, and offers each segment only when it is about to recycle it, long after the ones that follow.
import { open, stat } from 'node:fs/promises';
import { join } from 'node:path';
import { fileError, hasCode } from '../../common/errors.js';
import { listNames } from '../../common/live-files.js';
import { encodePath } from '../../common/paths.js';
import { syncDirectory } from '../../io/whole-file.js';
import { clusterModes, type DataDirectory } from '../data-directory.js';
import { ARCHIVE_STATUS_PATH, statusPathOf } from './archive-status.js';
import { parseSegmentName, segmentState } from './segment.js';
import { historyName } from './timeline-history.js';

/** The finished files of a timeline in pg_wal that are neither archived nor waiting, in the order of their making. */
export async function findUnmarked(cluster: DataDirectory, timeline: number): Promise<string[]> {
  const { dir, control } = cluster;
  const names = listNames(join(dir, 'pg_wal')) ?? [];
  const finished = names.filter((name) => name === historyName(timeline));
  let previous: string | undefined;
  for (const name of names) {
    const segment = parseSegmentName(name, control.walSegmentSize);
    if (segment?.timeline !== timeline || (await segmentState(cluster, segment)) !== 'valid') continue;
    // The server finishes a segment before it writes to a later one.
    if (previous) finished.push(previous);
    previous = name;
  }
  const statuses = new Set(listNames(join(dir, ARCHIVE_STATUS_PATH)));
  return finished.filter((name) => !statuses.has(`${name}.ready`) && !statuses.has(`${name}.done`));
}

/** Marks WAL files for the archiver, as the server would have. */
export async function markReady({ dir }: DataDirectory, names: readonly string[]): Promise<void> {
  if (names.length === 0) return;
  const directory = join(dir, ARCHIVE_STATUS_PATH);
  try {
    const { uid, gid } = await stat(encodePath(directory));
    const mode = clusterModes(dir).file;
    for (const name of names) {
      const file = await open(encodePath(join(dir, statusPathOf(name, 'ready'))), 'wx', mode).catch((error: unknown) =>
        hasCode(error, 'EEXIST') ? null : Promise.reject(error),
      );
      try {
        await file?.chmod(mode);
        if (process.geteuid?.() === 0) await file?.chown(uid, gid);
      } finally {
        await file?.close();
      }
    }
    await syncDirectory(directory);
  } catch (error) {
    throw fileError(error, `write in ${directory}`);
  }
}
