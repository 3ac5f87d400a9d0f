import { join } from 'node:path';
import type { WalArchive } from '../../archive/archive.js';
import { usageError } from '../../common/errors.js';
import { exists } from '../../common/optional-file.js';
import { CLONE_MARK, clonedFrom } from '../../postgres/config/clone-mark.js';
import { AUTO_FILE, adoptCommandFor, findHolds, readAutoFile } from '../../postgres/config/seal.js';
import type { DataDirectory } from '../../postgres/data-directory.js';
import { statusPathOf } from '../../postgres/wal/archive-status.js';
import { timelineOf } from '../../postgres/wal/segment.js';
import { historyName } from '../../postgres/wal/timeline-history.js';
import { walPrefix } from '../../repository/format/layout.js';

/** Fails if `walName` is a sealed copy's or a clone's, and would go into what may be the original's archive. */
export async function refuseSealedCopy(archive: WalArchive, cluster: DataDirectory, walName: string): Promise<void> {
  const { dir } = cluster;
  const autoText = await readAutoFile(dir);
  const original = clonedFrom(autoText);
  if (original !== null && archive.objectOf(walName).startsWith(walPrefix(original, cluster.version))) {
    throw usageError(
      `${dir} is a clone of ${original}, so ${walName} is not archived as that source`,
      `give its archive_command the clone's own --source; only if it replaces the original, take ${CLONE_MARK} out of ${AUTO_FILE}`,
    );
  }
  const hold = findHolds(autoText).find(({ name, isInForce }) => name === 'archive_mode' && isInForce);
  if (!hold) return;
  // Only a server whose command line overrides the seal asks for this. It may have been given the original's.
  const isAskedFor = await exists(join(dir, statusPathOf(walName, 'ready')));
  if (isAskedFor && !hold.walClashes && (await mayBeOwn(archive, timelineOf(walName)))) return;
  throw usageError(
    `${dir} is a sealed copy, so ${walName} is not archived: restores would follow it`,
    `only if it replaces the original, run ${adoptCommandFor(dir)} first; for an archive of its own, ` +
      'give its archive_command another --source, and then ALTER SYSTEM SET archive_mode = on',
  );
}

async function mayBeOwn(archive: WalArchive, timeline: number): Promise<boolean> {
  if (timeline === 1 || (await archive.readInfo(historyName(timeline))) !== null) return true;
  return (await archive.open()).isEmpty;
}
