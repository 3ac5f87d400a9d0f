import { readFileSync } from 'node:fs';
import { usageError } from '../common/errors.js';
import { nativeIo } from './native-io.js';

const HUGE_PAGE_BYTES = 2 * 2 ** 20;
const SMALLEST_PAGE_BYTES = 4096;
const LARGEST_PAGE_BYTES = 65536;
const AT_PAGESZ = 6n;

/** What direct reads need their address, length and position to be a multiple of: the memory page. */
export const ALIGNMENT_BYTES: number = process.arch === 'x64' ? SMALLEST_PAGE_BYTES : memoryPageBytes();

/** A zeroed buffer that direct I/O accepts. A `shared` one can be posted to a worker and stays aligned there. */
export function allocateAligned(bytes: number, options: { readonly shared?: boolean } = {}): Buffer {
  if (!Number.isSafeInteger(bytes) || bytes < 0) {
    throw usageError(`cannot allocate ${bytes} bytes`, 'pass a whole number, 0 or more');
  }
  // The kernel pins every page of a direct transfer, and a huge page is one pin and one segment instead of 512.
  const isHuge = bytes >= HUGE_PAGE_BYTES;
  const alignment = isHuge ? HUGE_PAGE_BYTES : ALIGNMENT_BYTES;
  const memory = options.shared ? new SharedArrayBuffer(bytes + alignment) : new ArrayBuffer(bytes + alignment);
  const buffer = Buffer.from(memory, nativeIo().bytesToBoundary(new Uint8Array(memory), alignment), bytes);
  if (isHuge) nativeIo().adviseHugePages(buffer);
  return buffer;
}

/** Gives the memory of an aligned buffer back until it is next written. Its content is lost. */
export function discardAligned(buffer: Buffer): void {
  nativeIo().discardPages(buffer.subarray(0, buffer.length - (buffer.length % ALIGNMENT_BYTES)));
}

/** The nearest multiple of `ALIGNMENT_BYTES` that is not below `bytes`. */
export function alignUp(bytes: number): number {
  return Math.ceil(bytes / ALIGNMENT_BYTES) * ALIGNMENT_BYTES;
}

// arm64 kernels are built with 4, 16 or 64 KiB pages. Node does not say which; the auxiliary vector does.
function memoryPageBytes(): number {
  try {
    const vector = new BigUint64Array(new Uint8Array(readFileSync('/proc/self/auxv')).buffer);
    const value = vector.find((_, i) => i % 2 === 1 && vector[i - 1] === AT_PAGESZ);
    return Math.max(SMALLEST_PAGE_BYTES, Number(value ?? LARGEST_PAGE_BYTES));
  } catch {
    return LARGEST_PAGE_BYTES;
  }
}
