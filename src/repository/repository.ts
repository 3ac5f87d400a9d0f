import assert from 'node:assert';
import type { MasterKey } from '../codec/cipher.js';
import { mapAhead } from '../common/async.js';
import { BackupError } from '../common/errors.js';
import { BufferPool } from '../io/buffer-pool.js';
import type { Storage, StoredObject } from '../storage/storage.js';
import { byOrderTaken } from './backup-order.js';
import { BackupReader } from './backup-reader.js';
import { type DamageError, mustExist, onlyDamage } from './format/damage.js';
import { Envelope, OBJECT_HEADER_BYTES, STORED_FRAME_BYTES_MAX } from './format/envelope.js';
import type { Extent } from './format/json.js';
import { BACKUPS_PREFIX, manifestName } from './format/layout.js';
import {
  decodeManifest,
  decodeSummary,
  encodeManifest,
  MANIFEST_BYTES_MAX,
  type Manifest,
  type Summary,
} from './format/manifest.js';
import { firstFrameEnd } from './format/whole-object.js';
import type { HostCache } from './host-cache.js';
import { findDefaultRepository } from './host-state.js';
import type { Secret } from './keys/secret.js';
import { MemoryBudget } from './memory-budget.js';
import { FrameFetcher, type PackStorage } from './packs/frame-fetcher.js';
import { type Entry, readFileList } from './spans/file-list.js';
import { guardedStorage, Unlocker } from './unlock.js';

/** Enough for the summary of a cluster with hundreds of tablespaces; a longer one takes a second request. */
const SUMMARY_BYTES_USUAL = 16 * 1024;
/** As stored. Decoded, one takes some twenty times as much. */
const MANIFESTS_AT_ONCE = { count: 32, bytes: 2 ** 20 };
const COMMIT_GRACE_MS = 3000;
const MANIFEST_NAME = /^([^/]+)\/(\d{8}T[^/]+)$/;

/** A committed backup, as far as a listing shows it. */
export interface ListedBackup {
  readonly source: string;
  readonly id: string;
  readonly name: string;
  readonly bytes: number;
  /** By the store's clock. */
  readonly committedAt: Date;
}

/** The backups in one storage, for the length of one job. */
export class Repository {
  /** It refuses every change until `exists` or `create` has checked the marker and the key. */
  readonly storage: Storage;
  readonly signal: AbortSignal;
  readonly secret: Secret | null;
  readonly unlocker: Unlocker;
  /** Set by a job that may go by what an earlier one on this host has read. */
  cache: HostCache | null = null;
  readonly #summaries = new MemoryBudget();

  constructor(storage: Storage, signal: AbortSignal, secret: Secret | null = null, warn = (_: string): void => {}) {
    this.unlocker = new Unlocker(storage, signal, secret, warn);
    this.storage = guardedStorage(storage, () => this.isOpen);
    this.secret = secret;
    this.signal = signal;
  }

  /** Its marker and key have been checked, so it may be written. */
  get isOpen(): boolean {
    return this.unlocker.isOpen;
  }

  /** Null for a plain repository. With a secret, it is known only once `exists` or `create` has succeeded. */
  get key(): MasterKey | null {
    assert(this.unlocker.unlocked || !this.secret, 'the repository has not been unlocked');
    return this.unlocker.unlocked?.key ?? null;
  }

  /** Throws unless the repository is absent, or there, in a format that we read, and opened by what was given. */
  exists(): Promise<boolean> {
    return this.unlocker.open();
  }

  async mustExist(): Promise<void> {
    if (await this.exists()) return;
    // This says it better when the bucket or the directory itself is what is missing.
    if (this.storage.url !== findDefaultRepository()) await this.listBackups();
    throw new BackupError('REPOSITORY_NOT_FOUND', `there is no repository at ${this.storage.url}`, {
      hint: 'check --repo and that its volume is mounted; `direct-backup init` or `direct-backup push` makes a new repository',
    });
  }

  async create(): Promise<void> {
    // Another job may make it first, which is as good if our key opens it.
    if (!(await this.unlocker.create())) await this.mustExist();
  }

  /** Oldest first. */
  listBackups(ofSource?: string): Promise<ListedBackup[]> {
    if (ofSource !== undefined) return this.#listBackups(manifestName(ofSource, ''));
    return this.once(BACKUPS_PREFIX, () => this.#listBackups(BACKUPS_PREFIX));
  }

  /** With a cache, a job asks only once for what it is content to see as it first was. */
  once<Value>(key: string, call: () => Promise<Value>): Promise<Value> {
    return this.cache?.once(key, call) ?? call();
  }

  async #listBackups(prefix: string): Promise<ListedBackup[]> {
    const backups: ListedBackup[] = [];
    for await (const { name, bytes, modifiedAt } of this.storage.list(prefix, { signal: this.signal })) {
      const [, source, id] = MANIFEST_NAME.exec(name.slice(BACKUPS_PREFIX.length)) ?? [];
      if (source && id) backups.push({ source, id, name, bytes, committedAt: modifiedAt });
    }
    return backups.sort(byOrderTaken);
  }

  async readSummary({ name, bytes, committedAt }: ListedBackup): Promise<Summary> {
    const listed = { name, bytes, modifiedAt: committedAt };
    const summary = await this.readFirstFrame(listed, SUMMARY_BYTES_USUAL, (start) =>
      decodeSummary(name, this.key, start),
    );
    this.#summaries.take(name, JSON.stringify(summary).length);
    return summary;
  }

  /** Of a listed object. It takes a second request only if the frame ends beyond `usualBytes`. */
  async readFirstFrame<Value>(
    listed: Pick<StoredObject, 'name' | 'bytes' | 'modifiedAt'>,
    usualBytes: number,
    decode: (start: Buffer) => Value,
  ): Promise<Value> {
    const read = async (): Promise<Buffer> => {
      const start = await this.readStart(listed.name, Math.min(listed.bytes, usualBytes));
      const end = firstFrameEnd(start);
      return end > start.length ? this.readStart(listed.name, end) : start.subarray(0, end);
    };
    return this.cache ? this.cache.startOf(listed, read, decode) : decode(await read());
  }

  readManifest({ name }: ListedBackup): Promise<Manifest> {
    return this.once(name, async () => {
      const object = this.storage.get(name, { signal: this.signal, maxBytes: MANIFEST_BYTES_MAX });
      return decodeManifest(name, this.key, await mustExist(name, object));
    });
  }

  /** In order, and several at a time unless they are large. One that cannot be read comes as its damage. */
  readManifests<Backup extends ListedBackup>(
    backups: readonly Backup[],
  ): AsyncGenerator<[Backup, Manifest | DamageError]> {
    const largest = backups.reduce((most, { bytes }) => Math.max(most, bytes), 1);
    const atOnce = Math.min(MANIFESTS_AT_ONCE.count, Math.ceil(MANIFESTS_AT_ONCE.bytes / largest));
    return mapAhead(backups, atOnce, (backup) => this.readManifest(backup).catch(onlyDamage));
  }

  async checkHeader(name: string): Promise<void> {
    Envelope.open(name, this.key, await this.readStart(name, OBJECT_HEADER_BYTES));
  }

  /** Everything in a backup, each directory before its contents. */
  entriesOf(manifest: Manifest): AsyncGenerator<Entry> {
    return new BackupReader(manifest, this.fetcherOf(manifest.summary.source.id)).entries();
  }

  readList(
    source: string,
    chunks: readonly Extent[],
    onChunk?: (chunk: Buffer, extent: Extent) => void,
  ): AsyncGenerator<Entry> {
    return readFileList(this.fetcherOf(source), chunks, onChunk);
  }

  /** For reading a little on this thread. */
  fetcherOf(source: string, wrap = (storage: PackStorage): PackStorage => storage): FrameFetcher {
    const buffers = new BufferPool({ capacity: 2, bufferBytes: STORED_FRAME_BYTES_MAX });
    const readInto: Storage['readInto'] = (name, offset, target) =>
      this.storage.readInto(name, offset, target, { signal: this.signal });
    return new FrameFetcher(wrap({ readInto, key: this.key }), source, buffers);
  }

  /** Makes the backup exist. An interrupted write leaves the outcome unknown, so an abort gives it a little longer. */
  async commit(manifest: Manifest): Promise<number> {
    const name = manifestName(manifest.summary.source.id, manifest.summary.id);
    const object = encodeManifest(manifest, this.key);
    // Never commit what could not be read back.
    decodeManifest(name, this.key, object);
    const { signal } = this;
    signal.throwIfAborted();
    const late = new AbortController();
    let timer: NodeJS.Timeout | undefined;
    const abortSoon = (): void => {
      timer = setTimeout(() => late.abort(signal.reason), COMMIT_GRACE_MS);
    };
    signal.addEventListener('abort', abortSoon);
    try {
      await this.storage.put(name, object, { exclusive: true, signal: late.signal });
    } finally {
      signal.removeEventListener('abort', abortSoon);
      clearTimeout(timer);
    }
    return object.length;
  }

  /** The first bytes of an object that must exist. */
  async readStart(name: string, bytes: number): Promise<Buffer> {
    const start = Buffer.alloc(bytes);
    if (bytes > 0) await mustExist(name, this.storage.readInto(name, 0, start, { signal: this.signal }));
    return start;
  }
}
