// A standby cannot stream, or be promoted, while its restore_command runs, and a promotion runs that several times.
import { untilAborted } from '../../common/async.js';
import { BackupError, hasCode } from '../../common/errors.js';
import type { Mirror } from '../../mirrors/mirror-set.js';
import { SlowRepositories } from '../../mirrors/slow.js';
import { countArrivals } from '../../storage/activity.js';

/** The resolver waits 5 s for a dead name server before it asks the next one. */
const SILENCE_MS = 6000;
const CHECK_INTERVAL_MS = 250;
/** A failure that came sooner costs little to repeat. */
const SLOW_FAILURE_MS = 1500;
const HINT = 'check that store and the way to it';

/** The launcher has found that the server goes on after a failure, and asks again. */
export function isForStandby(): boolean {
  return Boolean(process.env.DIRECT_BACKUP_FOR_STANDBY);
}

/** Runs one of a fetch's calls to a repository. */
export type Ask = <Answer>(mirror: Mirror, call: () => Promise<Answer>) => Promise<Answer>;

let unanswered = 0;

/** Whether Node's exit would wait for a call on a dead mount, or to a dead name server. */
export function hasStuckCalls(): boolean {
  const kinds = process.getActiveResourcesInfo();
  return kinds.some((kind) => kind.startsWith('GetAddrInfoReq') || (unanswered > 0 && kind.startsWith('FSReq')));
}

/** Waits for a store as long as bytes arrive. One that was slow to fail is not asked by the calls that follow at once. */
export async function askAsStandby(mirrors: readonly Mirror[]): Promise<Ask> {
  const down = await SlowRepositories.loadDown(mirrors);
  return async ({ url, job }, call) => {
    if (down.has(url)) throw new BackupError('STORAGE_UNAVAILABLE', `${url} failed a moment ago`, { hint: HINT });
    const startedAtMs = performance.now();
    const silence = new AbortController();
    let [arrivals, quietMs] = [countArrivals(), 0];
    const timer = setInterval(() => {
      quietMs = arrivals === countArrivals() ? quietMs + CHECK_INTERVAL_MS : 0;
      arrivals = countArrivals();
      if (quietMs < SILENCE_MS) return;
      const message = `nothing came from ${url} for ${SILENCE_MS / 1000} s`;
      silence.abort(new BackupError('STORAGE_UNAVAILABLE', message, { hint: HINT }));
      job.fail(silence.signal.reason);
    }, CHECK_INTERVAL_MS);
    try {
      unanswered++;
      const answer = call().finally(() => unanswered--);
      return await untilAborted(answer, silence.signal).finally(() => clearInterval(timer));
    } catch (error) {
      const wasSlow = performance.now() - startedAtMs >= SLOW_FAILURE_MS;
      if (wasSlow && !hasCode(error, 'ABORTED', 'OBJECT_DAMAGED')) await down.add(url);
      throw error;
    }
  };
}
