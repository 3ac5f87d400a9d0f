import { hasCode, messageOf } from '../errors.js';
import { manifestName } from '../repository/layout.js';
import type { Manifest } from '../repository/manifest.js';
import { setMark } from '../repository/marks.js';
import type { Repository } from '../repository/repository.js';
import type { Announcement } from './announce.js';
import type { Job } from './job.js';

/**
 * Makes a backup exist, unless a prune has taken the job for dead and so may have deleted its packs.
 * From `onStoring` on, the backup may exist even if this rejects.
 */
export async function commitBackup(
  job: Job,
  repository: Repository,
  announcement: Announcement,
  manifest: Manifest,
  onStoring?: () => void,
): Promise<void> {
  const { id, source } = manifest.summary;
  await announcement.confirm(id);
  job.signal.throwIfAborted();
  onStoring?.();
  job.aftermath = `backup ${id} may exist all the same, so check \`direct-backup list\` first`;
  await repository.commit(manifest);
  await announcement.confirm(id).catch(async (error: unknown) => {
    // Only a job that stood still for minutes since the last check can have been revoked, so no news is good news.
    if (!hasCode(error, 'JOB_REVOKED')) return;
    await repository.storage.delete([manifestName(source.id, id)], { signal: job.signal });
    job.aftermath = undefined;
    throw error;
  });
  job.aftermath = undefined;
  await setMark(repository, 'committed', source.id, id).catch((error: unknown) =>
    job.warn(`backup ${id} is complete, but verify could not tell if its manifest went missing: ${messageOf(error)}`),
  );
}
