import { toBackupError } from '../../src/common/errors.js';
import {
  checkName,
  checkPrefix,
  OfflineReadError,
  objectExists,
  objectNotFound,
  objectTooLarge,
  objectTooShort,
} from '../../src/storage/objects.js';
import type { CallOptions, GetOptions, PutOptions, Storage, StoredObject } from '../../src/storage/storage.js';

/** A storage that passes the conformance suite. Tests reach into `objects` to damage or remove what it holds. */
export class MemoryStorage implements Storage {
  readonly url = `memory://${crypto.randomUUID()}`;
  readonly objects = new Map<string, { data: Buffer; modifiedAt: Date }>();
  /** The names of objects that a lifecycle rule has moved to GLACIER. */
  readonly offline = new Set<string>();

  async prepare(options?: CallOptions): Promise<void> {
    checkSignal(options);
  }

  async put(name: string, data: Uint8Array, options?: PutOptions): Promise<void> {
    checkSignal(options);
    const stored = this.objects.get(checkName(name));
    if (!stored) this.objects.set(name, { data: Buffer.from(data), modifiedAt: new Date() });
    else if (!stored.data.equals(data)) throw objectExists(this.url, name);
  }

  async get(name: string, options: GetOptions): Promise<Buffer> {
    const data = this.#find(name, options);
    if (data.length > options.maxBytes) throw objectTooLarge(this.url, name, options.maxBytes);
    return Buffer.from(data);
  }

  async readInto(name: string, offset: number, target: Uint8Array, options?: CallOptions): Promise<void> {
    const data = this.#find(name, options);
    if (offset + target.length > data.length) throw objectTooShort(this.url, name, offset + target.length);
    target.set(data.subarray(offset, offset + target.length));
  }

  async *list(prefix: string, options?: CallOptions): AsyncIterable<StoredObject> {
    checkSignal(options);
    checkPrefix(prefix);
    // Newest first, so that a caller who relies on an order is found out.
    for (const [name, { data, modifiedAt }] of [...this.objects].reverse()) {
      checkSignal(options);
      const archived = this.offline.has(name) && { isOffline: true, archiveClass: 'GLACIER' };
      if (name.startsWith(prefix)) yield { name, bytes: data.length, modifiedAt, ...archived };
    }
  }

  async delete(names: readonly string[], options?: CallOptions): Promise<void> {
    checkSignal(options);
    for (const name of names.map(checkName)) {
      this.objects.delete(name);
      this.offline.delete(name);
    }
  }

  async close(): Promise<void> {}

  #find(name: string, options: CallOptions | undefined): Buffer {
    checkSignal(options);
    const stored = this.objects.get(checkName(name));
    if (!stored) throw objectNotFound(this.url, name);
    if (this.offline.has(name)) throw new OfflineReadError(this.url, name, 'GLACIER');
    return stored.data;
  }
}

function checkSignal(options: CallOptions | undefined): void {
  if (options?.signal?.aborted) throw toBackupError(null, options.signal);
}
