import { addon } from './addon.js';

interface Calls {
  crc32c(data: Uint8Array, previous: number): number;
  crc32cCombine(first: number, second: number, secondBytes: number): number;
}

/** CRC-32C (Castagnoli), as PostgreSQL and S3 use it. Pass an earlier result as `previous` to continue it. */
export function crc32c(data: Uint8Array, previous = 0): number {
  return addon<Calls>().crc32c(data, previous);
}

/** The CRC-32C of two pieces joined, from the CRC of each. */
export function crc32cCombine(first: number, second: number, secondBytes: number): number {
  return addon<Calls>().crc32cCombine(first, second, secondBytes);
}
