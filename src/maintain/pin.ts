import { BackupError } from '../errors.js';
import { type Job, runJob } from '../pipeline/job.js';
import { openRepository } from '../pipeline/open-repository.js';
import type { KeyOptions, RepositoryInput } from '../pipeline/repository-input.js';
import type { JobOptions } from '../progress.js';
import { isMissing } from '../repository/damage.js';
import { listJobs, readNote } from '../repository/job-records.js';
import { listMarks, markName, setMark } from '../repository/marks.js';
import type { ListedBackup, Repository } from '../repository/repository.js';
import { ofSource } from '../repository/select-backup.js';
import { resolveBackup } from '../restore/latest-backup.js';
import { intentsOf } from './prune/claim.js';
import { explainingRefusal } from './prune/deletion.js';

/** The backup to `pin` or `unpin`. */
export interface PinOptions extends JobOptions, KeyOptions {
  readonly repo?: RepositoryInput | undefined;
  readonly source?: string | undefined;
  /** An id, a unique start of one, or `latest`. */
  readonly backup: string;
}

/** A backup, and whether it is pinned now. */
export interface PinResult {
  readonly id: string;
  readonly source: string;
  readonly pinned: boolean;
  /** False when it was so already. */
  readonly changed: boolean;
  readonly warnings: readonly string[];
}

/** Exempts a backup from `prune`. Once this resolves, no prune deletes it, not even one that is under way. */
export function pin(options: PinOptions): Promise<PinResult> {
  return runJob(options, async (job) => {
    const { repository, backup, wasPinned } = await find(job, options);
    const { id, source } = backup;
    if (!wasPinned) await setMark(repository, 'pinned', source, id);
    // A prune notes what it means to delete and then lists the pins, so at least one of us sees the other.
    if (await isAboutToGo(repository, backup)) {
      throw new BackupError(
        'BACKUP_BEING_PRUNED',
        `a prune that is under way has already chosen to delete backup ${id}`,
        {
          hint: 'run pin again when that prune has ended, to learn whether this pin came in time',
        },
      );
    }
    if (!(await repository.listBackups(source)).some(({ name }) => name === backup.name)) {
      throw new BackupError('BACKUP_NOT_FOUND', `backup ${id} was pruned before it could be pinned`, {
        hint: '`direct-backup list` shows the backups that are left',
      });
    }
    return { id, source, pinned: true, changed: !wasPinned, warnings: job.warnings };
  });
}

/** Puts a backup under the rules again. Like `prune`, it needs the right to delete. */
export function unpin(options: PinOptions): Promise<PinResult> {
  return runJob(options, async (job) => {
    const { repository, backup, wasPinned } = await find(job, options);
    const { id, source } = backup;
    const { storage, signal } = repository;
    if (wasPinned) await explainingRefusal(storage.delete([markName('pinned', source, id)], { signal }));
    return { id, source, pinned: false, changed: wasPinned, warnings: job.warnings };
  });
}

async function find(
  job: Job,
  options: PinOptions,
): Promise<{ repository: Repository; backup: ListedBackup; wasPinned: boolean }> {
  if (!options.backup)
    throw new BackupError('USAGE', 'no backup was given', { hint: 'name one by its id, or as latest' });
  const opened = await openRepository(job, options.repo, options);
  const { repository } = opened;
  await repository.mustExist();
  const backup = await resolveBackup(
    job,
    opened,
    ofSource(await repository.listBackups(), options.source),
    options.backup,
  );
  return { repository, backup, wasPinned: (await listMarks(repository, 'pinned', backup.source)).has(backup.id) };
}

async function isAboutToGo(repository: Repository, { id, source }: ListedBackup): Promise<boolean> {
  const jobs = await listJobs(repository, source);
  for (const name of jobs.filter(({ hasStopped }) => !hasStopped).flatMap(intentsOf)) {
    try {
      const doomed = String(await readNote(repository, name)).split('\n');
      if (doomed.includes(id)) return true;
    } catch (error) {
      // A prune withdraws its note once the manifests are gone.
      if (!isMissing(error)) throw error;
    }
  }
  return false;
}
