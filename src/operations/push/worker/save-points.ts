const INTERVAL_MS_MIN = 1000;
const INTERVAL_MS_MAX = 30_000;
const SHARE_OF_ELAPSED = 0.1;

/**
 * Calls `save` often enough that a killed push loses little of its work, and seldom enough that a long one pays little
 * for it. Returns the function that stops it.
 */
export function atSavePoints(save: () => void): () => void {
  const startedAtMs = performance.now();
  let timer: NodeJS.Timeout;
  const schedule = (): void => {
    const intervalMs = Math.max(INTERVAL_MS_MIN, (performance.now() - startedAtMs) * SHARE_OF_ELAPSED);
    timer = setTimeout(reach, Math.min(intervalMs, INTERVAL_MS_MAX)).unref();
  };
  const reach = (): void => {
    schedule();
    save();
  };
  schedule();
  return () => clearTimeout(timer);
}
