import { getHeapStatistics, setFlagsFromString } from 'node:v8';
import { collectGarbage } from '../../common/garbage.js';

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

/**
 * Call it first. Loading the program would grow the nursery by 9 MiB for good, which a job that has workers avoids for
 * some 30 ms of CPU. Any other is left alone unless its heap gets large.
 */
export function restrainHeap(hasWorkers: boolean): void {
  if (hasWorkers) {
    slowHeapGrowth();
    return;
  }
  const timer = setInterval(() => {
    if (getHeapStatistics().used_heap_size < LARGE_HEAP_BYTES) return;
    clearInterval(timer);
    slowHeapGrowth();
    // V8 has already set a generous limit for the heap, and sets a new one only when it collects. Without this
    // collection the flags save nothing.
    collectGarbage();
  }, HEAP_CHECK_INTERVAL_MS).unref();
}

// Left alone, the heaps of a long job grow to several times what they hold, all of it garbage.
function slowHeapGrowth(): void {
  setFlagsFromString('--semi-space-growth-factor=1');
  setFlagsFromString('--heap-growing-percent=20');
}
