import pLimit from 'p-limit';
import { ALIGNMENT_BYTES, alignUp, allocateAligned } from '../io/aligned-buffer.js';
import type { DirectFile } from '../io/direct-file.js';
import { copyBytes } from '../io/raw-bytes.js';

const BUFFER_BYTES = 4 * 1024 * 1024;
const BUFFERS_MAX = 4;
/** A range up to this long takes one read, wherever it starts. */
export const ONE_READ_BYTES = BUFFER_BYTES - ALIGNMENT_BYTES;

/** Reads any range of a direct file to any address, through a few aligned buffers that are made on demand. */
export class BounceReader {
  readonly #limit = pLimit(BUFFERS_MAX);
  readonly #idle: Buffer[] = [];

  /** False when the file ends before `target` is full. */
  fill(file: DirectFile, offset: number, target: Uint8Array, signal: AbortSignal | undefined): Promise<boolean> {
    return this.#limit(async () => {
      const buffer = this.#idle.pop() ?? allocateAligned(BUFFER_BYTES);
      try {
        for (let filled = 0; filled < target.length; ) {
          signal?.throwIfAborted();
          const skipped = (offset + filled) % ALIGNMENT_BYTES;
          const end = Math.min(skipped + target.length - filled, buffer.length);
          if ((await file.read(buffer.subarray(0, alignUp(end)), offset + filled - skipped)) < end) return false;
          filled += copyBytes(buffer.subarray(skipped, end), target, filled);
        }
        return true;
      } finally {
        this.#idle.push(buffer);
      }
    });
  }

  release(): void {
    this.#idle.length = 0;
  }
}
