import { readKernelFile } from '../io/kernel-file.js';

/** The whole host's. Null where the kernel does not say. */
export interface MemoryCounters {
  readonly cacheBytes: number | null;
  /** Since boot. */
  readonly kswapdPagesScanned: number | null;
}

export function readMemoryCounters(read: (path: string) => string = readKernelFile): MemoryCounters {
  const cachedKib = /^Cached:\s+(\d+) kB/m.exec(read('/proc/meminfo'))?.[1];
  // Before Linux 4.8 there is one for each zone.
  const scans = [...read('/proc/vmstat').matchAll(/^pgscan_kswapd(?:_\w+)? (\d+)$/gm)];
  return {
    cacheBytes: cachedKib === undefined ? null : Number(cachedKib) * 1024,
    kswapdPagesScanned: scans.length === 0 ? null : scans.reduce((sum, [, pages]) => sum + Number(pages), 0),
  };
}
