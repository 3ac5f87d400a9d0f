import { BackupError } from '../errors.js';
import { type Job, runJob } from '../pipeline/job.js';
import { type OpenedRepository, openRepository } from '../pipeline/open-repository.js';
import type { KeyOptions, RepositoryInput } from '../pipeline/repository-input.js';
import type { JobOptions } from '../progress.js';
import { checkTarget } from '../recovery/target.js';
import { backupToForget } from './forget/backup.js';
import { carryOut } from './forget/carry-out.js';
import { sourceToForget } from './forget/source.js';
import type { Subject } from './forget/subject.js';
import { timelineToForget } from './forget/timeline.js';
import { Deletion, freedOrRetained } from './prune/deletion.js';

/** What `forget` deletes: `backup`, or `timeline`, or with neither all of `source`. */
export interface ForgetOptions extends JobOptions, KeyOptions {
  readonly repo?: RepositoryInput | undefined;
  /** A source's name or identifier. By itself, the source to delete; otherwise, where to look. */
  readonly source?: string | undefined;
  /** An id, a unique start of one, or `latest`. */
  readonly backup?: string | undefined;
  /** Its backups and WAL go, except for the part that other timelines descend from. */
  readonly timeline?: number | undefined;
  /** Say what would go, and write nothing. */
  readonly dryRun?: boolean | undefined;
}

/** What `forget` deleted, or would in a dry run. */
export interface ForgetResult {
  readonly dryRun: boolean;
  readonly source: string;
  /** Oldest first. */
  readonly removed: readonly { readonly id: string; readonly source: string }[];
  readonly packs: number;
  readonly walFiles: number;
  /** Records, marks and unfinished files. */
  readonly leftovers: number;
  readonly bytesFreed: number;
  /** Deleted but not freed: a bucket with versioning keeps them until a lifecycle rule removes old versions. */
  readonly bytesRetained: number;
  readonly seconds: number;
  readonly warnings: readonly string[];
}

/** Deletes one backup, a stray timeline or a whole source. Like `prune`, it is safe to kill, and beside other jobs. */
export function forget(options: ForgetOptions): Promise<ForgetResult> {
  return runJob(options, async (job) => {
    checkOptions(options);
    const { dryRun = false } = options;
    const opened = await openRepository(job, options.repo, options);
    const { repository } = opened;
    await repository.mustExist();
    const subject = await subjectOf(job, opened, options);
    const { source } = subject;
    const deletion = new Deletion(job, repository, source, dryRun);
    const ids = await carryOut(job, repository, deletion, subject);

    const { packs, walFiles, leftovers } = deletion.counts;
    return {
      dryRun,
      source,
      removed: ids.map((id) => ({ id, source })),
      packs,
      walFiles,
      leftovers,
      ...(await freedOrRetained(repository, deletion.bytesFreed)),
      seconds: job.seconds,
      warnings: job.warnings,
    };
  });
}

function subjectOf(job: Job, opened: OpenedRepository, { source, backup, timeline }: ForgetOptions): Promise<Subject> {
  if (backup !== undefined) return backupToForget(job, opened, backup, source);
  if (timeline !== undefined) return timelineToForget(job, opened, timeline, source);
  return sourceToForget(opened.repository, source ?? '');
}

function checkOptions({ source, backup, timeline }: ForgetOptions): void {
  checkTarget({ timeline });
  if (backup !== undefined && timeline !== undefined)
    throw new BackupError('USAGE', 'both a backup and a timeline were given', { hint: 'forget one at a time' });
  if (backup === undefined && timeline === undefined && !source) {
    throw new BackupError('USAGE', 'nothing to forget was given', {
      hint: 'give the id of a backup, --timeline N, or --source NAME on the command line for a whole source',
    });
  }
}
