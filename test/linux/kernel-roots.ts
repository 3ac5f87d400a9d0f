import { onTestFinished } from 'vitest';
import { kernelRoots } from '../../src/linux/kernel-file.js';

/** Makes directories stand in for /proc and /sys until the test ends. */
export function useKernelRoots(roots: Partial<typeof kernelRoots>): void {
  Object.assign(kernelRoots, roots);
  onTestFinished(() => void Object.assign(kernelRoots, { proc: '/proc', sys: '/sys' }));
}
