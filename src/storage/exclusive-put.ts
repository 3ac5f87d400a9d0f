import { createHash, randomUUID } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import { BackupError, hasCode } from '../common/errors.js';
import { INTERNAL_PREFIX, objectExists } from './objects.js';
import type { Storage, StoredObject } from './storage.js';

/** An older claim was left by a writer that died. */
const CLAIM_LIFETIME_MS = 120_000;
const BACK_OFF_MAX_MS = 2_000;
const WRITER_ID = randomUUID();

/**
 * Runs `write` unless the name is taken, where the store cannot refuse an overwrite by itself. Each writer leaves a
 * claim and then lists the claims: of two that overlap, at least one sees the other and steps back.
 */
export async function putUnderClaim(put: Put, claims: PutClaims, write: () => Promise<void>): Promise<void> {
  const prefix = `${INTERNAL_PREFIX}claim-${digest(put.name)}-`;
  const deadline = performance.now() + 2 * CLAIM_LIFETIME_MS;
  // The same put, tried again, takes over the claim that its failure left behind.
  const own = `${prefix}${WRITER_ID}-${digest(put.data)}`;
  for (let attempt = 0; performance.now() < deadline; attempt++) {
    if (await isStored(put)) return;
    try {
      await claims.add(own);
      if (standsAlone(own, await claims.list(prefix))) {
        if (!(await isStored(put))) await write();
        return;
      }
    } finally {
      // Without the right to delete, the claim expires instead.
      await claims.remove(own).catch(() => {});
    }
    await sleep(Math.random() * Math.min(50 * 2 ** attempt, BACK_OFF_MAX_MS), undefined, { signal: put.signal });
  }
  const message = `cannot write ${put.name} to ${put.storage.url}: others keep claiming it`;
  throw new BackupError('STORAGE_UNAVAILABLE', message, {
    hint: 'let the other jobs on this repository finish, then run it again',
  });
}

export interface Put {
  readonly storage: Pick<Storage, 'url' | 'get'>;
  readonly name: string;
  readonly data: Uint8Array;
  readonly signal: AbortSignal | undefined;
}

/** Empty objects at the top of the storage. */
export interface PutClaims {
  add(name: string): Promise<unknown>;
  list(namePrefix: string): Promise<readonly StoredObject[]>;
  remove(name: string): Promise<unknown>;
}

/**
 * True when the name already holds these very bytes, as after an attempt whose reply was lost, and false when it is
 * free. Other bytes are `OBJECT_EXISTS`.
 */
export async function isStored({ storage, name, data, signal }: Put): Promise<boolean> {
  try {
    if ((await storage.get(name, { maxBytes: data.length, signal })).equals(data)) return true;
  } catch (error) {
    if (hasCode(error, 'OBJECT_NOT_FOUND')) return false;
    if (!hasCode(error, 'OBJECT_DAMAGED')) throw error;
  }
  throw objectExists(storage.url, name);
}

/** After the store has said that the name is taken: resolves if that was by our own earlier attempt. */
export async function confirmOwn(put: Put): Promise<void> {
  if (await isStored(put)) return;
  const message = `cannot write ${put.name} to ${put.storage.url}: the name was taken and is now free again`;
  throw new BackupError('STORAGE_UNAVAILABLE', message, { hint: 'run it again' });
}

function standsAlone(own: string, claims: readonly StoredObject[]): boolean {
  // Our own claim tells the time by the store's clock.
  const nowMs = claims.find((claim) => claim.name === own)?.modifiedAt.getTime();
  if (nowMs === undefined) return false;
  return claims.every((claim) => claim.name === own || nowMs - claim.modifiedAt.getTime() > CLAIM_LIFETIME_MS);
}

function digest(data: string | Uint8Array): string {
  return createHash('sha256').update(data).digest('hex').slice(0, 32);
}
