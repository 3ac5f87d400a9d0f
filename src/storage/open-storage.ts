import type { IoChoice } from '../io/direct-file.js';
import type { ReadsInParts } from './capped-reads.js';
import { cappedStorage, type StorageCaps } from './capped-storage.js';
import { foreignStorage } from './foreign-storage.js';
import { type RetryPolicy, withRetry } from './retry.js';
import type { Storage } from './storage.js';
import { parseStorageUrl } from './storage-url.js';

/** Opens the storage at a URL or path, with retries. Nothing is sent to it or written to it yet. */
export async function openStorage(
  description: StorageDescription,
  options: { readonly onWarning?: ((warning: string) => void) | undefined } = {},
): Promise<Storage> {
  const storage = await openUncapped(description, options.onWarning ?? ((): void => {}));
  return cappedStorage(storage, description.caps, storage);
}

async function openUncapped(
  description: StorageDescription,
  warn: (warning: string) => void,
): Promise<Storage & ReadsInParts> {
  const location = parseStorageUrl(description.url);
  if (location.kind === 'directory') {
    const { DirectoryStorage } = await import('./directory-storage.js');
    return new DirectoryStorage(location.path, description.io ?? 'auto', warn);
  }
  const [{ openS3Connection }, { S3Store }] = await Promise.all([
    import('./s3-connection.js'),
    import('./s3-store.js'),
  ]);
  const connection = await openS3Connection(location, {
    connectTimeoutMs: description.connectTimeoutMs ?? CONNECT_TIMEOUT_MS,
    stallTimeoutMs: description.stallTimeoutMs ?? STALL_TIMEOUT_MS,
    reached: description.reached ?? false,
  });
  return withRetry(new S3Store(connection), {
    ...retryTimes(description),
    hasAnswered: () => connection.isInContact,
    warn,
  });
}

/** Gives a caller's own storage the retries and caps of ours. Closing the result leaves theirs open. */
export function openForeignStorage(
  storage: Storage,
  conduct: Omit<StorageDescription, 'url' | 'io'>,
  warn: (warning: string) => void,
): Storage {
  // Only its author can tell an outage from a wrong address, and does so by the error's code.
  const policy = { ...retryTimes(conduct), hasAnswered: () => true, warn };
  return cappedStorage(foreignStorage(storage, policy), conduct.caps);
}

function retryTimes(conduct: Omit<StorageDescription, 'url'>): Pick<RetryPolicy, 'budgetMs' | 'firstDelayMs'> {
  return { budgetMs: conduct.retryBudgetMs ?? RETRY_BUDGET_MS, firstDelayMs: conduct.retryDelayMs ?? RETRY_DELAY_MS };
}

/** Plain data, so that a worker thread can open the same storage. */
export interface StorageDescription {
  readonly url: string;
  /** How a directory is read and written. */
  readonly io?: IoChoice | undefined;
  /** Without them, nothing is held back. */
  readonly caps?: StorageCaps | undefined;
  /** Another thread has already used this store, so a failure to reach it is an outage and not a wrong address. */
  readonly reached?: boolean | undefined;
  /** For the name lookup and the TCP and TLS handshakes together; also for the very first reply. */
  readonly connectTimeoutMs?: number | undefined;
  /** How long a request may go without a byte moving in either direction. */
  readonly stallTimeoutMs?: number | undefined;
  /** How long a call is tried again after its first failure. */
  readonly retryBudgetMs?: number | undefined;
  /** The longest wait before the first retry. It doubles with each one. */
  readonly retryDelayMs?: number | undefined;
}

// The resolver waits 5 s for a dead name server before it asks the next one.
const CONNECT_TIMEOUT_MS = 7_000;
const STALL_TIMEOUT_MS = 30_000;
const RETRY_BUDGET_MS = 5 * 60_000;
const RETRY_DELAY_MS = 200;

/** The absolute directory that a path or a file:// URL names, or null for a remote store. */
export function localDirectoryOf(url: string): string | null {
  const location = parseStorageUrl(url);
  return location.kind === 'directory' ? location.path : null;
}
