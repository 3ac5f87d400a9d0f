import assert, { AssertionError } from 'node:assert';
import type { MasterKey } from '../codec/cipher.js';
import { hash128 } from '../codec/hash.js';
import { BackupError, hasCode } from '../common/errors.js';
import { OfflineReadError } from '../storage/objects.js';
import type { Storage } from '../storage/storage.js';
import { wrapStorage } from '../storage/wrap.js';
import { DamageError, mustExist, onlyDamage } from './format/damage.js';
import { Envelope, OBJECT_HEADER_BYTES } from './format/envelope.js';
import { BACKUPS_PREFIX, KEYS_PREFIX, MARKER_NAME, PACK_KINDS, STREAM_PREFIX, WAL_PREFIX } from './format/layout.js';
import { checkMarker, MARKER_BYTES_MAX, MEND_HINT, newMarker, newRepositoryId } from './format/marker.js';
import { firstFrameEnd } from './format/whole-object.js';
import { KeyRing, type Unlocked } from './keys/key-ring.js';
import { newMasterKey } from './keys/key-slot.js';
import { type LoadedSecret, loadSecret, type Secret } from './keys/secret.js';
import { addSpareMarker, readSpareMarker } from './keys/spare-copies.js';

/** How many stored objects, and how many sets of key slots, are tried when the marker is lost. */
const SALVAGE_TRIES_MAX = 8;
const CONTENT_NAME =
  /^(backups\/[^/]+\/\d{8}T[^/]+|(wal|stream)\/[^/]+\/\d+\/[^/]+\/[^/]+|(meta|data)\/[^/]+\/\w\w\/\w{32})$/;

/** The way into a repository: its marker and its key. Nothing may be written until both have been checked. */
export class Unlocker {
  /** Null for a plain repository. */
  unlocked: Unlocked | null = null;
  readonly #storage: Storage;
  readonly #call: { readonly signal: AbortSignal };
  readonly #loadSecret: () => Promise<LoadedSecret | null>;
  #checkedMarker: Buffer | null = null;

  constructor(storage: Storage, signal: AbortSignal, secret: Secret | null, warn: (warning: string) => void) {
    this.#storage = storage;
    this.#call = { signal };
    let loading: Promise<LoadedSecret> | undefined;
    this.#loadSecret = async () => {
      if (secret) loading ??= loadSecret(secret, warn);
      return loading ?? null;
    };
  }

  get isOpen(): boolean {
    return this.#checkedMarker !== null;
  }

  /** Differs between any two repositories. Null until it is open. */
  get identity(): string | null {
    return this.#checkedMarker && hash128(this.#checkedMarker).toString('hex');
  }

  /** False when there is no repository. */
  async open(): Promise<boolean> {
    const secret = await this.#loadSecret();
    let marker = await this.#readMarker();
    if (!marker) {
      if ((await this.#someContent(1)).length === 0) return false;
      // Another job may have made the repository, and stored that, since we looked.
      marker = await this.#readMarker();
    }
    if (!marker) throw new DamageError(MARKER_NAME, 'it is missing', undefined, MEND_HINT);
    if (this.#checkedMarker?.equals(marker)) return true;
    const { url } = this.#storage;
    const encryption = checkMarker(url, marker);
    if (this.#checkedMarker) {
      this.#checkedMarker = null;
      throw new BackupError('REPOSITORY_NOT_FOUND', `the repository ${url} was replaced while it was in use`, {
        hint: 'check its volume, and run this again',
      });
    }
    if (encryption && !secret) {
      throw new BackupError('KEY_REQUIRED', `the repository ${url} is encrypted, and no key was given`, {
        hint: 'pass --key-file, or set DIRECT_BACKUP_PASSPHRASE',
      });
    }
    if (secret && !encryption) {
      const message = `the repository ${url} is not encrypted, but ${secret.origin} was given`;
      throw new BackupError('KEY_UNEXPECTED', message, {
        hint: 'if it should be, check --repo and who can write there; to use it as it is, pass --key-file none; to encrypt its backups, copy them to a new repository',
      });
    }
    if (secret && encryption) this.unlocked = await this.#ring(encryption.id).unlock(secret, encryption.keyCheck);
    this.#checkedMarker = marker;
    return true;
  }

  /** False when another job made it first. The slot goes before the marker, so a marker never lacks one. */
  async create(): Promise<boolean> {
    const secret = await this.#loadSecret();
    await this.#storage.prepare(this.#call);
    const repositoryId = newRepositoryId();
    if (!secret) return this.#mark(null);
    const key = newMasterKey();
    const ring = this.#ring(repositoryId);
    const slotId = await ring.add(key, secret, null);
    if (await this.#mark({ repositoryId, key, slotId })) return true;
    // Without the right to delete it stays, where nothing looks.
    await this.#storage.delete([ring.nameOf(slotId)], { ...this.#call, removesFolders: true }).catch(() => {});
    return false;
  }

  /** For a lost marker: true if the given key, or the lack of one, opens something stored. It allows only reading. */
  async salvage(): Promise<boolean> {
    assert(!this.isOpen, 'the marker is sound');
    const secret = await this.#loadSecret();
    const names = await this.#someContent(SALVAGE_TRIES_MAX);
    const ids = new Set<string>();
    for await (const { name } of this.#storage.list(KEYS_PREFIX, this.#call)) ids.add(name.split('/')[1] ?? '');
    for (const id of secret ? [...ids].slice(0, SALVAGE_TRIES_MAX) : ['']) {
      try {
        const unlocked = secret && (await this.#ring(id).unlock(secret, null));
        for (const name of names) {
          if ((await this.#checkStart(name, unlocked?.key ?? null).catch(onlyDamage)) !== undefined) continue;
          this.unlocked = unlocked;
          return true;
        }
      } catch (error) {
        if (!hasCode(error, 'KEY_WRONG', 'OBJECT_DAMAGED')) throw error;
      }
    }
    return false;
  }

  /** Writes a missing marker again. False unless the key proves to be the right one. */
  async mend(): Promise<boolean> {
    if ((await this.#readMarker()) || !(await this.salvage())) return false;
    return (await this.#mark(this.unlocked)) || this.open();
  }

  /** Stores the marker once more, under a new name. */
  async renewMarker(): Promise<void> {
    assert(this.#checkedMarker, 'the marker has not been checked');
    await addSpareMarker(this.#storage, this.#call, this.#checkedMarker);
  }

  async #mark(unlocked: Unlocked | null): Promise<boolean> {
    const marker = newMarker(unlocked?.repositoryId, unlocked?.key);
    try {
      await this.#storage.put(MARKER_NAME, marker, { ...this.#call, exclusive: true });
    } catch (error) {
      if (hasCode(error, 'OBJECT_EXISTS')) return false;
      throw error;
    }
    this.unlocked = unlocked;
    this.#checkedMarker = marker;
    return true;
  }

  #ring(repositoryId: string): KeyRing {
    return new KeyRing(this.#storage, this.#call.signal, repositoryId);
  }

  async #readMarker(): Promise<Buffer | null> {
    try {
      return await this.#storage.get(MARKER_NAME, { ...this.#call, maxBytes: MARKER_BYTES_MAX });
    } catch (error) {
      if (hasCode(error, 'STORAGE_NOT_FOUND')) return null;
      if (hasCode(error, 'OBJECT_NOT_FOUND')) return readSpareMarker(this.#storage, this.#call);
      const spare = error instanceof OfflineReadError && (await readSpareMarker(this.#storage, this.#call));
      if (spare) return spare;
      throw hasCode(error, 'OBJECT_DAMAGED') ? new DamageError(MARKER_NAME, 'it is too large', error) : error;
    }
  }

  /** The names of a few manifests, WAL files, packs or pieces, which a new master key would make unreadable. */
  async #someContent(count: number): Promise<string[]> {
    const names: string[] = [];
    try {
      for (const prefix of [BACKUPS_PREFIX, WAL_PREFIX, ...PACK_KINDS.map((kind) => `${kind}/`), STREAM_PREFIX]) {
        for await (const { name } of this.#storage.list(prefix, this.#call)) {
          if (CONTENT_NAME.test(name) && names.push(name) === count) return names;
        }
      }
    } catch (error) {
      if (!hasCode(error, 'STORAGE_NOT_FOUND')) throw error;
    }
    return names;
  }

  async #checkStart(name: string, key: MasterKey | null): Promise<undefined> {
    const read = async (bytes: number): Promise<Buffer> => {
      const start = Buffer.alloc(bytes);
      await mustExist(name, this.#storage.readInto(name, 0, start, this.#call));
      return start;
    };
    const start = await read(firstFrameEnd(await read(2 * OBJECT_HEADER_BYTES)));
    Envelope.open(name, key, start).openFrame(start.subarray(OBJECT_HEADER_BYTES), OBJECT_HEADER_BYTES);
  }
}

const CHANGES = new Set<keyof Storage>(['put', 'delete', 'clearUnfinished']);

/** The same storage, but each call that changes it is rejected unless `mayWrite` says yes. */
export function guardedStorage(storage: Storage, mayWrite: () => boolean): Storage {
  return wrapStorage(storage, (method, _options, call) =>
    !CHANGES.has(method) || mayWrite()
      ? call()
      : Promise.reject(new AssertionError({ message: 'a write to a repository whose marker has not been checked' })),
  );
}
