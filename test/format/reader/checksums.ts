import assert from 'node:assert/strict';
import xxhash from 'xxhash-addon';

export function hash(bytes: Buffer | string, seed = 0n): Buffer {
  const canonicalSeed = Buffer.alloc(8);
  canonicalSeed.writeBigUInt64BE(seed);
  const state = new xxhash.XXHash128(canonicalSeed);
  state.update(Buffer.from(bytes));
  return state.digest();
}

/** Of bytes that lie at `offset` in the object `name`. */
export function checksum(bytes: Buffer, name: string, offset: number): Buffer {
  return hash(bytes, hash(name).readBigUInt64BE(0) ^ BigInt(offset));
}

/** The marker or a key slot. */
export function checkedJson(object: Buffer) {
  const fields = JSON.parse(String(object));
  assert.equal(hash(object.subarray(0, object.lastIndexOf(',"checksum"'))).toString('hex'), fields.checksum);
  return fields;
}
