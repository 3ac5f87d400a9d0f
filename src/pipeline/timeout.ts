import { type Duration, parseShortDuration, readDuration } from '../duration.js';
import { BackupError } from '../errors.js';

/** Beyond this, about 24.8 days, setTimeout fires at once. */
const TIMER_MS_MAX = 2 ** 31 - 1;

/** Calls `stop` once `timeout` has passed since `startedAtMs`, by `performance.now()`. Returns how to call that off. */
export function startTimeout(
  timeout: Duration,
  { startedAtMs, hint }: { readonly startedAtMs: number; readonly hint: string },
  stop: (error: BackupError) => void,
): () => void {
  const endsAtMs = startedAtMs + readDuration('timeout', timeout, parseShortDuration);
  let timer: NodeJS.Timeout | undefined;
  const check = (): void => {
    const leftMs = endsAtMs - performance.now();
    if (leftMs > 0) timer = setTimeout(check, Math.min(Math.ceil(leftMs), TIMER_MS_MAX));
    else stop(new BackupError('TIMEOUT', 'stopped by --timeout before it finished', { hint }));
  };
  check();
  return () => clearTimeout(timer);
}
