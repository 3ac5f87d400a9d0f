import { BackupError, type ErrorCode, hasCode, messageOf } from '../common/errors.js';
import type { DriverOptions } from './driver.js';
import { driverOf, parseStorageUrl } from './drivers.js';
import { cappedStorage, type StorageCaps } from './rate-limit.js';
import { retrier } from './retry.js';
import type { Storage, StoredObject } from './storage.js';
import { type Around, wrapStorage } from './wrap.js';

/** Opens the storage at a URL or path, with retries. Nothing is sent to it or written to it yet. */
export async function openStorage(
  description: StorageDescription,
  options: { readonly onWarning?: ((warning: string) => void) | undefined } = {},
): Promise<Storage> {
  const location = parseStorageUrl(description.url);
  const storage = await driverOf(location).open(location, description, options.onWarning ?? ((): void => {}));
  return cappedStorage(storage, description.caps, storage);
}

/** Plain data, so that a worker thread can open the same storage. */
export interface StorageDescription extends DriverOptions {
  readonly url: string;
  /** Without them, nothing is held back. */
  readonly caps?: StorageCaps | undefined;
}

/** The absolute directory that a path or a file:// URL names, or null for a remote store. */
export function localDirectoryOf(url: string): string | null {
  const location = parseStorageUrl(url);
  return location.kind === 'directory' ? location.path : null;
}

/** They count on any error, since a caller may have another copy of this package, or a class of its own. */
const MEANINGFUL_CODES: readonly ErrorCode[] = [
  'OBJECT_NOT_FOUND',
  'OBJECT_EXISTS',
  'OBJECT_DAMAGED',
  'STORAGE_NOT_FOUND',
  'STORAGE_UNAVAILABLE',
];

/**
 * Gives a caller's own storage the retries and caps of ours. It may throw anything: that becomes a failure of the store,
 * and not one of ours, and is repeated if it says that this may help. `close` only ends the retries.
 */
export function openCustomStorage(
  storage: Storage,
  { caps, ...policy }: Omit<StorageDescription, 'url' | 'io'>,
  warn: (warning: string) => void,
): Storage {
  // Only its author can tell an outage from a wrong address, and does so by the error's code.
  const { retry, close } = retrier(policy, { hasAnswered: () => true, warn });
  const attempt: Around = (method, options, call) =>
    retry(options, async () => {
      try {
        return await call();
      } catch (error) {
        throw failureOf(storage, method, error);
      }
    });
  const retrying: Storage = {
    ...wrapStorage(storage, attempt),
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
  return cappedStorage(retrying, caps);
}

function failureOf({ url }: Storage, method: keyof Storage, error: unknown): BackupError {
  if (error instanceof BackupError) return error;
  const code = MEANINGFUL_CODES.find((known) => hasCode(error, known)) ?? 'STORAGE_FAILED';
  return new BackupError(code, `${url} failed: ${messageOf(error)}`, {
    hint: `your Storage's ${method} threw this; check it and its store, then run the command again`,
    cause: error,
  });
}
