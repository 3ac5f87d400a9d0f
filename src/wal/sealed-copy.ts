import { join } from 'node:path';
import { BackupError } from '../errors.js';
import { exists } from '../io/optional-file.js';
import { statusPathOf } from '../postgres/archive-status.js';
import type { DataDirectory } from '../postgres/data-directory.js';
import { adoptCommandFor, findHolds, readAutoFile } from '../postgres/seal.js';
import { historyName } from '../postgres/timeline-history.js';
import { timelineOf } from '../postgres/wal-segment.js';
import type { WalArchive } from './wal-archive.js';

/** Fails if `walName` is a sealed copy's, and would go into what may be the original's archive. */
export async function refuseSealedCopy(archive: WalArchive, cluster: DataDirectory, walName: string): Promise<void> {
  const { dir } = cluster;
  const hold = findHolds(await readAutoFile(dir)).find(({ name, isInForce }) => name === 'archive_mode' && isInForce);
  if (!hold) return;
  // Only a server whose command line overrides the seal asks for this. It may have been given the original's.
  const isAskedFor = await exists(join(dir, statusPathOf(walName, 'ready')));
  if (isAskedFor && !hold.walClashes && (await mayBeOwn(archive, timelineOf(walName)))) return;
  throw new BackupError('USAGE', `${dir} is a sealed copy, so ${walName} is not archived: restores would follow it`, {
    hint:
      `only if it replaces the original, run ${adoptCommandFor(dir)} first; for an archive of its own, ` +
      'give its archive_command another --source, and then ALTER SYSTEM SET archive_mode = on',
  });
}

async function mayBeOwn(archive: WalArchive, timeline: number): Promise<boolean> {
  if (timeline === 1 || (await archive.readInfo(historyName(timeline))) !== null) return true;
  return (await archive.list()).length === 0;
}
