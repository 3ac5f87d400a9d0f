import { addon } from '../common/addon.js';

export const HASH_BYTES = 16;

interface Calls {
  hash128(data: Uint8Array, seed: bigint, digest: Uint8Array): void;
  hashPages(data: Uint8Array, pageBytes: number, digests: Uint8Array): void;
}

/** XXH3-128. It finds accidents, not forgeries. */
export function hash128(data: Uint8Array, seed = 0n): Buffer {
  const digest = Buffer.allocUnsafe(HASH_BYTES);
  addon<Calls>().hash128(data, seed, digest);
  return digest;
}

/** Writes the hash of each page of `data` to `digests`. The last page may be short. */
export function hashPages(data: Uint8Array, pageBytes: number, digests: Uint8Array): void {
  addon<Calls>().hashPages(data, pageBytes, digests);
}
