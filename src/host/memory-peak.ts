import { join } from 'node:path';
import { readKernelFile } from '../io/kernel-file.js';

const SAMPLE_INTERVAL_MS = 100;

export interface MemoryPeak {
  readonly bytes: number;
  readonly from: 'memory.peak' | 'memory.current';
}

/** Watches a cgroup's memory until the returned function is called. That gives null without a memory controller. */
export function watchMemoryPeak(directory: string): () => MemoryPeak | null {
  // Linux has memory.peak since 5.19.
  const from = readKernelFile(join(directory, 'memory.peak')) === '' ? 'memory.current' : 'memory.peak';
  let bytes = 0;
  const sample = (): void => {
    bytes = Math.max(bytes, Number(readKernelFile(join(directory, from))));
  };
  sample();
  const timer = from === 'memory.current' ? setInterval(sample, SAMPLE_INTERVAL_MS).unref() : undefined;
  return () => {
    clearInterval(timer);
    sample();
    return bytes > 0 ? { bytes, from } : null;
  };
}
