import type { Caps } from '../host/caps.js';
import { cappedPut } from './capped-put.js';
import { cappedReads, type ReadsInParts } from './capped-reads.js';
import type { Storage } from './storage.js';

/** The caps that one job's use of a store counts against. */
export type StorageCaps = Partial<Pick<Caps, 'readBytes' | 'reads' | 'uploadBytes'>>;

/**
 * Keeps `storage` to the caps, and is `storage` itself where there are none. `own` is given for our own stores, which
 * can read and write a part of an object at a time.
 */
export function cappedStorage(storage: Storage, caps: StorageCaps = {}, own?: ReadsInParts): Storage {
  const { readBytes, reads, uploadBytes } = caps;
  if (!readBytes && !reads && !uploadBytes) return storage;
  return {
    url: storage.url,
    prepare: (options) => storage.prepare(options),
    put: uploadBytes ? cappedPut(storage, uploadBytes, own !== undefined) : (...args) => storage.put(...args),
    get: (name, options) => storage.get(name, options),
    readInto: (...args) => storage.readInto(...args),
    ...((readBytes || reads) && cappedReads(storage, { readBytes, reads }, own)),
    list: (prefix, options) => storage.list(prefix, options),
    delete: (names, options) => storage.delete(names, options),
    clearUnfinished: async (prefix, options) => (await storage.clearUnfinished?.(prefix, options)) ?? [],
    keepsDeleted: async (options) => (await storage.keepsDeleted?.(options)) ?? false,
    close: () => storage.close(),
  };
}
