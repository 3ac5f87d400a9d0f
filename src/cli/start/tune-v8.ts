import { getHeapStatistics, setFlagsFromString } from 'node:v8';
import { runInNewContext } from 'node:vm';

const OPTIMISER_DELAY_MS = 10_000;
const LARGE_HEAP_BYTES = 32 * 1024 * 1024;
const HEAP_CHECK_INTERVAL_MS = 250;
let isTuned = false;

/**
 * Suits V8 to a job whose bytes are handled in C++. Call it once the threads have started: a changed flag makes V8
 * discard the cached code of Node's own modules.
 */
export function tuneV8(): void {
  if (isTuned) return;
  isTuned = true;
  slowHeapGrowth();
  // In a short job the optimiser spends about 0.4 s of CPU on JavaScript that gains nothing from it.
  setFlagsFromString('--no-opt');
  setTimeout(() => setFlagsFromString('--opt'), OPTIMISER_DELAY_MS).unref();
}

/** For a job that walks very many files before it moves its first byte. */
export function watchHeap(): void {
  const timer = setInterval(() => {
    if (getHeapStatistics().used_heap_size < LARGE_HEAP_BYTES) return;
    clearInterval(timer);
    slowHeapGrowth();
    // V8 has already set a generous limit for the heap, and sets a new one only when it collects. Without this
    // collection the flags save nothing.
    setFlagsFromString('--expose-gc');
    runInNewContext('gc()');
  }, HEAP_CHECK_INTERVAL_MS).unref();
}

// Left alone, the heaps of a long job grow to several times what they hold, all of it garbage.
// Even a push of a few seconds peaks 10 MiB lower with these.
function slowHeapGrowth(): void {
  setFlagsFromString('--semi-space-growth-factor=1');
  setFlagsFromString('--heap-growing-percent=20');
}
