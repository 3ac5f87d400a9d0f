import type { JobOptions } from '../../common/progress.js';
import { type Job, runJob } from '../../job/job.js';
import { createRepository, noteUse } from '../../repository/create.js';
import { onlyDamage } from '../../repository/format/damage.js';
import type { KeyOptions, RepositoryInput } from '../../repository/input.js';
import { openRepository } from '../../repository/open.js';
import type { Repository } from '../../repository/repository.js';

/** The repository that `init` makes, and its first key. */
export interface InitOptions extends JobOptions, KeyOptions {
  /** Without it, a directory under the user's data home. */
  readonly repo?: RepositoryInput | undefined;
}

/** The repository that `init` made or found. */
export interface InitResult {
  readonly url: string;
  /** False when the repository was there already. */
  readonly created: boolean;
  readonly encrypted: boolean;
  readonly warnings: readonly string[];
}

export function init(options: InitOptions = {}): Promise<InitResult> {
  return runJob(options, async (job) => {
    const opened = await openRepository(job, options.repo, options);
    const { url } = opened.repository.storage;
    const isDefault = options.repo === undefined;
    if (isDefault) {
      job.warn(
        `no --repo was given, so the repository is ${url}, which is lost with this host; wal-push and wal-fetch use it only when it is named with --repo`,
      );
    }
    const created = !(await existsOrIsMended(job, opened.repository));
    if (created) await createRepository(opened, isDefault);
    await noteUse(job, opened);
    return { url, created, encrypted: opened.repository.key !== null, warnings: job.warnings };
  });
}

async function existsOrIsMended(job: Job, repository: Repository): Promise<boolean> {
  const found = await repository.exists().catch(onlyDamage);
  if (typeof found === 'boolean') return found;
  if (!(await repository.unlocker.mend())) throw found;
  job.warn(`${found.object} was missing and has been written again; run \`direct-backup verify\``);
  return true;
}
