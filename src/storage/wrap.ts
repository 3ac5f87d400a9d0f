import type { CallOptions, Storage } from './storage.js';

/**
 * A storage that hands every call on to `storage`, through `around`. A wrapper spreads it and replaces what it does
 * differently. `list` and `close` go straight through.
 */
export function wrapStorage(storage: Storage, around: Around = (_method, _options, call) => call()): Required<Storage> {
  return {
    url: storage.url,
    prepare: (options) => around('prepare', options, () => storage.prepare(options)),
    put: (name, data, options) => around('put', options, () => storage.put(name, data, options)),
    get: (name, options) => around('get', options, () => storage.get(name, options)),
    readInto: (name, offset, target, options) =>
      around('readInto', options, () => storage.readInto(name, offset, target, options)),
    list: (prefix, options) => storage.list(prefix, options),
    folders: (prefix, options) =>
      around('folders', options, async () => (await storage.folders?.(prefix, options)) ?? null),
    delete: (names, options) => around('delete', options, () => storage.delete(names, options)),
    clearUnfinished: (prefix, options) =>
      around('clearUnfinished', options, async () => (await storage.clearUnfinished?.(prefix, options)) ?? []),
    keepsDeleted: (options) =>
      around('keepsDeleted', options, async () => (await storage.keepsDeleted?.(options)) ?? false),
    close: () => storage.close(),
  };
}

/** Makes one call of a storage, or refuses it, or makes it again. */
export type Around = <Result>(
  method: keyof Storage,
  options: CallOptions | undefined,
  call: () => Promise<Result>,
) => Promise<Result>;
