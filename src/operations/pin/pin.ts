import { BackupError, usageError } from '../../common/errors.js';
import type { JobOptions } from '../../common/progress.js';
import { type Job, runJob } from '../../job/job.js';
import { resolveBackup } from '../../recovery/latest-backup.js';
import { isMissing } from '../../repository/format/damage.js';
import type { KeyOptions, RepositoryInput } from '../../repository/input.js';
import { listJobs, readNote } from '../../repository/leases/records.js';
import { openRepository } from '../../repository/open.js';
import { listMarks, markName, setMark } from '../../repository/records/marks.js';
import type { ListedBackup, Repository } from '../../repository/repository.js';
import { ofSource } from '../../repository/select-backup.js';
import { explainingRefusal } from '../prune/deletion.js';
import { intentsOf } from '../prune/lease.js';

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

export function pin(options: PinOptions): Promise<PinResult> {
  return runJob(options, async (job) => {
    const { repository, backup, wasPinned } = await find(job, options);
    const { id, source } = backup;
    if (!wasPinned) await setMark(repository, 'pinned', source, id);
    await requirePinInTime(repository, backup);
    return { id, source, pinned: true, changed: !wasPinned, warnings: job.warnings };
  });
}

/** Call it once the pin is set. */
export async function requirePinInTime(repository: Repository, backup: ListedBackup): Promise<void> {
  const { id, source } = backup;
  // A prune notes what it means to delete and then lists the pins, so at least one of us sees the other.
  if (await isAboutToGo(repository, backup)) {
    const message = `a prune that is under way has already chosen to delete backup ${id}`;
    const hint = 'run pin again when that prune has ended, to learn whether this pin came in time';
    throw new BackupError('BACKUP_BEING_PRUNED', message, { hint });
  }
  if (!(await repository.listBackups(source)).some(({ name }) => name === backup.name)) {
    throw new BackupError('BACKUP_NOT_FOUND', `backup ${id} was pruned before it could be pinned`, {
      hint: '`direct-backup list` shows the backups that are left',
    });
  }
}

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
  if (!options.backup) throw usageError('no backup was given', 'name one by its id, or as latest');
  const opened = await openRepository(job, options.repo, options);
  const { repository } = opened;
  await repository.mustExist();
  const listed = ofSource(await repository.listBackups(), options.source);
  const backup = await resolveBackup(job, opened, listed, options.backup);
  return { repository, backup, wasPinned: (await listMarks(repository, 'pinned', backup.source)).has(backup.id) };
}

async function isAboutToGo(repository: Repository, { id, source }: ListedBackup): Promise<boolean> {
  const jobs = await listJobs(repository, source);
  for (const name of jobs.filter(({ hasStopped }) => !hasStopped).flatMap(intentsOf)) {
    try {
      const going = String(await readNote(repository, name)).split('\n');
      if (going.includes(id)) return true;
    } catch (error) {
      // A prune withdraws its note once the manifests are gone.
      if (!isMissing(error)) throw error;
    }
  }
  return false;
}
