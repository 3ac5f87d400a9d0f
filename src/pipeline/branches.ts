// A job's work on several repositories, each of which may fail by itself.
import { toBackupError } from '../errors.js';
import { Job } from './job.js';

export interface Branch {
  readonly job: Job;
}

/** Jobs that end and fail with `trunk`, which itself fails when all of them have. The first gives the error, the others warnings. */
export function branchOff(trunk: Job, count: number): Job[] {
  const jobs = Array.from(
    { length: count },
    () => new Job({ signal: trunk.signal, onWarning: trunk.warn }, trunk.caps),
  );
  for (const job of jobs) {
    trunk.defer(() => job.end());
    job.signal.addEventListener('abort', () => {
      if (trunk.signal.aborted || !jobs.every(({ signal }) => signal.aborted)) return;
      const [first, ...others] = jobs.map(({ signal }) => toBackupError(signal.reason));
      for (const { message } of others) if (message !== first?.message) trunk.warn(message);
      trunk.fail(first);
    });
  }
  return jobs;
}

/** Runs `step` on every branch that has not failed, all at once. Where it throws, that branch fails and gives null. */
export async function onEach<B extends Branch, Result>(
  trunk: Pick<Job, 'signal'>,
  branches: readonly B[],
  step: (branch: B, number: number) => Promise<Result>,
): Promise<(Result | null)[]> {
  const results = await Promise.all(
    branches.map(async (branch, number) => {
      try {
        return branch.job.signal.aborted ? null : await step(branch, number);
      } catch (error) {
        branch.job.fail(toBackupError(error, branch.job.signal));
        return null;
      }
    }),
  );
  trunk.signal.throwIfAborted();
  return results;
}
