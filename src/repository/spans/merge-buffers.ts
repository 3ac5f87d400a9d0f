import pLimit, { type LimitFunction } from 'p-limit';
import { FRAME_BYTES_MAX } from '../../codec/frame-codec.js';
import { allocateAligned } from '../../io/aligned-buffer.js';
import { BufferPool } from '../../io/buffer-pool.js';

export interface MergeBufferSizes {
  /** How many reads can merge at a time. */
  readonly capacity: number;
  /** How many layers one can merge at once. */
  readonly layers: number;
  /** For the stored frames of all but a span's largest layer. At least one frame of the largest size. */
  readonly patchBytes: number;
}

/** The least with which a read merges well. */
export const MERGE_BUFFERS: MergeBufferSizes = { capacity: 1, layers: 12, patchBytes: 4 * 2 ** 20 };

/** What one read needs to merge layers. It shares none of it, so it never waits for another read while it merges. */
export interface MergeBuffers {
  /** A decoded frame for each layer. */
  readonly slots: readonly Buffer[];
  readonly patches: BufferPool;
}

/** A fixed number of such sets, each made when it is first needed: a full backup needs none. */
export class MergeBufferPool {
  readonly #sizes: MergeBufferSizes;
  readonly #limit: LimitFunction;
  readonly #idle: MergeBuffers[] = [];

  constructor(sizes: MergeBufferSizes) {
    this.#sizes = sizes;
    this.#limit = pLimit(sizes.capacity);
  }

  /** Wait for a set only while holding no other buffer: the reads that have one may need them all to finish. */
  use(work: (buffers: MergeBuffers) => Promise<void>): Promise<void> {
    return this.#limit(() => {
      const buffers = this.#idle.pop() ?? this.#make();
      return work(buffers).finally(() => this.#idle.push(buffers));
    });
  }

  #make(): MergeBuffers {
    const { layers, patchBytes } = this.#sizes;
    const memory = allocateAligned(layers * FRAME_BYTES_MAX);
    return {
      slots: Array.from({ length: layers }, (_, i) => memory.subarray(i * FRAME_BYTES_MAX, (i + 1) * FRAME_BYTES_MAX)),
      patches: new BufferPool({ capacity: 1, bufferBytes: patchBytes, shared: true }),
    };
  }
}
