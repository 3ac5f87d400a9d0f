// Parts of a job that can fail by themselves, such as its work on one of several repositories.
import { toBackupError } from '../common/errors.js';
import { Job } from './job.js';

/** A job that ends and fails with `parent`, and gives it its warnings. */
export function startSubJob(parent: Job): Job {
  const job = new Job({ signal: parent.signal, onWarning: parent.warn }, parent.caps);
  parent.defer(() => job.end());
  return job;
}

/** Fails `parent` once all of `jobs` have failed. The first gives the error, the others warnings. */
export function failWhenAllFail(parent: Job, jobs: readonly Job[]): void {
  const check = (): void => {
    if (parent.signal.aborted || !jobs.every(({ signal }) => signal.aborted)) return;
    const [first, ...others] = jobs.map(({ signal }) => toBackupError(signal.reason));
    for (const { message } of others) if (message !== first?.message) parent.warn(message);
    parent.fail(first);
  };
  for (const { signal } of jobs) signal.addEventListener('abort', check);
}

/** Both of the above. */
export function startSubJobs(parent: Job, count: number): Job[] {
  const jobs = Array.from({ length: count }, () => startSubJob(parent));
  failWhenAllFail(parent, jobs);
  return jobs;
}
