// The policy of wal-fetch: a mirror that is slow to deliver goes on trying, but the next is asked as well.
import { TIMED_OUT, within } from '../common/async.js';
import { type BackupError, hasCode, toBackupError } from '../common/errors.js';
import type { Mirror } from './mirror-set.js';
import type { SlowRepositories } from './slow.js';

interface Hedging {
  /** They are asked last. */
  readonly slow: SlowRepositories;
  /** How long one mirror has before the next is asked. */
  readonly headStartMs: () => number;
  readonly warn: (warning: string) => void;
}

/** The first copy of `name` that any mirror gives. Without one, those that are not among `failures` have none. */
export async function hedgedRead(
  mirrors: readonly Mirror[],
  name: string,
  read: (mirror: Mirror) => Promise<Buffer | null>,
  { slow, headStartMs, warn }: Hedging,
): Promise<{ content: Buffer | null; failures: ReadonlyMap<Mirror, BackupError> }> {
  const order = mirrors.toSorted((a, b) => Number(slow.has(a.url)) - Number(slow.has(b.url)));
  const failures = new Map<Mirror, BackupError>();
  const pending = new Map<Mirror, Promise<readonly [Mirror, Buffer | null]>>();
  const ask = async (mirror: Mirror): Promise<readonly [Mirror, Buffer | null]> => {
    try {
      return [mirror, await read(mirror)];
    } catch (error) {
      failures.set(mirror, toBackupError(error, mirror.job.signal));
      return [mirror, null];
    }
  };
  const unasked = [...order];
  while (unasked.length > 0 || pending.size > 0) {
    const next = unasked.shift();
    if (next) pending.set(next, ask(next));
    const waitMs = unasked.length > 0 ? headStartMs() : Number.POSITIVE_INFINITY;
    const answer = await within(waitMs, Promise.race(pending.values()));
    if (answer === TIMED_OUT) continue;
    const [winner, content] = answer;
    pending.delete(winner);
    if (!content) continue;
    for (const mirror of order.slice(0, order.indexOf(winner))) {
      const failure = failures.get(mirror);
      if (!failure && !pending.has(mirror)) continue;
      const why = failure?.message ?? 'it did not answer in time';
      warn(`${name} came from ${winner.url}, and not ${mirror.url}: ${why}`);
      if (!hasCode(failure, 'OBJECT_DAMAGED')) await slow.add(mirror.url);
    }
    await slow.delete(winner.url);
    return { content, failures };
  }
  return { content: null, failures };
}
