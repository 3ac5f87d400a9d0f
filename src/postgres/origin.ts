import { join } from 'node:path';
import { linkStatus } from '../common/live-files.js';
import type { Origin } from './cluster-info.js';
import { readSeal } from './config/seal.js';
import { CONTROL_FILE_PATH } from './control-file.js';
import type { DataDirectory } from './data-directory.js';
import { formatLsn } from './wal/lsn.js';
import { type Ancestor, historyName } from './wal/timeline-history.js';

/** Which copy of its cluster a data directory is. `control` is as of the backup's checkpoint. */
export async function readOrigin(
  { dir, control }: Pick<DataDirectory, 'dir' | 'control'>,
  timeline: number,
  ancestors: readonly Ancestor[],
): Promise<Origin> {
  const version = linkStatus(join(dir, 'PG_VERSION'));
  const writtenAt = (path: string): string | null => linkStatus(join(dir, path))?.mtime.toISOString() ?? null;
  return {
    directory: `${version?.ino} ${version?.birthtimeNs}`,
    madeAt: version?.birthtimeNs ? version.birthtime.toISOString() : null,
    startedAt: writtenAt('postmaster.opts'),
    checkpointedAt: writtenAt(CONTROL_FILE_PATH),
    forkedAt: writtenAt(`pg_wal/${historyName(timeline)}`),
    ancestors: ancestors.map(({ timeline, endLsn }) => ({ timeline, endLsn: formatLsn(endLsn) })),
    nextXid: String(control.nextXid),
    isSealed: (await readSeal(dir))?.hasOwnWal ?? false,
  };
}
