// Waiting with a limit, and working ahead. No function here stops the work: it goes on, and a later failure of it is ignored.

/** What `within` resolves to when the time is up. */
export const TIMED_OUT: unique symbol = Symbol('timed out');

/**
 * The outcome of `work`, or `TIMED_OUT` after `timeoutMs`, which may be infinite. Work that is given as a function gets
 * a signal that aborts at that time. Unlike the timer of `AbortSignal.timeout`, this one keeps the process alive,
 * unless `ref` is false.
 */
export async function within<Result>(
  timeoutMs: number,
  work: Promise<Result> | ((signal: AbortSignal) => Promise<Result>),
  { ref = true } = {},
): Promise<Result | typeof TIMED_OUT> {
  const limit = new AbortController();
  let timer: NodeJS.Timeout | undefined;
  try {
    return await new Promise((resolve, reject) => {
      const expire = (): void => {
        resolve(TIMED_OUT);
        limit.abort();
      };
      if (Number.isFinite(timeoutMs)) timer = setTimeout(expire, timeoutMs);
      if (!ref) timer?.unref();
      (typeof work === 'function' ? work(limit.signal) : work).then(resolve, reject);
    });
  } finally {
    clearTimeout(timer);
  }
}

/** The outcome of `work`, or a rejection with the signal's reason as soon as that is aborted, or if it already is. */
export function untilAborted<Result>(work: Promise<Result>, signal: AbortSignal | undefined): Promise<Result> {
  if (signal === undefined) return work;
  return new Promise((resolve, reject) => {
    const abort = (): void => reject(signal.reason);
    if (signal.aborted) abort();
    else signal.addEventListener('abort', abort, { once: true });
    work.then(resolve, reject).finally(() => signal.removeEventListener('abort', abort));
  });
}

/** Each item with the outcome of `work` on it, in order. Up to `atOnce` are under way, or done and not yet taken. */
export async function* mapAhead<Item, Result>(
  items: Iterable<Item>,
  atOnce: number,
  work: (item: Item) => Promise<Result>,
): AsyncGenerator<[Item, Result]> {
  const window: Promise<[Item, Result]>[] = [];
  for (const item of items) {
    const outcome = work(item).then((result): [Item, Result] => [item, result]);
    outcome.catch(() => {}); // It is awaited in its turn.
    if (window.push(outcome) >= atOnce) yield* window.splice(0, 1);
  }
  yield* window;
}
