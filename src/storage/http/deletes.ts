import { setMaxListeners } from 'node:events';
import pLimit from 'p-limit';
import type { BackupError } from '../../common/errors.js';

/** More failures in a row are an outage, and not a store that sheds some of its load. */
const FAILURES_IN_A_ROW_MAX = 8;

interface Deleter {
  readonly inFlight: number;
  remove(name: string, signal: AbortSignal | undefined): Promise<void>;
  explain(error: unknown, name: string): BackupError;
}

/** Sends a request for each object. If it fails, those that are known to be gone have left the set. */
export async function deleteEach(
  pending: Set<string>,
  given: AbortSignal | undefined,
  deleter: Deleter,
): Promise<void> {
  // Each request listens to the signal, and Node would warn of so many listeners on the caller's.
  const signal = AbortSignal.any(given ? [given] : []);
  setMaxListeners(0, signal);
  const failures: BackupError[] = [];
  let failuresInARow = 0;
  let isOver = false;
  await pLimit(deleter.inFlight).map([...pending], async (name) => {
    if (isOver) return;
    try {
      await deleter.remove(name, signal);
      pending.delete(name);
      failuresInARow = 0;
    } catch (error) {
      const failure = deleter.explain(error, name);
      failures.push(failure);
      isOver ||= !isPassing(failure) || signal.aborted || ++failuresInARow >= FAILURES_IN_A_ROW_MAX;
    }
  });
  throwWorst(failures);
}

export function throwWorst(failures: readonly BackupError[]): void {
  const worst = failures.find((failure) => !isPassing(failure)) ?? failures[0];
  if (worst) throw worst;
}

function isPassing({ code }: BackupError): boolean {
  return code === 'STORAGE_UNAVAILABLE';
}
