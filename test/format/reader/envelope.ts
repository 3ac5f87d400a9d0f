import assert from 'node:assert/strict';
import zstd from 'zstd-napi';
import { checksum } from './checksums.js';
import { objectKey, unseal } from './encryption.js';
import { untransform } from './page-transform.js';

export interface Frame {
  offset: number;
  stored: Buffer;
  /** Decrypted, but still encoded. */
  payload: Buffer;
  plainBytes: number;
  codec: number;
  isLast: boolean;
}

/** The checked frames of an object: all of them, or those that fill a range of it. */
export function framesOf(name: string, object: Buffer, master?: Buffer, start = 32, end = object.length): Frame[] {
  assert.deepEqual(object.subarray(24, 32), checksum(object.subarray(0, 24), name, 0).subarray(0, 8), name);
  assert.deepEqual([...object.subarray(0, 8)], [...Buffer.from('DBAK'), 1, master ? 1 : 0, 0, 0], name);
  const key = master && objectKey(master, object.subarray(8, 24), name);
  const frames: Frame[] = [];
  let offset = start;
  while (offset < end) {
    const stored = object.subarray(offset, offset + 28 + object.readUInt32LE(offset));
    if (!key) assert.deepEqual(stored.subarray(-16), checksum(stored.subarray(0, -16), name, offset), name);
    const payload = key ? unseal(key, offset, stored.subarray(0, 12), stored.subarray(12)) : stored.subarray(12, -16);
    frames.push({
      offset,
      stored,
      payload,
      plainBytes: stored.readUInt32LE(4),
      codec: stored[8],
      isLast: stored[9] === 1,
    });
    offset += stored.length;
  }
  assert.equal(offset, end, `${name}: whole frames`);
  return frames;
}

export function decode({ codec, payload, plainBytes }: Frame): Buffer {
  const plain = [
    () => payload,
    () => Buffer.alloc(plainBytes),
    () => zstd.decompress(payload),
    () => untransform(joinSections(payload), plainBytes),
  ][codec]();
  assert.equal(plain.length, plainBytes);
  return plain;
}

export function joinSections(payload: Buffer): Buffer {
  const sections: Buffer[] = [];
  for (let at = 0; at < payload.length; ) {
    const head = payload.readUInt32LE(at);
    const bytes = payload.subarray(at + 4, at + 4 + (head >>> 1));
    sections.push(head & 1 ? zstd.decompress(bytes) : bytes);
    at += 4 + bytes.length;
  }
  return Buffer.concat(sections);
}
