import assert from 'node:assert';
import type { MasterKey } from '../codec/cipher.js';
import { BackupError } from '../common/errors.js';
import { BufferPool } from '../io/buffer-pool.js';
import type { Storage } from '../storage/storage.js';
import { byOrderTaken } from './backup-order.js';
import { BackupReader } from './backup-reader.js';
import { mustExist } from './format/damage.js';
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
import { findDefaultRepository } from './host-state.js';
import type { Secret } from './keys/secret.js';
import { MemoryBudget } from './memory-budget.js';
import { FrameFetcher, type PackStorage } from './packs/frame-fetcher.js';
import { type Entry, readFileList } from './spans/file-list.js';
import { guardedStorage, Unlocker } from './unlock.js';

/** Enough for the summary of a cluster with hundreds of tablespaces; a longer one takes a second request. */
const SUMMARY_BYTES_USUAL = 16 * 1024;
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
  async listBackups(ofSource?: string): Promise<ListedBackup[]> {
    const prefix = ofSource === undefined ? BACKUPS_PREFIX : manifestName(ofSource, '');
    const backups: ListedBackup[] = [];
    for await (const { name, bytes, modifiedAt } of this.storage.list(prefix, { signal: this.signal })) {
      const [, source, id] = MANIFEST_NAME.exec(name.slice(BACKUPS_PREFIX.length)) ?? [];
      if (source && id) backups.push({ source, id, name, bytes, committedAt: modifiedAt });
    }
    return backups.sort(byOrderTaken);
  }

  async readSummary({ name, bytes }: ListedBackup): Promise<Summary> {
    const start = await this.readStart(name, Math.min(bytes, SUMMARY_BYTES_USUAL));
    const end = firstFrameEnd(start);
    const summary = decodeSummary(name, this.key, end > start.length ? await this.readStart(name, end) : start);
    this.#summaries.take(name, JSON.stringify(summary).length);
    return summary;
  }

  async readManifest({ name }: ListedBackup): Promise<Manifest> {
    const object = this.storage.get(name, { signal: this.signal, maxBytes: MANIFEST_BYTES_MAX });
    return decodeManifest(name, this.key, await mustExist(name, object));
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
