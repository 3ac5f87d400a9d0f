// A key slot holds the master key, encrypted under one user's secret.

import { createHmac, createSecretKey, type KeyObject, randomBytes, scrypt } from 'node:crypto';
import * as v from 'valibot';
import { type MasterKey, ObjectCipher, TAG_BYTES } from '../../codec/cipher.js';
import { DamageError } from '../format/damage.js';
import { checkedText, parseStored, withChecksum } from '../format/json.js';
import type { KeyMaterial } from './secret.js';

export const SLOT_BYTES_MAX = 8192;

const KEY_BYTES = 32;
const SALT_BYTES = 16;
/** 32 MiB, which fits the smallest memory budget; `p` makes up the cost in time. */
const SCRYPT = { N: 2 ** 15, r: 8, p: 3 };
// What a stored slot may ask for: 256 MiB, and about five times the work above.
const SCRYPT_BYTES_MAX = 2 ** 28;
const SCRYPT_WORK_MAX = 2 ** 22;

const hex = (bytes: string) => v.pipe(v.string(), v.regex(new RegExp(`^([0-9a-f]{2}){${bytes}}$`)));
const between = (min: number, max: number) => v.pipe(v.number(), v.integer(), v.minValue(min), v.maxValue(max));
const Scrypt = v.pipe(
  v.object({ N: between(2, SCRYPT_WORK_MAX), r: between(8, 32), p: between(1, 16) }),
  v.check(({ N, r, p }) => (N & (N - 1)) === 0 && 128 * N * r <= SCRYPT_BYTES_MAX && N * r * p <= SCRYPT_WORK_MAX),
);
const Slot = v.object({
  name: v.string(),
  scrypt: v.nullable(Scrypt),
  salt: hex(`${SALT_BYTES}`),
  key: hex(`${KEY_BYTES + TAG_BYTES}`),
  about: hex(`${TAG_BYTES},`),
});
const About = v.object({ label: v.nullable(v.string()), createdAt: v.string() });

export type KeySlot = v.InferOutput<typeof Slot>;
export type AboutKey = v.InferOutput<typeof About>;

export function newMasterKey(): MasterKey {
  return createSecretKey(randomBytes(KEY_BYTES));
}

export async function encodeSlot(
  name: string,
  master: MasterKey,
  secret: KeyMaterial,
  about: AboutKey,
): Promise<Buffer> {
  const start = { name, scrypt: secret.isRandom ? null : SCRYPT, salt: randomBytes(SALT_BYTES).toString('hex') };
  const key = seal(cipherOf(start, await derive(start, secret)), '', master.export());
  const text = Buffer.from(JSON.stringify(about));
  return withChecksum({ ...start, key, about: seal(cipherOf(start, master), vouchedFor({ ...start, key }), text) });
}

/** Checks all that can be checked without a key. */
export function decodeSlot(name: string, stored: Buffer): KeySlot {
  const slot = parseStored(name, Slot, checkedText(name, stored));
  if (slot.name !== name) throw new DamageError(name, 'it holds another key slot');
  return slot;
}

/** Null unless the slot was made for `secret`. */
export async function openSlot(slot: KeySlot, secret: KeyMaterial): Promise<MasterKey | null> {
  const key = open(cipherOf(slot, await derive(slot, secret)), '', slot.key);
  return key && createSecretKey(key);
}

/** This also proves that a holder of the master key wrote the slot as it is, without knowing the slot's own secret. */
export function describeSlot(slot: KeySlot, master: MasterKey): AboutKey {
  const text = open(cipherOf(slot, master), vouchedFor(slot), slot.about);
  if (!text) throw new DamageError(slot.name, 'it fails its authentication');
  return parseStored(slot.name, About, text.toString());
}

function vouchedFor({ scrypt: cost, key }: Pick<KeySlot, 'scrypt' | 'key'>): string {
  return cost ? `${key} ${cost.N} ${cost.r} ${cost.p}` : key;
}

/** By a digest of all that went into each. */
let derivedKeys: Map<string, KeyObject> | undefined;

/** For a process that opens one repository again and again, and would otherwise run scrypt each time. */
export function rememberDerivedKeys(): void {
  derivedKeys ??= new Map();
}

async function derive(slot: Pick<KeySlot, 'scrypt' | 'salt'>, secret: KeyMaterial): Promise<KeyObject> {
  const salt = Buffer.from(slot.salt, 'hex');
  const bytes = secret.bytes.export();
  if (!slot.scrypt) return createSecretKey(createHmac('sha256', salt).update(bytes).digest());
  const options = { ...slot.scrypt, maxmem: 2 * SCRYPT_BYTES_MAX };
  const inputs = createHmac('sha256', salt).update(JSON.stringify(slot.scrypt)).update(bytes).digest('hex');
  const derived =
    derivedKeys?.get(inputs) ??
    (await new Promise<KeyObject>((resolve, reject) => {
      scrypt(bytes, salt, KEY_BYTES, options, (error, key) => (error ? reject(error) : resolve(createSecretKey(key))));
    }));
  derivedKeys?.set(inputs, derived);
  return derived;
}

// Each of a slot's two ciphers has a key of its own and seals one message, so the nonce is always 0.
function cipherOf({ name, salt }: Pick<KeySlot, 'name' | 'salt'>, key: KeyObject): ObjectCipher {
  return new ObjectCipher(key, Buffer.from(salt, 'hex'), name);
}

function seal(cipher: ObjectCipher, associated: string, payload: Buffer): string {
  const tag = cipher.seal(Buffer.from(associated), payload, 0);
  return Buffer.concat([payload, tag]).toString('hex');
}

function open(cipher: ObjectCipher, associated: string, sealedHex: string): Buffer | null {
  const sealed = Buffer.from(sealedHex, 'hex');
  return cipher.open(Buffer.from(associated), sealed.subarray(0, -TAG_BYTES), sealed.subarray(-TAG_BYTES), 0);
}
