import { isUtf8 } from 'node:buffer';
import { createDecipheriv, createHmac, scryptSync } from 'node:crypto';
import { checkedJson } from './checksums.js';

/** The master key, and what is said about the slot that `given` opens. */
export function unlock(objects: Map<string, Buffer>, given: Buffer) {
  const { id, keyCheck } = checkedJson(objects.get('direct-backup.json'));
  const trimmed = Buffer.from(given.toString('latin1').replace(/[\r\n]+$/, ''), 'latin1');
  const secret = isUtf8(trimmed) ? Buffer.from(String(trimmed).normalize('NFC')) : trimmed;
  for (const [name, object] of objects) {
    if (!new RegExp(`^keys/${id}/[0-9a-f]{16}$`).test(name)) continue;
    const slot = checkedJson(object);
    const [salt, key, about] = [slot.salt, slot.key, slot.about].map((hex) => Buffer.from(hex, 'hex'));
    const { scrypt } = slot;
    const derived = scrypt ? scryptSync(secret, salt, 32, { ...scrypt, maxmem: 2 ** 29 }) : hmac(salt, secret);
    let master: Buffer;
    try {
      master = unseal(objectKey(derived, salt, name), 0, Buffer.alloc(0), key);
    } catch {
      continue;
    }
    if (hmac(master, 'direct-backup repository\0', id).toString('hex') !== keyCheck) continue;
    const vouched = Buffer.from([slot.key, ...(scrypt ? [scrypt.N, scrypt.r, scrypt.p] : [])].join(' '));
    return { master, about: JSON.parse(String(unseal(objectKey(master, salt, name), 0, vouched, about))) };
  }
  throw new Error('the secret opens no slot');
}

export function objectKey(key: Buffer, salt: Buffer, name: string): Buffer {
  return hmac(key, 'direct-backup object\0', salt, name);
}

export function unseal(key: Buffer, offset: number, associated: Buffer, sealed: Buffer): Buffer {
  const nonce = Buffer.alloc(12);
  nonce.writeBigUInt64LE(BigInt(offset));
  const decipher = createDecipheriv('aes-256-gcm', key, nonce).setAAD(associated).setAuthTag(sealed.subarray(-16));
  return Buffer.concat([decipher.update(sealed.subarray(0, -16)), decipher.final()]);
}

function hmac(key: Buffer, ...parts: (Buffer | string)[]): Buffer {
  return parts.reduce((sum, part) => sum.update(part), createHmac('sha256', key)).digest();
}
