import { createHash } from 'node:crypto';
import type { PutOptions } from '../storage.js';

/** The colder classes and tiers bill a smaller object as one of this size. */
const COLD_BYTES_MIN = 128 * 1024;

/** Whether an object should go to the storage class that the URL names. */
export function suitsColdClass(data: Uint8Array, { isShortLived }: PutOptions): boolean {
  return data.length >= COLD_BYTES_MIN && !isShortLived;
}

export function contentMd5(data: string | Uint8Array): string {
  return createHash('md5').update(data).digest('base64');
}
