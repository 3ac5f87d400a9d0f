// A promoted standby never offers the WAL that it only received, so what its old primary had not archived would be a
// gap. It does offer the new timeline's history, before any other file, and that call stores those segments too.
// Until then the launcher (bin/direct-backup) holds them back from checkpoints, with .ready files that are not empty.

import { rename, rm } from 'node:fs/promises';
import { join } from 'node:path';
import pLimit from 'p-limit';
import { fileError, hasCode } from '../common/errors.js';
import { linkStatus, listNames } from '../common/live-files.js';
import { encodePath } from '../common/paths.js';
import type { DataDirectory } from '../postgres/data-directory.js';
import { ARCHIVE_STATUS_PATH, markerOf, readyNames, statusPathOf } from '../postgres/wal/archive-status.js';
import { isHistoryName, isSegmentName, parseSegmentName, segmentState, timelineOf } from '../postgres/wal/segment.js';
import { readAncestors } from '../postgres/wal/timeline-history.js';
import type { WalArchive } from './archive.js';
import { segmentsInFlight } from './prefetch-limits.js';
import { addOrWarn, fromPgWal } from './sync.js';

const LOOKUPS_IN_FLIGHT = 16;

/** The whole segments in pg_wal that lead to `timeline`. That of the fork goes on under the new timeline's name. */
export async function findInherited(cluster: DataDirectory, timeline: number): Promise<string[]> {
  const { walSegmentSize } = cluster.control;
  const ancestors = await readAncestors(cluster.dir, timeline);
  const names: string[] = [];
  for (const name of listNames(join(cluster.dir, 'pg_wal')) ?? []) {
    const segment = parseSegmentName(name, walSegmentSize);
    if (!segment) continue;
    const owner = ancestors.find(({ endLsn }) => segment.startLsn + BigInt(walSegmentSize) <= endLsn);
    if (owner?.timeline !== segment.timeline || markerOf(cluster.dir, name) === null) continue;
    if ((await segmentState(cluster, segment)) === 'valid') names.push(name);
  }
  return names;
}

/**
 * Once the history file `walName` is in `archives`, gives them the inherited segments that they lack, and lets the
 * server have those back. Returns how many that were. If a store fails it rejects, and the server offers the history again.
 */
export async function storeInherited(
  cluster: DataDirectory,
  walName: string,
  archives: readonly WalArchive[],
  warn: (warning: string) => void,
): Promise<number> {
  const { dir, control } = cluster;
  const waiting = readyNames(listNames(join(dir, ARCHIVE_STATUS_PATH)) ?? []);
  if (!waiting.includes(walName)) return 0;
  const held = waiting.filter(
    (name) => isSegmentName(name) && linkStatus(join(dir, statusPathOf(name, 'ready')))?.size,
  );
  const offered = new Set(waiting.filter((name) => !held.includes(name)));
  const timeline = Math.max(...waiting.filter(isHistoryName).map(timelineOf));
  const inherited = (await findInherited(cluster, timeline)).filter((name) => !offered.has(name));
  const inTurn = pLimit(segmentsInFlight(control.walSegmentSize));
  const stored = new Set<string>();
  const pgWal = fromPgWal(cluster);
  const fill = async (archive: WalArchive, name: string): Promise<void> => {
    // The old primary's copy can differ in bytes that mean nothing, so one that is there is not compared.
    if (await archive.readInfo(name)) return;
    await inTurn(() => pgWal.send(name, archive));
    stored.add(name);
  };
  await pLimit(LOOKUPS_IN_FLIGHT).map(inherited, (name) =>
    Promise.all(archives.map((archive) => addOrWarn(name, fill(archive, name), warn))),
  );
  for (const name of held) await release(dir, name);
  return stored.size;
}

async function release(dir: string, name: string): Promise<void> {
  const ready = encodePath(join(dir, statusPathOf(name, 'ready')));
  try {
    // A checkpoint may have taken the segment just as it was being held.
    if (linkStatus(join(dir, 'pg_wal', name))) await rename(ready, encodePath(join(dir, statusPathOf(name, 'done'))));
    else await rm(ready, { force: true });
  } catch (error) {
    if (!hasCode(error, 'ENOENT')) throw fileError(error, `write in ${join(dir, ARCHIVE_STATUS_PATH)}`);
  }
}
