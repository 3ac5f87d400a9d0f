import { randomBytes } from 'node:crypto';
import type { MasterKey } from '../../codec/cipher.js';
import { BackupError } from '../../common/errors.js';
import type { Storage, StoredObject } from '../../storage/storage.js';
import { DamageError, isMissing, mustExist, onlyDamage } from '../format/damage.js';
import { keysPrefix } from '../format/layout.js';
import { keyCheckOf } from '../format/marker.js';
import { decodeSlot, encodeSlot, type KeySlot, openSlot, SLOT_BYTES_MAX } from './key-slot.js';
import { emptyKeyFile, type KeyMaterial, type LoadedSecret } from './secret.js';
import { type SlotObjects, slotsAmong } from './spare-copies.js';

export const KEYS_MAX = 32;
/** A wrong key is tried on every slot. The margin above KEYS_MAX is for additions that race. */
const SLOTS_READ_MAX = 2 * KEYS_MAX;
const SLOT_ID = /^[0-9a-f]{16}$/;
const REMOVAL = /^([0-9a-f]{16})\.removing-[0-9a-f]+$/;

export interface FoundSlot extends SlotObjects {
  readonly id: string;
  readonly slot: KeySlot | DamageError;
  /** The objects that announce its removal. */
  readonly removals: readonly string[];
}

interface Opened {
  readonly found: FoundSlot;
  readonly key: MasterKey;
}

export interface Unlocked {
  readonly repositoryId: string;
  readonly key: MasterKey;
  readonly slotId: string;
}

/** The key slots of one repository id. Those of a creation that lost a race, or was killed, lie under another. */
export class KeyRing {
  readonly #storage: Storage;
  readonly #signal: AbortSignal;
  readonly #repositoryId: string;
  readonly #prefix: string;

  constructor(storage: Storage, signal: AbortSignal, repositoryId: string) {
    this.#storage = storage;
    this.#signal = signal;
    this.#repositoryId = repositoryId;
    this.#prefix = keysPrefix(repositoryId);
  }

  nameOf(slotId: string): string {
    return this.#prefix + slotId;
  }

  /** A writer that was killed may have left the slot under a temporary name too, where its secret would still work. */
  async clearCopiesOf(slotId: string): Promise<void> {
    const signal = this.#signal;
    for await (const { name, modifiedAt: until } of this.#storage.list(this.#prefix, { signal })) {
      if (name !== this.nameOf(slotId)) continue;
      await this.#storage.clearUnfinished?.(this.#prefix, { until, dryRun: false, signal });
    }
  }

  /** Each slot is read after the whole listing, and left out if it has gone by then. */
  async read(): Promise<FoundSlot[]> {
    const listed: StoredObject[] = [];
    for await (const object of this.#storage.list(this.#prefix, { signal: this.#signal })) listed.push(object);
    const names = listed.map(({ name }) => name.slice(this.#prefix.length));
    const slots = slotsAmong(listed);
    const ids = [...slots.keys()].map((name) => name.slice(this.#prefix.length)).filter((id) => SLOT_ID.test(id));
    if (ids.length > SLOTS_READ_MAX) {
      const message = `${this.#storage.url} has ${ids.length} key slots, and may have ${KEYS_MAX}`;
      throw new BackupError('LIMIT_EXCEEDED', message, {
        hint: `find out who wrote them, and move those that are not yours out of ${this.#prefix}`,
      });
    }
    const found = await Promise.all(
      ids.sort().map(async (id) => {
        const objects = slots.get(this.nameOf(id)) as SlotObjects;
        const slot = await this.#readSlot(this.nameOf(id), objects.holder).catch(onlyDamage);
        const removals = names.filter((name) => REMOVAL.exec(name)?.[1] === id).map((name) => this.#prefix + name);
        return { id, slot, removals, ...objects };
      }),
    );
    return found.filter(({ slot }) => !isMissing(slot));
  }

  /** `keyCheck` is the marker's, or null when that is lost. */
  async unlock(secret: LoadedSecret, keyCheck: string | null): Promise<Unlocked> {
    const found = await this.read();
    const damage = found.flatMap(({ slot }) => (slot instanceof DamageError ? [slot] : []));
    for await (const { found: opened, key } of this.#openedByAnyForm(found, secret)) {
      const repositoryId = this.#repositoryId;
      if (keyCheck === null || keyCheck === keyCheckOf(key, repositoryId))
        return { repositoryId, key, slotId: opened.id };
      damage.unshift(new DamageError(this.nameOf(opened.id), 'it holds a master key that the marker does not name'));
    }
    if (!secret.material) throw emptyKeyFile(secret.origin);
    const hint = 'use another key of this repository, or put back a copy of that object';
    if (found.length === 0) throw new DamageError(this.#prefix, 'it holds no key slot', undefined, hint);
    if (damage[0]) {
      const why = `${damage[0].why}, and ${secret.origin} opens no other key slot`;
      throw new DamageError(damage[0].object, why, undefined, hint);
    }
    throw new BackupError('KEY_WRONG', `${secret.origin} does not open the repository ${this.#storage.url}`, {
      hint: 'give the key that it was made with, or one that was added since and not removed',
    });
  }

  /** The first of these slots that `secret` opens. */
  async find(slots: readonly FoundSlot[], secret: LoadedSecret): Promise<FoundSlot | null> {
    for await (const { found } of this.#openedByAnyForm(slots, secret)) return found;
    return null;
  }

  /** Returns the new slot's id. */
  async add(master: MasterKey, secret: LoadedSecret, label: string | null): Promise<string> {
    if (!secret.material) throw emptyKeyFile(secret.origin);
    const id = randomBytes(8).toString('hex');
    const about = { label, createdAt: new Date().toISOString() };
    const slot = await encodeSlot(this.nameOf(id), master, secret.material, about);
    await this.#storage.put(this.nameOf(id), slot, { signal: this.#signal });
    return id;
  }

  /** Returns the name of the lease. */
  async announceRemoval(slotId: string): Promise<string> {
    const name = `${this.nameOf(slotId)}.removing-${randomBytes(8).toString('hex')}`;
    await this.#storage.put(name, Buffer.from('removing\n'), { signal: this.#signal });
    return name;
  }

  // The cheap slots first, so that a random key file never waits for scrypt, and of each kind the likeliest forms.
  async *#openedByAnyForm(slots: readonly FoundSlot[], secret: LoadedSecret): AsyncGenerator<Opened> {
    const own = [secret.verbatim, secret.material].filter((form) => form !== null);
    for (const isRandom of [true, false]) {
      const ofKind = slots.filter(({ slot }) => !(slot instanceof DamageError) && (slot.scrypt === null) === isRandom);
      yield* this.#opened(ofKind, own);
      if (ofKind.length === 0) continue;
      const lookalikes = secret.lookalikes().filter((form) => form.isRandom === isRandom);
      yield* this.#opened(ofKind, lookalikes);
    }
  }

  async *#opened(slots: readonly FoundSlot[], forms: readonly KeyMaterial[]): AsyncGenerator<Opened> {
    for (const form of forms) {
      for (const found of slots) {
        this.#signal.throwIfAborted();
        const key = await openSlot(found.slot as KeySlot, form);
        if (key) yield { found, key };
      }
    }
  }

  async #readSlot(name: string, holder: string): Promise<KeySlot> {
    const stored = this.#storage.get(holder, { maxBytes: SLOT_BYTES_MAX, signal: this.#signal });
    return decodeSlot(name, await mustExist(holder, stored));
  }
}
