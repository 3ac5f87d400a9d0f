import { addon } from '../common/addon.js';

/** The calls of native/memory.cc. */
interface Calls {
  copyBytes(bytes: Uint8Array, target: Uint8Array, at: number): void;
  detachBuffer(buffer: ArrayBufferLike): void;
}

/** Copies `bytes`, which must fit, and returns their length. In shared memory, `copy` and `set` can go byte by byte. */
export function copyBytes(bytes: Uint8Array, target: Uint8Array, at = 0): number {
  addon<Calls>().copyBytes(bytes, target, at);
  return bytes.length;
}

/**
 * Frees a buffer that Node allocated for one result, so that the next gets the same warm memory and tens of MiB do not
 * wait for a collection. It is empty afterwards. Shared memory, and a part of a larger buffer, are left alone.
 */
export function freeBytes(bytes: Buffer): void {
  if (bytes.length === bytes.buffer.byteLength) addon<Calls>().detachBuffer(bytes.buffer);
}
