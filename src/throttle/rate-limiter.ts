import { setTimeout as sleep } from 'node:timers/promises';
import { toBackupError } from '../common/errors.js';

/** Timers fire late and threads lose the CPU. This much lost time is made up for, and no more however long the lull. */
export const CREDIT_MS = 40;
const NS_PER_MS = 1e6;
const NS_PER_SECOND = 1e9;

/** Spaces work out at a rate. A copy that is sent to another thread counts with the original. */
export interface RateLimiter {
  readonly perSecond: number;
  /** When all that was booked so far is paid for, by the monotonic clock. Shared memory. */
  readonly paidAtNs: BigInt64Array;
}

export function newRateLimiter(perSecond: number): RateLimiter {
  return { perSecond, paidAtNs: new BigInt64Array(new SharedArrayBuffer(BigInt64Array.BYTES_PER_ELEMENT)) };
}

/** Resolves when it is the turn of `amount`. Turns come in the order they were asked for. */
export async function takeTurn(limiter: RateLimiter, amount: number, signal?: AbortSignal): Promise<void> {
  const waitMs = signal?.aborted ? 0 : book(limiter, amount);
  if (waitMs >= 1) await sleep(waitMs, undefined, { signal }).catch(() => {});
  if (signal?.aborted) throw toBackupError(signal.reason, signal);
}

/** Books `amount`, and returns the milliseconds until its turn. Whoever comes next waits for the time that it takes. */
export function book({ perSecond, paidAtNs }: RateLimiter, amount: number, nowNs = process.hrtime.bigint()): number {
  const costNs = BigInt(Math.ceil((amount * NS_PER_SECOND) / perSecond));
  const earliestNs = nowNs - BigInt(CREDIT_MS * NS_PER_MS);
  for (;;) {
    const paidNs = Atomics.load(paidAtNs, 0);
    const turnNs = paidNs > earliestNs ? paidNs : earliestNs;
    if (Atomics.compareExchange(paidAtNs, 0, paidNs, turnNs + costNs) !== paidNs) continue;
    return Math.max(0, Number(turnNs - nowNs) / NS_PER_MS);
  }
}
