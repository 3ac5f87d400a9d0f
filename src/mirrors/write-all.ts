// The policy of push and wal-push: every mirror gets everything, and one that fails is left out from then on.
import { TIMED_OUT, within } from '../common/async.js';
import { BackupError } from '../common/errors.js';
import type { Job } from '../job/job.js';
import type { Mirror } from './mirror-set.js';
import type { SlowRepositories } from './slow.js';

/** How long an optional repository is waited for, once a file is safe without it. */
const GRACE_MS = { usual: 2000, knownSlow: 200 };

type Step<Part, Result> = (part: Part, number: number) => Promise<Result>;

/**
 * Runs `step` for every mirror that has not failed, all at once. Where it throws, that mirror fails and gives null.
 * It rejects once `parent` has failed. `parts` are the mirrors, or anything else that has a mirror's job.
 */
export async function onEach<Part extends Pick<Mirror, 'job'>, Result>(
  parent: Pick<Job, 'signal'>,
  parts: readonly Part[],
  step: Step<Part, Result>,
): Promise<(Result | null)[]> {
  const results = await Promise.all(tryEach(parts, step));
  parent.signal.throwIfAborted();
  return results;
}

/** Starts what `onEach` waits for. None of the promises rejects. */
export function tryEach<Part extends Pick<Mirror, 'job'>, Result>(
  parts: readonly Part[],
  step: Step<Part, Result>,
): Promise<Result | null>[] {
  return parts.map(async (part, number) => {
    try {
      return part.job.signal.aborted ? null : await step(part, number);
    } catch (error) {
      part.job.fail(error);
      return null;
    }
  });
}

/**
 * Writes to all at once, and waits for the required ones, or if all are optional, for the first success. The others
 * fail unless they finish soon after that, and may then still be running. A mirror that has failed gives null.
 */
export async function writeWithGrace<Result extends string>(
  parent: Job,
  mirrors: readonly Mirror[],
  slow: SlowRepositories,
  write: Step<Mirror, Result>,
): Promise<(Result | null)[]> {
  const writes = tryEach(mirrors, write);
  const required = writes.filter((_, number) => !mirrors[number]?.optional);
  if (required.length > 0) await Promise.all(required);
  else await Promise.any(writes.map(async (writing) => (await writing) ?? Promise.reject())).catch(() => {});
  return Promise.all(
    writes.map(async (writing, number) => {
      const { job, url, optional } = mirrors[number] as Mirror;
      if (!optional) return writing;
      const graceMs = slow.has(url) ? GRACE_MS.knownSlow : GRACE_MS.usual;
      const result = await within(graceMs, writing);
      if (result !== TIMED_OUT) {
        if (result !== null) await slow.delete(url);
        return result;
      }
      const message = `it had not finished ${graceMs / 1000} s after the file was safe without it`;
      job.fail(new BackupError('STORAGE_UNAVAILABLE', message, { hint: 'check that store and the way to it' }));
      if (!parent.signal.aborted) await slow.add(url);
      return null;
    }),
  );
}
