import assert from 'node:assert';
import type { MasterKey } from '../codec/cipher.js';
import { BackupError } from '../errors.js';
import { BufferPool } from '../io/buffer-pool.js';
import type { Storage } from '../storage/storage.js';
import { Allowance } from './allowance.js';
import { byOrderTaken } from './backup-order.js';
import { mustExist } from './damage.js';
import { Envelope, OBJECT_HEADER_BYTES, STORED_FRAME_BYTES_MAX } from './envelope.js';
import type { Extent } from './fields.js';
import { type Entry, readFileList } from './file-list.js';
import { FrameFetcher, type PackStorage } from './frame-fetcher.js';
import { Gate } from './gate.js';
import { guardedStorage } from './guarded-storage.js';
import { findDefaultRepository } from './host-state.js';
import { BACKUPS_PREFIX, manifestName } from './layout.js';
import {
  decodeManifest,
  decodeSummary,
  encodeManifest,
  MANIFEST_BYTES_MAX,
  type Manifest,
  type Summary,
} from './manifest.js';
import { inTheirPlaces } from './outline.js';
import type { Secret } from './secret.js';
import { firstFrameEnd } from './whole-object.js';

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
  readonly gate: Gate;
  readonly #call: { readonly signal: AbortSignal };
  readonly #summaries = new Allowance();

  constructor(storage: Storage, signal: AbortSignal, secret: Secret | null = null, warn = (_: string): void => {}) {
    this.gate = new Gate(storage, signal, secret, warn);
    this.storage = guardedStorage(storage, () => this.gate.isOpen);
    this.secret = secret;
    this.signal = signal;
    this.#call = { signal };
  }

  /** Null for a plain repository. With a secret, it is known only once `exists` or `create` has succeeded. */
  get key(): MasterKey | null {
    assert(this.gate.unlocked || !this.secret, 'the repository has not been unlocked');
    return this.gate.unlocked?.key ?? null;
  }

  /** Throws unless the repository is absent, or there, in a format that we read, and opened by what was given. */
  exists(): Promise<boolean> {
    return this.gate.open();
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
    if (!(await this.gate.create())) await this.mustExist();
  }

  /** Oldest first. */
  async listBackups(ofSource?: string): Promise<ListedBackup[]> {
    const prefix = ofSource === undefined ? BACKUPS_PREFIX : manifestName(ofSource, '');
    const backups: ListedBackup[] = [];
    for await (const { name, bytes, modifiedAt } of this.storage.list(prefix, this.#call)) {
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
    const object = this.storage.get(name, { ...this.#call, maxBytes: MANIFEST_BYTES_MAX });
    return decodeManifest(name, this.key, await mustExist(name, object));
  }

  async checkHeader(name: string): Promise<void> {
    Envelope.open(name, this.key, await this.readStart(name, OBJECT_HEADER_BYTES));
  }

  /** Everything in a backup, each directory before its contents. */
  entriesOf({ summary, contents }: Manifest): AsyncGenerator<Entry> {
    const { id, source, postgres } = summary;
    const entries = this.readList(source.id, [...contents.tree, ...contents.closing]);
    return inTheirPlaces(entries, manifestName(source.id, id), postgres);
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
      this.storage.readInto(name, offset, target, this.#call);
    return new FrameFetcher(wrap({ readInto, key: this.key }), source, buffers);
  }

  /** Makes the backup exist. An interrupted write leaves the outcome unknown, so an abort gives it a moment more. */
  async commit(manifest: Manifest): Promise<number> {
    const name = manifestName(manifest.summary.source.id, manifest.summary.id);
    const object = encodeManifest(manifest, this.key);
    // Never commit what could not be read back.
    decodeManifest(name, this.key, object);
    const { signal } = this.#call;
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
    if (bytes > 0) await mustExist(name, this.storage.readInto(name, 0, start, this.#call));
    return start;
  }
}
