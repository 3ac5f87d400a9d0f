import { readKernelFile } from './kernel-file.js';

/** How much more this process may map under `ulimit -v`. Infinite without that limit. */
export function spareAddressBytes(): number {
  const limitBytes = /^Max address space\s+(\d+)/m.exec(readKernelFile('/proc/self/limits'))?.[1];
  if (limitBytes === undefined) return Number.POSITIVE_INFINITY;
  const mappedKib = /^VmSize:\s+(\d+)/m.exec(readKernelFile('/proc/self/status'))?.[1];
  return Number(limitBytes) - Number(mappedKib ?? 0) * 1024;
}
