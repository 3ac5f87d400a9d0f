import { checksum } from '../../format/reader/checksums.js';
import { objectKey, unlock as unlockObjects } from '../../format/reader/encryption.js';
import { framesOf } from '../../format/reader/envelope.js';
import type { MemoryStorage } from '../../support/memory-storage.js';

/** Each frame as stored and decrypted, with the key and nonce that open it. */
export function framesIn(name: string, object: Buffer, master: Buffer) {
  const key = objectKey(master, object.subarray(8, 24), name).toString('hex');
  return framesOf(name, object, master).map((frame) => ({ ...frame, keyAndNonce: `${key} ${frame.offset}` }));
}

export function unlock(repo: MemoryStorage, secret: Buffer) {
  return unlockObjects(new Map([...repo.objects].map(([name, { data }]) => [name, data])), secret);
}

/** The same object as a plain repository would hold it. Its header says `cipher`. */
export function inPlain(name: string, object: Buffer, master: Buffer, cipher: number) {
  const summed = (bytes: Buffer, offset: number) => Buffer.concat([bytes, checksum(bytes, name, offset)]);
  const header = Buffer.from(object.subarray(0, 24)).fill(cipher, 5, 6);
  const frames = framesOf(name, object, master).map(({ stored, payload, offset }) =>
    summed(Buffer.concat([stored.subarray(0, 12), payload]), offset),
  );
  return Buffer.concat([summed(header, 0).subarray(0, 32), ...frames]);
}
