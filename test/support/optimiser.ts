import { setFlagsFromString } from 'node:v8';

/** For a file that spends its time in loops of its own JavaScript. vitest.config.ts turns V8's optimiser off. */
export function useOptimiser(): void {
  setFlagsFromString('--opt');
}
