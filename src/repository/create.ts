import { mkdir } from 'node:fs/promises';
import { dirname } from 'node:path';
import { messageOf } from '../common/errors.js';
import type { Job } from '../job/job.js';
import { refuseWalGPrefix } from '../storage/wal-g.js';
import { rememberUse, STATE_HINT } from './host-state.js';
import type { OpenedRepository } from './open.js';

/** Only the default repository gets its parent directories made. */
export async function createRepository({ repository }: OpenedRepository, isDefault: boolean): Promise<void> {
  refuseWalGPrefix(repository.storage.url);
  if (isDefault) await mkdir(dirname(repository.storage.url), { recursive: true, mode: 0o700 });
  await repository.create();
}

/** Records that this host uses the repository, so that a later push does not quietly make a lost one anew. */
export async function noteUse(job: Job, { repository, description }: OpenedRepository): Promise<void> {
  if (!description) return;
  const { url } = repository.storage;
  await rememberUse(url).catch((error: unknown) => {
    job.warn(
      `cannot note that this host uses ${url}, so its loss would go unnoticed: ${messageOf(error)}; ${STATE_HINT}`,
    );
  });
}
