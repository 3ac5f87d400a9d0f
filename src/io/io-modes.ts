import type { IoChoice, IoMode } from './direct-file.js';

const BEST_FIRST: readonly IoMode[] = ['direct', 'uncached', 'buffered'];

/** A job reports the worst mode that any of its files needed. */
export function worseMode(a: IoMode, b: IoMode): IoMode {
  return BEST_FIRST.indexOf(a) > BEST_FIRST.indexOf(b) ? a : b;
}

export function bestMode(io: IoChoice | undefined): IoMode {
  return io === 'buffered' ? 'buffered' : 'direct';
}

/** What to tell the user when files under `dir` needed a worse mode than was asked for; otherwise null. */
export function fallbackWarning(dir: string, io: IoChoice | undefined, mode: IoMode): string | null {
  if (mode === bestMode(io)) return null;
  const instead =
    mode === 'uncached'
      ? 'uncached I/O (RWF_DONTCACHE), which spares the page cache as well as the kernel can'
      : 'buffered I/O, which goes through the page cache';
  return `direct I/O does not work for files of ${dir}; using ${instead}`;
}
