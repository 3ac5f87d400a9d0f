import { BackupError, type ErrorCode, hasCode, messageOf } from '../errors.js';
import { type RetryPolicy, retrier } from './retry.js';
import type { CallOptions, Storage, StoredObject } from './storage.js';

/** They count on any error, since a caller may have another copy of this package, or a class of its own. */
const MEANINGFUL_CODES: readonly ErrorCode[] = [
  'OBJECT_NOT_FOUND',
  'OBJECT_EXISTS',
  'OBJECT_DAMAGED',
  'STORAGE_NOT_FOUND',
  'STORAGE_UNAVAILABLE',
];

/**
 * A caller's own storage may throw anything. This makes it a failure of the store, and not one of ours, and repeats a
 * call that says that it may help. `close` only ends the retries.
 */
export function foreignStorage(storage: Storage, policy: RetryPolicy): Storage {
  const { retry, close } = retrier(policy);
  const attempt = <Result>(
    method: keyof Storage,
    options: CallOptions | undefined,
    call: () => Promise<Result>,
  ): Promise<Result> =>
    retry(options, async () => {
      try {
        return await call();
      } catch (error) {
        throw failureOf(storage, method, error);
      }
    });
  return {
    url: storage.url,
    prepare: (options) => attempt('prepare', options, () => storage.prepare(options)),
    put: (name, data, options) => attempt('put', options, () => storage.put(name, data, options)),
    get: (name, options) => attempt('get', options, () => storage.get(name, options)),
    readInto: (name, offset, target, options) =>
      attempt('readInto', options, () => storage.readInto(name, offset, target, options)),
    delete: (names, options) => attempt('delete', options, () => storage.delete(names, options)),
    clearUnfinished: (prefix, options) =>
      attempt('clearUnfinished', options, async () => (await storage.clearUnfinished?.(prefix, options)) ?? []),
    keepsDeleted: (options) =>
      attempt('keepsDeleted', options, async () => (await storage.keepsDeleted?.(options)) ?? false),
    close: async () => close(),
    async *list(prefix, options) {
      // A listing has no order and no place to resume at, so after a failure it starts again and skips what it gave.
      const given = new Set<string>();
      async function* rest(): AsyncGenerator<StoredObject, void> {
        for await (const object of storage.list(prefix, options)) if (!given.has(object.name)) yield object;
      }
      let listing = rest();
      const next = (): Promise<IteratorResult<StoredObject, void>> =>
        listing.next().catch((error: unknown) => {
          listing = rest();
          throw error;
        });
      try {
        for (;;) {
          const step = await attempt('list', options, next);
          if (step.done) return;
          given.add(step.value.name);
          yield step.value;
        }
      } finally {
        // Whoever stopped reading early has all that it wanted.
        await listing.return().catch(() => {});
      }
    },
  };
}

function failureOf({ url }: Storage, method: keyof Storage, error: unknown): BackupError {
  if (error instanceof BackupError) return error;
  const code = MEANINGFUL_CODES.find((known) => hasCode(error, known)) ?? 'STORAGE_FAILED';
  return new BackupError(code, `${url} failed: ${messageOf(error)}`, {
    hint: `your Storage's ${method} threw this; check it and its store, then run the command again`,
    cause: error,
  });
}
